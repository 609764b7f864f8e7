// Hit testing and translation of zones. Points are [x, y].

import { clamp } from "./math.js";

const MAX_DECIMALS = 6;

/** Return whether `point` is inside the polygon `vertices`, by ray casting. */
export function isInsidePolygon(vertices, [x, y]) {
  const crossings = vertices.filter(([x1, y1], index) => {
    const [x2, y2] = vertices.at(index - 1);
    return y1 > y !== y2 > y && x < x1 + ((x2 - x1) * (y - y1)) / (y2 - y1);
  });
  return crossings.length % 2 === 1;
}

export function computePolygonArea(vertices) {
  const crossProducts = vertices.map(([x, y], index) => x * vertices.at(index - 1)[1] - y * vertices.at(index - 1)[0]);
  return Math.abs(crossProducts.reduce((sum, value) => sum + value)) / 2;
}

export function computeSegmentDistance([[x1, y1], [x2, y2]], [x, y]) {
  const [deltaX, deltaY] = [x2 - x1, y2 - y1];
  const fraction = clamp(((x - x1) * deltaX + (y - y1) * deltaY) / (deltaX ** 2 + deltaY ** 2), 0, 1);
  return Math.hypot(x1 + fraction * deltaX - x, y1 + fraction * deltaY - y);
}

/** Translate `points` by `offset`, which is limited so that no point moves (further) outside `size`. */
export function translatePoints(points, offset, size) {
  const limitedOffset = offset.map((delta, axis) => {
    const coordinates = points.map((point) => point[axis]);
    return clamp(delta, Math.min(-Math.min(...coordinates), 0), Math.max(size[axis] - Math.max(...coordinates), 0));
  });
  // Rounding keeps floating-point error out of the file.
  return points.map((point) => point.map((value, axis) => Number((value + limitedOffset[axis]).toFixed(MAX_DECIMALS))));
}
