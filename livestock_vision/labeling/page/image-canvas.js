// The canvas functions that the zone editor and the landmark editor share.

const WHEEL_ZOOM_STEP = 1.2;
const MAX_LABEL_WIDTH = 240;

/** Clear `canvas`, draw `bitmap` at the viewport's transform, and return a context in CSS pixels. */
export function drawImage(canvas, { scale, offsetX, offsetY }, bitmap, [imageWidth, imageHeight]) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.drawImage(bitmap, offsetX, offsetY, imageWidth * scale, imageHeight * scale);
  return Object.assign(context, { lineWidth: 2, font: "600 13px system-ui, sans-serif", textAlign: "center" });
}

/** Convert an image point to CSS pixels of the canvas. */
export function toCanvasPoint({ scale, offsetX, offsetY }, [x, y]) {
  return [offsetX + x * scale, offsetY + y * scale];
}

export function drawLabel(context, text, [x, y], backgroundColor) {
  const textWidth = Math.min(context.measureText(text).width, MAX_LABEL_WIDTH);
  context.fillStyle = backgroundColor;
  context.fillRect(x - textWidth / 2 - 4, y - 9, textWidth + 8, 18);
  context.fillStyle = "#000";
  context.fillText(text, x, y + 5, textWidth);
}

export function tracePolyline(context, points) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
}

export function zoomWithWheel(viewport, event) {
  event.preventDefault();
  viewport.zoomBy(event.deltaY < 0 ? WHEEL_ZOOM_STEP : 1 / WHEEL_ZOOM_STEP, viewport.toViewportPoint(event));
}
