// Pointer gestures on the image: prompting, painting, selecting, panning and zooming.

import { MouseButton, getElement, hasControlModifier } from "./dom.js";
import { Mask } from "./mask.js";
import { clamp, computeDistance } from "./math.js";
import { showToast } from "./notifications.js";
import { applyBoxPrompt, applyClickPrompt } from "./prompts.js";

const DRAG_THRESHOLD = 6; // CSS pixels
const MIN_BOX_SIZE = 2; // image pixels
const MIN_BRUSH_RADIUS = 0.71; // Half a pixel's diagonal, so a stroke always covers a pixel center.
const PINCH_GAIN = 5;
const MAX_WHEEL_DELTA = 150;
const WHEEL_DELTA_SCALE = 500;

export const MOUSE_ACTIONS = [
  { keys: ["Left click"], description: "Start an instance, add a region, or select a mask" },
  { keys: ["Right click"], description: "Remove a region" },
  { keys: ["Shift+click"], description: "Start the next instance, even on a mask" },
  { keys: ["Drag"], description: "Start an instance from a box" },
  { keys: ["Ctrl+click"], description: "Select; Shift extends" },
  { keys: ["Wheel"], description: "Zoom" },
  { keys: ["Right drag"], description: "Pan" },
];

/**
 * The handlers for the events between a pointerdown and its pointerup.
 *
 * @typedef {object} Gesture
 * @property {(event: PointerEvent, isDrag: boolean) => void} onMove
 * @property {(event: PointerEvent, isDrag: boolean) => void} onEnd
 */

export function bindPointerEvents(editor) {
  const canvas = getElement("overlay-canvas");
  const { viewport } = editor;
  let activePress = null;

  function resetPress() {
    activePress = null;
    editor.preview = { pointer: editor.preview.pointer };
    editor.requestRedraw();
  }

  function handleWheel(event) {
    event.preventDefault();
    // Browsers report a touchpad pinch as small wheel deltas with `ctrlKey` set.
    const delta = clamp(event.deltaY * (event.ctrlKey ? PINCH_GAIN : 1), -MAX_WHEEL_DELTA, MAX_WHEEL_DELTA);
    viewport.zoomBy(Math.exp(-delta / WHEEL_DELTA_SCALE), viewport.toViewportPoint(event));
  }

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    if (!editor.annotationDocument || activePress) return;
    canvas.setPointerCapture(event.pointerId);
    activePress = { startEvent: event, gesture: createGesture(editor, event), isDrag: false };
  };
  canvas.onpointermove = (event) => {
    editor.preview.pointer = viewport.toImagePoint(event);
    if (activePress) {
      activePress.isDrag ||= computeDistance(event, activePress.startEvent) > DRAG_THRESHOLD;
      activePress.gesture.onMove(event, activePress.isDrag);
    }
    if (activePress || editor.isPaintTool) editor.requestRedraw();
  };
  canvas.onpointerup = (event) => {
    activePress?.gesture.onEnd(event, activePress.isDrag);
    resetPress();
  };
  canvas.onpointercancel = resetPress;
  canvas.onpointerleave = () => {
    editor.preview.pointer = null;
    editor.requestRedraw();
  };
  canvas.addEventListener("wheel", handleWheel, { passive: false });
}

/** @returns {Gesture} */
function createGesture(editor, startEvent) {
  const startPoint = editor.viewport.toImagePoint(startEvent);
  if (startEvent.button !== MouseButton.LEFT) {
    return createPanGesture(editor, startEvent, () => {
      if (startEvent.button === MouseButton.RIGHT) enqueueClickPrompt(editor, startPoint, { isPositive: false });
    });
  }
  if (editor.tool === "select" || hasControlModifier(startEvent)) {
    return createPanGesture(editor, startEvent, () => enqueueSelection(editor, startPoint, startEvent.shiftKey));
  }
  if (editor.isPaintTool) return createPaintGesture(editor, startPoint);
  return createPromptGesture(editor, startEvent, startPoint);
}

/** Create a gesture that pans on a drag, and otherwise calls `onClick`. */
function createPanGesture(editor, startEvent, onClick) {
  let previousEvent = startEvent;
  return {
    onMove(event, isDrag) {
      if (!isDrag) return;
      editor.viewport.panBy(event.x - previousEvent.x, event.y - previousEvent.y);
      previousEvent = event;
    },
    onEnd(event, isDrag) {
      if (!isDrag) onClick();
    },
  };
}

/** Create a gesture that sends a box prompt on a drag, and otherwise a positive click. */
function createPromptGesture(editor, startEvent, startPoint) {
  const { width, height } = editor.annotationDocument;

  function computeBox(event) {
    const endPoint = editor.viewport.toImagePoint(event);
    return [
      clamp(Math.min(startPoint.x, endPoint.x), 0, width),
      clamp(Math.min(startPoint.y, endPoint.y), 0, height),
      clamp(Math.max(startPoint.x, endPoint.x), 0, width),
      clamp(Math.max(startPoint.y, endPoint.y), 0, height),
    ];
  }

  return {
    onMove(event, isDrag) {
      editor.preview.box = isDrag ? computeBox(event) : null;
    },
    onEnd(event, isDrag) {
      if (!isDrag) {
        enqueueClickPrompt(editor, startPoint, { isPositive: true, startsNewInstance: startEvent.shiftKey });
        return;
      }
      const box = computeBox(event);
      const [left, top, right, bottom] = box;
      if (right - left < MIN_BOX_SIZE || bottom - top < MIN_BOX_SIZE) return;
      editor.enqueueEdit((annotationDocument) => applyBoxPrompt(annotationDocument, editor.activeClassName, box));
    },
  };
}

/** Create a brush or eraser gesture, which previews its stroke and applies it on release. */
function createPaintGesture(editor, startPoint) {
  const { annotationDocument, viewport } = editor;
  const isErasing = editor.tool === "eraser";
  const radius = Math.max(editor.brushSize / 2 / viewport.scale, MIN_BRUSH_RADIUS);
  const emptyMask = annotationDocument.createMask([]);
  let strokeMask = emptyMask;
  let previousPoint = startPoint;

  function applyStroke(annotation) {
    const mask = annotation?.mask ?? emptyMask;
    return isErasing ? mask.difference(strokeMask) : mask.union(strokeMask);
  }

  function extendStroke(point) {
    strokeMask = strokeMask.union(Mask.fromStroke(previousPoint, point, radius, annotationDocument));
    previousPoint = point;
    editor.preview.mask = applyStroke(annotationDocument.activeAnnotation);
    editor.requestRedraw();
  }

  function commitStroke() {
    const annotation = annotationDocument.activeAnnotation ?? { className: editor.activeClassName };
    if (isErasing && !annotation.mask) showToast("To erase, start the stroke on a mask or select a mask first.");
    else if (!strokeMask.isEmpty) annotationDocument.setMask(annotation, applyStroke(annotation));
  }

  if (!annotationDocument.activeAnnotation) {
    annotationDocument.selectAnnotation(isErasing ? annotationDocument.findAnnotationAt(startPoint) : undefined);
  }
  extendStroke(startPoint);
  return {
    onMove: (event) => extendStroke(viewport.toImagePoint(event)),
    onEnd: () => editor.enqueueEdit(commitStroke),
  };
}

function enqueueSelection(editor, point, extendSelection) {
  editor.enqueueEdit((annotationDocument) => {
    annotationDocument.selectAnnotation(annotationDocument.findAnnotationAt(point), { extendSelection });
  });
}

async function enqueueClickPrompt(editor, point, { isPositive, startsNewInstance = false }) {
  const { width, height } = editor.annotationDocument;
  if (point.x < 0 || point.y < 0 || point.x >= width || point.y >= height) return;
  const click = [point.x, point.y, isPositive];
  editor.pendingClicks.add(click);
  await editor.enqueueEdit((annotationDocument) =>
    applyClickPrompt(annotationDocument, editor.activeClassName, click, { startsNewInstance }),
  );
  editor.pendingClicks.delete(click);
}
