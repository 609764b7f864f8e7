// The save status indicator and the save error banner of all pages.

import { updateElement } from "./dom.js";
import { setErrorBanner } from "./notifications.js";

const SAVED = { textContent: "Saved", className: "saved" };
const SAVING = { textContent: "Saving…", className: "" };
const UNSAVED = { textContent: "Not saved", className: "unsaved" };

/**
 * @param {?import("./autosaver.js").Autosaver} autosaver
 * @param {boolean} hasIncompleteInput Whether the page shows input that is not in the document yet.
 */
export function showSaveStatus(autosaver, hasIncompleteInput = false) {
  let status = hasIncompleteInput ? UNSAVED : SAVED;
  if (autosaver?.error) status = UNSAVED;
  else if (autosaver?.hasUnsavedEdits) status = SAVING;
  updateElement("save-status", status);
}

/** Show the error of `autosaver`, if any. The buttons of a conflict call `resolveConflict({keepLocal})`. */
export function showSaveError(autosaver, resolveConflict) {
  const conflictActions = {
    "Load saved version": () => resolveConflict({ keepLocal: false }),
    "Keep mine": () => resolveConflict({ keepLocal: true }),
  };
  const message = autosaver?.error ? `Not saved. ${autosaver.error.message}` : "";
  setErrorBanner(message, autosaver?.hasConflict ? conflictActions : {});
}
