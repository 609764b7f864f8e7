// Converts a mask to a canvas path that follows its pixel edges exactly, including holes and separate components.

import { forEachRun, subtractRuns } from "./mask.js";

const contourCache = new WeakMap();

/** @returns {{path: Path2D, labelAnchor: {x: number, y: number}}} The contour, and a point inside it for text. */
export function getContour(mask) {
  if (!contourCache.has(mask)) {
    const boundariesByColumn = mask.splitByColumn();
    const path = tracePath(boundariesByColumn, mask.height);
    contourCache.set(mask, { path, labelAnchor: findLabelAnchor(boundariesByColumn) });
  }
  return contourCache.get(mask);
}

/** Link the pixel edges into clockwise loops. The pixel corner at x, y is the vertex `x * (height + 1) + y`. */
function tracePath(boundariesByColumn, height) {
  const columnStride = height + 1;
  const successorsByVertex = new Map();
  const addEdge = (source, target) => {
    if (!successorsByVertex.has(source)) successorsByVertex.set(source, []);
    successorsByVertex.get(source).push(target);
  };
  for (const [column, boundaries] of boundariesByColumn) {
    const left = column * columnStride;
    const right = left + columnStride;
    const subtractColumn = (neighbor) => subtractRuns(boundaries, boundariesByColumn.get(neighbor) ?? []);
    forEachRun(boundaries, (top, bottom) => {
      addEdge(left + top, right + top);
      addEdge(right + bottom, left + bottom);
    });
    forEachRun(subtractColumn(column - 1), (top, bottom) => addEdge(left + bottom, left + top));
    forEachRun(subtractColumn(column + 1), (top, bottom) => addEdge(right + top, right + bottom));
  }

  const path = new Path2D();
  for (const [startVertex, successors] of successorsByVertex) {
    while (successors.length) {
      path.moveTo(Math.floor(startVertex / columnStride), startVertex % columnStride);
      for (let vertex = successors.pop(); vertex !== startVertex; vertex = successorsByVertex.get(vertex).pop()) {
        path.lineTo(Math.floor(vertex / columnStride), vertex % columnStride);
      }
      path.closePath();
    }
  }
  return path;
}

/** Return the center of the longest run in the median column. Unlike the centroid, it is always inside the mask. */
function findLabelAnchor(boundariesByColumn) {
  const medianIndex = Math.floor(boundariesByColumn.size / 2);
  const [column, boundaries] = [...boundariesByColumn][medianIndex] ?? [0, []];
  let longestRun = { top: 0, bottom: 0 };
  forEachRun(boundaries, (top, bottom) => {
    if (bottom - top > longestRun.bottom - longestRun.top) longestRun = { top, bottom };
  });
  return { x: column + 0.5, y: (longestRun.top + longestRun.bottom) / 2 };
}
