// Draws the image and its pens and gates.

import { drawImage, drawLabel, toCanvasPoint, tracePolyline } from "./image-canvas.js";

const ZONE_COLORS = { pen: "#4cc38a", gate: "#ffdc28" };
const PEN_FILL_COLOR = `${ZONE_COLORS.pen}30`;
const HANDLE_SIZE = 8;

/** Draw `bitmap`, the completed `zones`, and `draftZone`, which is being drawn. `imageSize` is [width, height]. */
export function renderZones(canvas, viewport, { bitmap, imageSize, zones, draftZone }) {
  const context = drawImage(canvas, viewport, bitmap, imageSize);
  for (const zone of [...zones, draftZone]) {
    const points = zone.points.map((point) => toCanvasPoint(viewport, point));
    if (points.length) drawZone(context, { ...zone, points }, zone !== draftZone);
  }
}

function drawZone(context, { type, name, points }, isComplete) {
  const color = ZONE_COLORS[type];
  const vertices = type === "gate" ? points.slice(0, 2) : points;
  const center = computeMeanPoint(vertices);
  context.strokeStyle = color;
  tracePolyline(context, vertices);
  if (type === "pen" && isComplete) {
    context.closePath();
    context.fillStyle = PEN_FILL_COLOR;
    context.fill();
  }
  context.stroke();
  if (type === "gate" && points.length > 2) drawInsideMarker(context, center, points[2]);
  context.fillStyle = color;
  for (const [x, y] of points) context.fillRect(x - HANDLE_SIZE / 2, y - HANDLE_SIZE / 2, HANDLE_SIZE, HANDLE_SIZE);
  if (isComplete) drawLabel(context, name, center, color);
}

function drawInsideMarker(context, gateCenter, insidePoint) {
  const [x, y] = insidePoint;
  context.setLineDash([4, 4]);
  tracePolyline(context, [gateCenter, insidePoint]);
  context.stroke();
  context.setLineDash([]);
  drawLabel(context, "in", [x, y - 16], ZONE_COLORS.gate);
}

function computeMeanPoint(points) {
  return [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
}
