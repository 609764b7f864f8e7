// The dialog that renames, merges or removes a class in the entire dataset.

import { requestJson } from "./api.js";
import { createElement, getElement, updateElement } from "./dom.js";
import { showToast } from "./notifications.js";
import { formatCount } from "./text.js";

/** Bind the dialog and the button that opens it. */
export function initClassDialog(editor) {
  const dialog = getElement("class-dialog");
  const classSelect = getElement("class-select");
  const nameInput = getElement("class-name-input");
  /** The annotation and image counts of the selected class. */
  let usage = null;

  const getNewName = () => nameInput.value.normalize("NFC").trim();
  const isMerge = () => getNewName() !== classSelect.value && editor.classes.includes(getNewName());

  function updateDialog() {
    const { annotationCount, imageCount } = usage;
    let note = `It has ${formatCount(annotationCount, "annotation")} in ${formatCount(imageCount, "image")}.`;
    if (isMerge()) note += ` ${getNewName()} already exists. Merging keeps every mask, but cannot be undone.`;
    else if (annotationCount) note += " To remove it, merge it by entering the name of another class.";
    updateElement("class-note", { textContent: note });
    updateElement("rename-class-button", {
      textContent: isMerge() ? "Merge" : "Rename",
      disabled: ["", classSelect.value].includes(getNewName()),
    });
    updateElement("remove-class-button", { disabled: annotationCount > 0 || editor.classes.length === 1 });
  }

  async function loadClass(className) {
    usage = await requestJson("POST", "classes/usage", { className });
    classSelect.value = className;
    nameInput.value = className;
    updateDialog();
  }

  async function openDialog() {
    await editor.ensureUpToDate();
    classSelect.replaceChildren(...editor.classes.map((name) => createElement("option", { value: name }, name)));
    await loadClass(editor.activeClassName);
    dialog.showModal();
    nameInput.select();
  }

  function submitChange(action, requestBody, message) {
    dialog.close();
    editor.enqueueTask(async () => {
      const { classes, className } = await requestJson("POST", `classes/${action}`, requestBody);
      editor.setClasses(classes, className);
      // An undo step could otherwise restore the old name.
      await editor.reloadDocuments();
      showToast(message);
    });
  }

  getElement("edit-class-button").onclick = () => editor.enqueueTask(openDialog);
  classSelect.onchange = () => editor.enqueueTask(() => loadClass(classSelect.value));
  nameInput.oninput = updateDialog;
  nameInput.form.onsubmit = (event) => {
    event.preventDefault();
    const requestBody = { className: classSelect.value, newName: getNewName(), allowMerge: isMerge() };
    submitChange("rename", requestBody, `${classSelect.value} is now ${getNewName()} in all images.`);
  };
  getElement("remove-class-button").onclick = () => {
    submitChange("remove", { className: classSelect.value }, `Removed the class ${classSelect.value}.`);
  };
  getElement("cancel-class-button").onclick = () => dialog.close();
}
