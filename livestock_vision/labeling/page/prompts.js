// Converts click and box prompts to masks with SAM, which runs on the server.

import { requestJson } from "./api.js";
import { showToast } from "./notifications.js";

/** A new mask with at least this IoU with an existing one is the same object. */
const DUPLICATE_IOU = 0.8;

/**
 * @typedef {[x: number, y: number, isPositive: boolean]} Click
 *
 * @typedef {object} Prompt
 * @property {Click[]} clicks
 * @property {number[]} [box] x1, y1, x2, y2
 * @property {boolean} [isLocalCorrection] Whether to change the mask only in the connected region of the last click.
 */

/**
 * Select the instance under a positive click, or else correct the active annotation with `click`. If there is neither,
 * or with `startsNewInstance`, a positive click adds an instance of `className`.
 */
export function applyClickPrompt(annotationDocument, className, click, { startsNewInstance }) {
  const [x, y, isPositive] = click;
  if (startsNewInstance) {
    annotationDocument.setSelection([]);
  } else if (isPositive) {
    const instance = findInactiveInstanceAt(annotationDocument, { x, y });
    if (instance) return annotationDocument.selectAnnotation(instance);
  }
  const annotation =
    annotationDocument.activeAnnotation ?? (isPositive ? { className } : annotationDocument.findAnnotationAt({ x, y }));
  if (!annotation) return showToast("A right click removes a region from a mask. Left-click an animal first.");
  const prompt = annotation.prompt ?? createInitialPrompt(annotation);
  return applyPrompt(annotationDocument, annotation, { ...prompt, clicks: [...prompt.clicks, click] });
}

/** Return the instance at `point`, unless the active annotation contains that point. */
function findInactiveInstanceAt(annotationDocument, point) {
  const { activeAnnotation, instances } = annotationDocument;
  if (activeAnnotation && annotationDocument.findAnnotationAt(point, [activeAnnotation])) return undefined;
  // A box also covers parts of its neighbors, so it must not prevent the correction of a mask.
  const candidates = activeAnnotation?.mask ? instances.filter(({ mask }) => mask) : instances;
  return annotationDocument.findAnnotationAt(point, candidates);
}

export function applyBoxPrompt(annotationDocument, className, box) {
  return applyPrompt(annotationDocument, { className }, { clicks: [], box });
}

/** Replace the mask of the active annotation with the next of its candidate masks. */
export function cycleCandidateMask(annotationDocument) {
  const annotation = annotationDocument.activeAnnotation;
  const { prompt, candidateMasks, mask } = annotation;
  const nextIndex = (candidateMasks.indexOf(mask) + 1) % candidateMasks.length;
  annotationDocument.setMask(annotation, candidateMasks[nextIndex], { prompt, candidateMasks });
}

/** Predict a mask for each box-only instance, and mark it as model-labeled. */
export async function convertBoxesToMasks(annotationDocument) {
  const replacements = new Map();
  for (const instance of annotationDocument.boxOnlyInstances) {
    const prompt = createInitialPrompt(instance);
    const { masks, model } = await predictMasks(annotationDocument, prompt);
    if (masks.length) replacements.set(instance, { ...instance, mask: masks[0], box: null, prompt, model });
  }
  const annotations = annotationDocument.annotations.map((annotation) => replacements.get(annotation) ?? annotation);
  annotationDocument.setAnnotations(annotations);
}

/** Return the prompt of an annotation that has none. A painted, imported or proposed mask is corrected locally. */
function createInitialPrompt({ mask, box }) {
  return mask ? { clicks: [], isLocalCorrection: true } : { clicks: [], box };
}

async function applyPrompt(annotationDocument, annotation, prompt) {
  const { masks } = await predictMasks(annotationDocument, { ...prompt, mask: annotation.mask?.boundaries });
  if (!masks.length) {
    showToast("SAM returned an empty mask. Click another point, or use the brush.");
  } else if (prompt.isLocalCorrection && masks[0].area === annotation.mask.area) {
    showToast("SAM did not change the mask. Use the brush or the eraser.");
  } else if ("id" in annotation) {
    annotationDocument.setMask(annotation, masks[0], { prompt, candidateMasks: masks });
  } else {
    addInstance(annotationDocument, annotation.className, prompt, masks);
  }
}

/** Add an instance from SAM's candidate `masks`, or select the existing instance that it would duplicate. */
function addInstance(annotationDocument, className, prompt, masks) {
  const duplicates = masks.map((candidateMask) =>
    annotationDocument.instances.find(({ mask }) => mask?.computeIou(candidateMask) >= DUPLICATE_IOU),
  );
  const candidateMasks = masks.filter((_, index) => !duplicates[index]);
  // With another class, the prompt refers to a part of the existing instance, such as its head.
  if (candidateMasks.length && duplicates[0]?.className !== className) {
    annotationDocument.setMask({ className }, candidateMasks[0], { prompt, candidateMasks });
  } else {
    annotationDocument.selectAnnotation(duplicates[0]);
    showToast("This animal already has a mask, which is now selected.");
  }
}

/** Repeat the request until the image's embedding is ready. The server waits up to 0.5 s per request. */
async function predictMasks(annotationDocument, requestBody) {
  let response;
  do {
    response = await requestJson("POST", `images/${annotationDocument.image.id}/prompt`, requestBody);
  } while (!response.isEmbeddingReady);
  const masks = response.masks.map((boundaries) => annotationDocument.createMask(boundaries));
  return { masks, model: response.model };
}
