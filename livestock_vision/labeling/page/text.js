// Text formatting helpers.

/** Return a count with its noun, such as "1 mask" or "2 masks". */
export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
