// The annotations of one image, with their selection, edit operations and undo history.

import { Mask } from "./mask.js";

/** The ids of a loaded record start at a multiple of this, so its colors are the same each time it is loaded. */
export const ID_BLOCK_SIZE = 10_000;
const MAX_UNDO_STEPS = 200;

let nextAnnotationId = 0;

/**
 * An immutable annotation. `prompt` and `candidateMasks` are set by SAM, and cleared by the brush and the eraser.
 *
 * @typedef {object} Annotation
 * @property {number} id Stable across edits. It is not saved.
 * @property {string} className
 * @property {?Mask} mask
 * @property {?number[]} box x1, y1, x2, y2
 * @property {boolean} [isCrowd]
 * @property {?string} [model] The model that generated the annotation, if no user prompted it.
 * @property {?number} [score]
 * @property {?import("./prompts.js").Prompt} [prompt]
 * @property {?Mask[]} [candidateMasks]
 */

export class AnnotationDocument {
  /** @type {{state: string, annotations: Annotation[]}} Immutable, so a change can be detected by identity. */
  snapshot;
  /** In the order of selection. */
  selectedIds = [];
  /** Whether the user chose the selection. It is false if an annotation is selected because it was just edited. */
  isSelectionExplicit = false;
  #onChange;
  #undoStack = [];
  #redoStack = [];

  /**
   * @param {object} image The image's entry in the project.
   * @param {object} record The response of `GET images/{id}/record`.
   * @param {() => void} onChange Called after each change to the snapshot or the selection.
   */
  constructor(image, record, onChange) {
    this.image = image;
    this.width = record.width;
    this.height = record.height;
    this.#onChange = onChange;
    this.snapshot = this.#parseRecord(record);
  }

  get apiPath() {
    return `images/${this.image.id}/record`;
  }

  get annotations() {
    return this.snapshot.annotations;
  }

  get state() {
    return this.snapshot.state;
  }

  /** The annotations that are not crowd regions. */
  get instances() {
    return this.annotations.filter((annotation) => !annotation.isCrowd);
  }

  get boxOnlyInstances() {
    return this.instances.filter((instance) => !instance.mask);
  }

  get hasBoxOnlyInstances() {
    return this.boxOnlyInstances.length > 0;
  }

  get selection() {
    return this.selectedIds.map((id) => this.annotations.find((annotation) => annotation.id === id)).filter(Boolean);
  }

  /** The annotation that clicks and strokes edit. If it is undefined, they create a new one. */
  get activeAnnotation() {
    const { selection } = this;
    return selection.length === 1 ? selection[0] : undefined;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  createMask(boundaries) {
    return new Mask(boundaries, this.height);
  }

  /** Return the smallest annotation that contains `point`, so that a nested part, such as an ear, is selectable. */
  findAnnotationAt(point, annotations = this.annotations) {
    if (point.y < 0 || point.y >= this.height) return undefined;
    const candidates = annotations.filter((annotation) => containsPoint(annotation, point));
    return candidates.sort((first, second) => computeArea(first) - computeArea(second))[0];
  }

  setSelection(annotations) {
    this.selectedIds = annotations.map((annotation) => annotation.id);
    this.isSelectionExplicit = true;
    this.#onChange();
  }

  /** Select only `annotation`, which may be undefined. With `extendSelection`, toggle it and keep the others. */
  selectAnnotation(annotation, { extendSelection = false } = {}) {
    const selection = extendSelection ? this.selection : [];
    const otherAnnotations = selection.filter(({ id }) => id !== annotation?.id);
    const isDeselecting = otherAnnotations.length < selection.length;
    this.setSelection(annotation && !isDeselecting ? [...otherAnnotations, annotation] : otherAnnotations);
  }

  /** Select the previous (`offset` -1) or next (1) annotation, wrapping around at both ends. */
  selectAdjacent(offset) {
    const currentIndex = this.annotations.indexOf(this.selection.at(-1));
    const nextIndex = currentIndex < 0 ? Math.min(offset, 0) : (currentIndex + offset) % this.annotations.length;
    this.selectAnnotation(this.annotations.at(nextIndex));
  }

  /** Set the mask of `target` and select it. It is added if it has no id, and deleted if `mask` is empty. */
  setMask(target, mask, { prompt = null, candidateMasks = null } = {}) {
    const updatedAnnotation = { id: nextAnnotationId++, ...target, mask, box: null, prompt, candidateMasks };
    const annotations =
      "id" in target
        ? this.annotations.map((annotation) => (annotation === target ? updatedAnnotation : annotation))
        : [...this.annotations, updatedAnnotation];
    const nonEmptyAnnotations = annotations.filter((annotation) => !annotation.mask?.isEmpty);
    this.setAnnotations(nonEmptyAnnotations, [updatedAnnotation.id]);
  }

  deleteSelection() {
    const remainingAnnotations = this.annotations.filter(({ id }) => !this.selectedIds.includes(id));
    this.setAnnotations(remainingAnnotations, []);
  }

  /** Set the class of the selected annotations, and return the number that changed. */
  setSelectionClass(className) {
    const targets = this.selection.filter((annotation) => annotation.className !== className);
    if (!targets.length) return 0;
    this.setAnnotations(
      this.annotations.map((annotation) => (targets.includes(annotation) ? { ...annotation, className } : annotation)),
    );
    this.isSelectionExplicit = true;
    return targets.length;
  }

  /** Merge the selection into its first annotation, whose class is kept. */
  mergeSelection() {
    const [target, ...sources] = this.selection;
    const mask = sources.reduce((unionMask, source) => unionMask.union(source.mask), target.mask);
    const model = this.selection.find((annotation) => annotation.model)?.model;
    const mergedAnnotation = { id: target.id, className: target.className, isCrowd: target.isCrowd, mask, model };
    const annotations = this.annotations
      .filter((annotation) => !sources.includes(annotation))
      .map((annotation) => (annotation === target ? mergedAnnotation : annotation));
    this.setAnnotations(annotations, [target.id]);
  }

  /** Replace the annotations. The state becomes "started", unless it is "done" or "empty" and remains valid. */
  setAnnotations(annotations, selectedIds = this.selectedIds) {
    const hasInstances = annotations.some((annotation) => !annotation.isCrowd);
    const validFinishedState = hasInstances ? "done" : "empty";
    const state = this.snapshot.state === validFinishedState ? validFinishedState : "started";
    this.#commitSnapshot({ state, annotations }, selectedIds);
  }

  /** Set the record's state. "empty" also deletes all annotations except crowd regions. */
  setRecordState(state) {
    if (state === this.snapshot.state) return;
    const annotations = state === "empty" ? this.annotations.filter(({ isCrowd }) => isCrowd) : this.annotations;
    this.#commitSnapshot({ state, annotations }, []);
  }

  /** Replace the content with a record that another tab saved. This can be undone. */
  loadContent(record) {
    this.#commitSnapshot(this.#parseRecord(record), []);
  }

  serializeSnapshot({ state, annotations }) {
    return { state, width: this.width, height: this.height, annotations: annotations.map(serializeAnnotation) };
  }

  updateMetadata(response) {
    Object.assign(this.image, response.image);
  }

  undo() {
    if (this.canUndo) this.#applyHistoryEntry(this.#undoStack.pop(), this.#redoStack);
  }

  redo() {
    if (this.canRedo) this.#applyHistoryEntry(this.#redoStack.pop(), this.#undoStack);
  }

  #parseRecord(record) {
    nextAnnotationId = Math.ceil(nextAnnotationId / ID_BLOCK_SIZE) * ID_BLOCK_SIZE;
    const annotations = record.annotations.map((annotation) => ({
      ...annotation,
      id: nextAnnotationId++,
      mask: annotation.mask && this.createMask(annotation.mask),
    }));
    return { state: record.state, annotations };
  }

  #commitSnapshot(snapshot, selectedIds) {
    this.#redoStack = [];
    this.#applyHistoryEntry({ snapshot, selectedIds }, this.#undoStack);
    this.#undoStack = this.#undoStack.slice(-MAX_UNDO_STEPS);
  }

  /** Push the current snapshot and selection onto `stack`, and replace them with those of `entry`. */
  #applyHistoryEntry(entry, stack) {
    stack.push({ snapshot: this.snapshot, selectedIds: this.selectedIds });
    this.snapshot = entry.snapshot;
    this.selectedIds = entry.selectedIds;
    this.isSelectionExplicit = false;
    this.#onChange();
  }
}

function serializeAnnotation({ className, mask, box, isCrowd, model, score }) {
  return { className, mask: mask?.boundaries, box, isCrowd, model, score };
}

function containsPoint({ mask, box }, point) {
  if (mask) return mask.containsPoint(point);
  const [left, top, right, bottom] = box;
  return left <= point.x && point.x < right && top <= point.y && point.y < bottom;
}

function computeArea({ mask, box }) {
  if (mask) return mask.area;
  const [left, top, right, bottom] = box;
  return (right - left) * (bottom - top);
}
