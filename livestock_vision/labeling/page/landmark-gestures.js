// The pointer input of the landmark editor: dragging and placing landmarks, and panning.

import { MouseButton, getElement } from "./dom.js";
import { zoomWithWheel } from "./image-canvas.js";
import { clamp, computeDistance } from "./math.js";

const SNAP_DISTANCE = 10; // CSS pixels
const PAN_THRESHOLD = 5;

export const MOUSE_ACTIONS = [
  { keys: ["Drag"], description: "Move a landmark, or pan" },
  { keys: ["Left click"], description: "Place the selected or next missing landmark" },
  { keys: ["Wheel"], description: "Zoom" },
];

export function bindLandmarkGestures(editor) {
  const { viewport } = editor;
  const canvas = getElement("overlay-canvas");
  let activePress = null;

  /** Return the image point under a pointer event, plus `offset`, clamped to the image. */
  function toPoint(event, [offsetX, offsetY] = [0, 0]) {
    const { x, y } = viewport.toImagePoint(event);
    const { width, height } = editor.landmarkDocument.imageSize;
    return [clamp(x + offsetX, 0, width), clamp(y + offsetY, 0, height)].map((value) => Number(value.toFixed(2)));
  }

  /** Return the nearest landmark within `SNAP_DISTANCE`, with its offset from the pointer. */
  function findNearbyLandmark(event) {
    const pointer = viewport.toImagePoint(event);
    const candidates = Object.entries(editor.landmarkDocument.points).map(([name, [x, y]]) => ({
      name,
      offset: [x - pointer.x, y - pointer.y],
      distance: computeDistance({ x, y }, pointer) * viewport.scale,
    }));
    const [nearest] = candidates.sort((first, second) => first.distance - second.distance);
    return nearest?.distance <= SNAP_DISTANCE ? nearest : null;
  }

  canvas.onpointerdown = (event) => {
    if (!editor.landmarkDocument || editor.pendingTaskCount) return;
    canvas.setPointerCapture(event.pointerId);
    const target = event.button === MouseButton.LEFT ? findNearbyLandmark(event) : null;
    activePress = { image: editor.image, startEvent: event, previousEvent: event, target, isPan: false };
  };

  canvas.onpointermove = (event) => {
    if (activePress?.image !== editor.image) cancelPress();
    if (!editor.landmarkDocument) return;
    if (!activePress) {
      canvas.style.cursor = findNearbyLandmark(event) ? "move" : "";
      return;
    }
    const { target, startEvent, previousEvent } = activePress;
    if (target) {
      editor.setState({ draggedLandmark: { name: target.name, point: toPoint(event, target.offset) } });
    } else if ((activePress.isPan ||= computeDistance(event, startEvent) > PAN_THRESHOLD)) {
      viewport.panBy(event.x - previousEvent.x, event.y - previousEvent.y);
      activePress.previousEvent = event;
    }
  };

  canvas.onpointerup = (event) => {
    const { draggedLandmark, activeName } = editor;
    const press = activePress;
    cancelPress();
    if (press?.image !== editor.image || press.isPan || event.button !== MouseButton.LEFT) return;
    if (draggedLandmark) editor.placeLandmark(draggedLandmark.name, draggedLandmark.point);
    else if (activeName && (!press.target || press.target.name === activeName)) {
      editor.placeLandmark(activeName, toPoint(event));
    }
  };

  function cancelPress() {
    activePress = null;
    if (editor.draggedLandmark) editor.setState({ draggedLandmark: null });
  }

  canvas.onpointercancel = cancelPress;
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => zoomWithWheel(viewport, event);
}
