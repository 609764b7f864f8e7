// Numeric helpers.

export function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

/** Return the Euclidean distance between two objects with `x` and `y`, such as pointer events. */
export function computeDistance(first, second) {
  return Math.hypot(first.x - second.x, first.y - second.y);
}
