// The right panel: the open image's summary, the class list and the annotation list.

import { requestJson } from "./api.js";
import { initClassDialog } from "./class-dialog.js";
import { getAnnotationColor, getPaletteColor } from "./colors.js";
import { selectClass } from "./commands.js";
import { getElement, hasControlModifier, updateElement } from "./dom.js";
import { STATE_LABELS, getDisplayState } from "./image-states.js";
import { renderRows } from "./list-rows.js";

const CLASS_SHORTCUT_COUNT = 9;

/** Bind the panel's events, and return a function that updates it. */
export function initAnnotationPanel(editor) {
  bindNewClassForm(editor);
  initClassDialog(editor);
  let lastSelectedId = null;

  return function updateAnnotationPanel() {
    const { annotations = [], instances = [], selection = [] } = editor.annotationDocument ?? {};
    renderImageSummary(editor, instances);
    renderClassList(editor, instances);
    renderAnnotationList(editor, annotations, instances, selection);

    const selectedAnnotation = selection.at(-1);
    if (lastSelectedId !== selectedAnnotation?.id) {
      lastSelectedId = selectedAnnotation?.id;
      const row = getElement("annotation-list").children[annotations.indexOf(selectedAnnotation)];
      row?.scrollIntoView({ block: "nearest" });
    }
  };
}

function bindNewClassForm(editor) {
  const input = getElement("new-class-input");
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") input.blur();
  });
  input.form.onsubmit = (event) => {
    event.preventDefault();
    const rawName = input.value;
    input.value = "";
    input.blur();
    editor.enqueueTask(async () => {
      const { classes, className } = await requestJson("POST", "classes", { className: rawName });
      // The new class applies to the next instance, not to the selected one.
      editor.annotationDocument?.setSelection([]);
      editor.setClasses(classes, className);
    });
  };
}

function renderImageSummary({ image, annotationDocument }, instances) {
  const hasHistory = annotationDocument?.canUndo || annotationDocument?.canRedo;
  const state = getDisplayState(hasHistory ? annotationDocument : image);
  updateElement("image-name", { textContent: image.name, title: image.name });
  updateElement("instance-count", { textContent: instances.length });
  updateElement("image-state", { textContent: STATE_LABELS[state], className: `badge ${state}` });
  updateElement("convert-boxes-button", { hidden: !annotationDocument?.hasBoxOnlyInstances });
}

function renderClassList(editor, instances) {
  renderRows(getElement("class-list"), editor.classes, (className, index) => ({
    title: className,
    isCurrent: className === editor.activeClassName,
    markerColor: getPaletteColor(index),
    primaryText: className,
    secondaryText: String(instances.filter((instance) => instance.className === className).length),
    shortcut: index < CLASS_SHORTCUT_COUNT ? String(index + 1) : "",
    onClick: () => selectClass(editor, className),
  }));
}

function renderAnnotationList(editor, annotations, instances, selection) {
  const { annotationDocument, classes } = editor;
  renderRows(getElement("annotation-list"), annotations, (annotation) => ({
    title: annotation.model ? `Model-labeled by ${annotation.model}` : "",
    isCurrent: selection.includes(annotation),
    markerColor: getAnnotationColor(annotation, classes),
    primaryText: `${annotation.className} ${annotation.isCrowd ? "(crowd)" : instances.indexOf(annotation) + 1}`,
    secondaryText: formatAnnotationDetails(annotation),
    onClick(event) {
      const extendSelection = event.shiftKey || hasControlModifier(event);
      editor.enqueueEdit(() => annotationDocument.selectAnnotation(annotation, { extendSelection }));
    },
  }));
}

function formatAnnotationDetails({ mask, model, score }) {
  if (!mask) return "box only";
  return model ? `model ${score?.toFixed(2) ?? ""}` : "";
}
