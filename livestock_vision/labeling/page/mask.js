// An immutable, run-length encoded binary mask. It is never rasterized, so its cost is independent of the image size.

export class Mask {
  /**
   * @param {number[]} boundaries The column-major pixel indices at which runs start and stop, in increasing order.
   * @param {number} height The height of the image.
   */
  constructor(boundaries, height) {
    this.boundaries = boundaries;
    this.height = height;
  }

  /** Return the pixels that a round brush covers on the segment from `start` to `end`. */
  static fromStroke(start, end, radius, { width, height }) {
    const boundaries = [];
    const firstColumn = Math.max(Math.floor(Math.min(start.x, end.x) - radius), 0);
    const lastColumn = Math.min(Math.floor(Math.max(start.x, end.x) + radius), width - 1);
    for (let column = firstColumn; column <= lastColumn; column++) {
      const intersections = intersectCapsule(column + 0.5, start, end, radius);
      const top = Math.max(Math.round(Math.min(...intersections)), 0);
      const bottom = Math.min(Math.round(Math.max(...intersections)), height);
      if (top < bottom) boundaries.push(column * height + top, column * height + bottom);
    }
    return new Mask(boundaries, height);
  }

  get isEmpty() {
    return !this.boundaries.length;
  }

  get area() {
    let area = 0;
    forEachRun(this.boundaries, (start, stop) => (area += stop - start));
    return area;
  }

  containsPoint({ x, y }) {
    const pixelIndex = Math.floor(x) * this.height + Math.floor(y);
    return this.boundaries.findIndex((boundary) => boundary > pixelIndex) % 2 === 1;
  }

  union(other) {
    const boundaries = combineRuns(this.boundaries, other.boundaries, (inFirst, inSecond) => inFirst || inSecond);
    return new Mask(boundaries, this.height);
  }

  difference(other) {
    return new Mask(subtractRuns(this.boundaries, other.boundaries), this.height);
  }

  /** Return the intersection over union with `other`. */
  computeIou(other) {
    const unionArea = this.union(other).area;
    return (this.area + other.area - unionArea) / unionArea;
  }

  /** @returns {Map<number, number[]>} For each non-empty column, the rows at which its runs start and stop. */
  splitByColumn() {
    const boundariesByColumn = new Map();
    forEachRun(this.boundaries, (runStart, runStop) => {
      let start = runStart;
      while (start < runStop) {
        const column = Math.floor(start / this.height);
        const columnOffset = column * this.height;
        if (!boundariesByColumn.has(column)) boundariesByColumn.set(column, []);
        boundariesByColumn.get(column).push(start - columnOffset, Math.min(runStop - columnOffset, this.height));
        start = columnOffset + this.height;
      }
    });
    return boundariesByColumn;
  }
}

/** Call `callback(start, stop)` for each run. */
export function forEachRun(boundaries, callback) {
  for (let index = 0; index < boundaries.length; index += 2) callback(boundaries[index], boundaries[index + 1]);
}

export function subtractRuns(firstBoundaries, secondBoundaries) {
  return combineRuns(firstBoundaries, secondBoundaries, (inFirst, inSecond) => inFirst && !inSecond);
}

/** Return the boundaries of the runs in which the boolean `operator(inFirst, inSecond)` is true. */
function combineRuns(firstBoundaries, secondBoundaries, operator) {
  const boundaries = [];
  let firstIndex = 0;
  let secondIndex = 0;
  while (firstIndex < firstBoundaries.length || secondIndex < secondBoundaries.length) {
    const position = Math.min(firstBoundaries[firstIndex] ?? Infinity, secondBoundaries[secondIndex] ?? Infinity);
    while (firstBoundaries[firstIndex] === position) firstIndex++;
    while (secondBoundaries[secondIndex] === position) secondIndex++;
    const isInside = operator(firstIndex % 2 === 1, secondIndex % 2 === 1);
    const wasInside = boundaries.length % 2 === 1;
    if (isInside !== wasInside) boundaries.push(position);
  }
  return boundaries;
}

/** Return the y coordinates at which the vertical line at `x` intersects a capsule's end circles and straight edges. */
function intersectCapsule(x, start, end, radius) {
  const intersections = [];
  for (const center of [start, end]) {
    const halfChord = Math.sqrt(radius ** 2 - (x - center.x) ** 2); // NaN if the line misses the circle.
    if (halfChord >= 0) intersections.push(center.y - halfChord, center.y + halfChord);
  }
  const deltaX = end.x - start.x;
  const deltaY = end.y - start.y;
  for (const normalOffset of [-radius, radius]) {
    const normalScale = normalOffset / Math.hypot(deltaX, deltaY);
    const fraction = (x - start.x + normalScale * deltaY) / deltaX;
    if (fraction >= 0 && fraction <= 1) intersections.push(start.y + normalScale * deltaX + fraction * deltaY);
  }
  return intersections;
}
