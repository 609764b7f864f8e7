// The zoom, pan and help commands, which the labeling page and the landmark editor share.

import { getElement } from "./dom.js";

const PAN_STEP_PIXELS = 120;
const ZOOM_STEP = 1.4;

/** @returns {Record<string, import("./commands.js").Command>} */
export function buildViewCommands(viewport) {
  return {
    zoomIn: { keys: ["+", "="], description: "Zoom in", execute: () => viewport.zoomBy(ZOOM_STEP) },
    zoomOut: { keys: ["-"], description: "Zoom out", execute: () => viewport.zoomBy(1 / ZOOM_STEP) },
    panViewport: {
      keys: ["Shift+←", "Shift+→", "Shift+↑", "Shift+↓"],
      keyLabels: ["Shift+arrows"],
      description: "Pan",
      execute(keyIndex) {
        const directionX = [1, -1, 0, 0][keyIndex];
        const directionY = [0, 0, 1, -1][keyIndex];
        viewport.panBy(directionX * PAN_STEP_PIXELS, directionY * PAN_STEP_PIXELS);
      },
    },
    fitImage: { keys: ["F"], description: "Fit the image to the window", execute: () => viewport.fitImage() },
    showShortcuts: {
      keys: ["?"],
      description: "Show the shortcuts",
      execute: () => getElement("shortcuts-dialog").showModal(),
    },
  };
}
