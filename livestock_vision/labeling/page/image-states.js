// The annotation states of an image, as defined by `RecordState` and `MissingRecordState` on the server.

export const STATE_LABELS = {
  new: "To do",
  started: "Started",
  proposed: "Model-labeled",
  boxes: "Boxes only",
  done: "Done",
  empty: "Empty pen",
  corrupt: "Corrupt",
};

/** Return the key in `STATE_LABELS` of an image entry or a document. "boxes" is a done image that still needs masks. */
export function getDisplayState({ state, hasBoxOnlyInstances }) {
  return state === "done" && hasBoxOnlyInstances ? "boxes" : state;
}

/** Return whether an image entry or a document snapshot is marked done or empty, and needs no masks. */
export function isFinished(image) {
  return ["done", "empty"].includes(getDisplayState(image));
}

/** Return the content of an image entry's row in the image list. */
export function describeImage(image) {
  const state = getDisplayState(image);
  return { state, stateLabel: STATE_LABELS[state], detail: state === "new" ? "" : String(image.instanceCount) };
}
