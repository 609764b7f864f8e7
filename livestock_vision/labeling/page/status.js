// The status bar, and the messages that overlay the image.

import { getElement, updateElement } from "./dom.js";
import { showSaveError, showSaveStatus } from "./save-status.js";

export function updateStatus(editor) {
  const viewportElement = getElement("viewport");
  viewportElement.ariaBusy = editor.pendingTaskCount > 0;
  viewportElement.dataset.tool = editor.tool;
  updateElement("load-error", { textContent: editor.loadError, hidden: !editor.loadError });
  updateElement("embedding-status", { hidden: editor.isEmbeddingReady });
  updateElement("brush-size", { hidden: !editor.isPaintTool });
  updateElement("brush-size-input", { value: editor.brushSize });
  updateElement("hint", { textContent: editor.annotationDocument ? getHint(editor) : "" });
  showSaveStatus(editor.autosaver);
  showSaveError(editor.autosaver, (options) => editor.enqueueTask(() => editor.autosaver.resolveConflict(options)));
}

function getHint({ tool, annotationDocument }) {
  const { activeAnnotation, snapshot } = annotationDocument;
  if (tool === "select") return "Click a mask to select it. Shift+click extends the selection. Drag to pan.";
  if (tool === "eraser") return "Drag to erase from the selected mask. [ and ] change the size.";
  if (tool === "brush") {
    return activeAnnotation ? "Drag to add to this mask. Space: next instance." : "Drag to paint a new mask.";
  }
  if (activeAnnotation) {
    const candidateHint = activeAnnotation.candidateMasks?.length > 1 ? " R: next candidate mask." : "";
    return `Left click adds a region, right click removes one.${candidateHint} Space: next instance.`;
  }
  if (snapshot.state === "proposed") {
    return "Review the model's masks. A click selects one to correct, and Enter accepts them all.";
  }
  return "Click an animal, or drag a box around it. A click on a mask selects it. The wheel zooms.";
}
