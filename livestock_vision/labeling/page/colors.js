// The colors of classes and annotations.

import { ID_BLOCK_SIZE } from "./annotation-document.js";

const FIRST_HUE = 140;
const GOLDEN_ANGLE = 137.5; // Keeps the hues of consecutive indices far apart.
const CROWD_COLOR = "#aaa";

export function getPaletteColor(index) {
  return `hsl(${(FIRST_HUE + index * GOLDEN_ANGLE) % 360} 90% 62%)`;
}

/** Return a color per class, or per instance if there is only one class. */
export function getAnnotationColor(annotation, classes) {
  if (annotation.isCrowd) return CROWD_COLOR;
  return getPaletteColor(classes.length > 1 ? classes.indexOf(annotation.className) : annotation.id % ID_BLOCK_SIZE);
}
