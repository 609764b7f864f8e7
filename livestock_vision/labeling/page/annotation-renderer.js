// Draws the image and its annotations on two canvases. The base canvas holds the image and the unselected annotations,
// so an edit redraws only the overlay canvas.

import { getAnnotationColor } from "./colors.js";
import { getContour } from "./contour.js";
import { getElement } from "./dom.js";

const MAX_SMOOTHED_SCALE = 6;
const CLICK_MARKER_RADIUS = 4.5; // CSS pixels
const POSITIVE_CLICK_COLOR = "#16a35b";
const NEGATIVE_CLICK_COLOR = "#e5372b";
const BOX_FILL_ALPHA = 0.1;
const UNSELECTED_STYLE = { maskAlpha: 0.28, lineWidth: 1.3 };
const SELECTED_STYLE = { maskAlpha: 0.42, lineWidth: 1.8, strokeColor: "#fff" };

export class AnnotationRenderer {
  #editor;
  #baseContext = getElement("base-canvas").getContext("2d");
  #overlayContext = getElement("overlay-canvas").getContext("2d");
  /** The values from which the base canvas was last drawn. */
  #baseDependencies = [];

  constructor(editor) {
    this.#editor = editor;
  }

  render() {
    const { annotationDocument, bitmap, viewport, areMasksHidden, classes } = this.#editor;
    const visibleAnnotations = annotationDocument && !areMasksHidden ? annotationDocument.annotations : [];
    const selection = new Set(annotationDocument?.selection);
    const unselectedAnnotations = visibleAnnotations.filter((annotation) => !selection.has(annotation));
    const dependencies = [
      ...[bitmap, classes.join(), viewport.scale, viewport.offsetX, viewport.offsetY],
      ...[viewport.element.clientWidth, viewport.element.clientHeight, devicePixelRatio],
      ...unselectedAnnotations.flatMap((annotation) => [annotation, visibleAnnotations.indexOf(annotation)]),
    ];
    if (!areArraysEqual(dependencies, this.#baseDependencies)) {
      this.#baseDependencies = dependencies;
      this.#drawBase(unselectedAnnotations);
    }
    this.#drawOverlay(visibleAnnotations.filter((annotation) => selection.has(annotation)));
  }

  #drawBase(annotations) {
    const { annotationDocument, bitmap, viewport } = this.#editor;
    const context = this.#baseContext;
    this.#resetCanvas(context);
    context.imageSmoothingEnabled = viewport.scale < MAX_SMOOTHED_SCALE;
    if (annotationDocument) context.drawImage(bitmap, 0, 0, annotationDocument.width, annotationDocument.height);
    for (const annotation of annotations) this.#drawShape(context, annotation, UNSELECTED_STYLE);
    for (const annotation of annotations) this.#drawInstanceNumber(context, annotation);
  }

  #drawOverlay(selectedAnnotations) {
    const { viewport, preview, pendingClicks, brushSize, isPaintTool, activeClassName } = this.#editor;
    const context = this.#overlayContext;
    this.#resetCanvas(context);
    for (const annotation of selectedAnnotations) {
      this.#drawShape(context, { ...annotation, mask: preview.mask ?? annotation.mask }, SELECTED_STYLE);
    }
    if (preview.mask && !selectedAnnotations.length) {
      this.#drawShape(context, { id: 0, className: activeClassName, mask: preview.mask }, SELECTED_STYLE);
    }
    // A box prompt has no class yet, so it uses the neutral color of crowd regions.
    if (preview.box) this.#drawShape(context, { isCrowd: true, box: preview.box }, SELECTED_STYLE);

    const appliedClicks = selectedAnnotations.flatMap((annotation) => annotation.prompt?.clicks ?? []);
    for (const [x, y, isPositive] of [...appliedClicks, ...pendingClicks]) {
      const color = isPositive ? POSITIVE_CLICK_COLOR : NEGATIVE_CLICK_COLOR;
      this.#drawCircle(context, { x, y }, CLICK_MARKER_RADIUS / viewport.scale, color);
    }
    if (preview.pointer && isPaintTool) this.#drawCircle(context, preview.pointer, brushSize / 2 / viewport.scale);
  }

  /** Clear the canvas, match its resolution to the display, and set its transform to image coordinates. */
  #resetCanvas(context) {
    const { scale, offsetX, offsetY, element } = this.#editor.viewport;
    const { canvas } = context;
    const width = Math.round(element.clientWidth * devicePixelRatio);
    const height = Math.round(element.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(scale, 0, 0, scale, offsetX, offsetY);
  }

  #drawShape(context, annotation, style) {
    const { viewport, classes } = this.#editor;
    const { mask, box } = annotation;
    const path = mask ? getContour(mask).path : createBoxPath(box);
    const color = getAnnotationColor(annotation, classes);
    context.save();
    context.fillStyle = color;
    context.globalAlpha = mask ? style.maskAlpha : BOX_FILL_ALPHA;
    context.fill(path);
    context.globalAlpha = 1;
    context.strokeStyle = style.strokeColor ?? color;
    context.lineWidth = style.lineWidth / viewport.scale;
    context.lineJoin = "bevel";
    if (!mask) context.setLineDash([6 / viewport.scale, 4 / viewport.scale]);
    context.stroke(path);
    context.restore();
  }

  #drawInstanceNumber(context, annotation) {
    const { viewport, annotationDocument } = this.#editor;
    const { x, y } = annotation.mask ? getContour(annotation.mask).labelAnchor : computeBoxCenter(annotation.box);
    const text = annotation.isCrowd ? "crowd" : String(annotationDocument.instances.indexOf(annotation) + 1);
    context.save();
    context.transform(1 / viewport.scale, 0, 0, 1 / viewport.scale, x, y);
    Object.assign(context, {
      font: "600 12px system-ui",
      textAlign: "center",
      textBaseline: "middle",
      lineJoin: "round",
      lineWidth: 3,
      strokeStyle: "#000b",
      fillStyle: "#fff",
    });
    context.strokeText(text, 0, 0);
    context.fillText(text, 0, 0);
    context.restore();
  }

  /** Draw a circle with a black and white stroke, which is visible on any background. */
  #drawCircle(context, center, radius, fillColor = "transparent") {
    const { scale } = this.#editor.viewport;
    context.beginPath();
    context.arc(center.x, center.y, radius, 0, 2 * Math.PI);
    context.fillStyle = fillColor;
    context.fill();
    context.strokeStyle = "#0009";
    context.lineWidth = 3 / scale;
    context.stroke();
    context.strokeStyle = "#fff";
    context.lineWidth = 1.5 / scale;
    context.stroke();
  }
}

function areArraysEqual(first, second) {
  return first.length === second.length && first.every((value, index) => value === second[index]);
}

function createBoxPath([left, top, right, bottom]) {
  const path = new Path2D();
  path.rect(left, top, right - left, bottom - top);
  return path;
}

function computeBoxCenter([left, top, right, bottom]) {
  return { x: (left + right) / 2, y: (top + bottom) / 2 };
}
