// Draws the image, its landmarks and the lines that they define, in the colors of the overlays of `measure`.

import { drawImage, drawLabel, toCanvasPoint, tracePolyline } from "./image-canvas.js";
import { formatLandmarkName } from "./landmark-document.js";

const HANDLE_RADIUS = 6;
const LABEL_OFFSET = 20;
const ACTIVE_COLOR = "#ffdc28";
const LINES = [
  { names: ["fore_hoof", "hind_hoof"], color: "#5aff5a" },
  { names: ["shoulder", "buttock"], color: "#46dcff" },
  { names: ["withers", "shoulder", "elbow"], color: "#ff963c" },
  { names: ["croup", "buttock", "stifle"], color: "#ff963c" },
];

export function renderLandmarks(canvas, { viewport, bitmap, landmarkDocument, draggedLandmark, activeName }) {
  canvas.hidden = !bitmap;
  if (!bitmap) return;
  const { width, height } = landmarkDocument.imageSize;
  const context = drawImage(canvas, viewport, bitmap, [width, height]);
  const points = new Map(Object.entries(landmarkDocument.points));
  if (draggedLandmark) points.set(draggedLandmark.name, draggedLandmark.point);
  for (const [name, point] of points) points.set(name, toCanvasPoint(viewport, point));

  context.lineWidth = 1.5;
  for (const { names, color } of LINES) {
    if (!names.every((name) => points.has(name))) continue;
    context.strokeStyle = color;
    tracePolyline(context, names.map((name) => points.get(name)));
    context.stroke();
  }
  for (const [name, point] of points) {
    drawHandle(context, name, point, name === (draggedLandmark?.name ?? activeName) ? ACTIVE_COLOR : "#ffffff");
  }
}

/** Draw a ring, which leaves the image at the landmark visible, and the landmark's name. */
function drawHandle(context, name, [x, y], color) {
  context.beginPath();
  context.arc(x, y, HANDLE_RADIUS, 0, 2 * Math.PI);
  Object.assign(context, { lineWidth: 4, strokeStyle: "#000" }).stroke();
  Object.assign(context, { lineWidth: 2, strokeStyle: color }).stroke();
  const labelY = ["withers", "croup"].includes(name) ? y - LABEL_OFFSET : y + LABEL_OFFSET;
  drawLabel(context, formatLandmarkName(name), [x, labelY], `${color}c0`);
}
