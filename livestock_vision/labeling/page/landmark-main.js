// The entry point of the landmark editor, which corrects the landmarks of a `measure` result.

import { requestJson } from "./api.js";
import { bindCommands } from "./command-bindings.js";
import { getElement, updateElement } from "./dom.js";
import { initImageList } from "./image-list.js";
import { LANDMARK_DESCRIPTIONS, LANDMARK_NAMES, formatLandmarkName } from "./landmark-document.js";
import { LandmarkEditor } from "./landmark-editor.js";
import { MOUSE_ACTIONS, bindLandmarkGestures } from "./landmark-gestures.js";
import { renderLandmarks } from "./landmark-renderer.js";
import { renderRows } from "./list-rows.js";
import { showSaveError, showSaveStatus } from "./save-status.js";
import { formatCount } from "./text.js";
import { buildViewCommands } from "./view-commands.js";

const STATE_LABELS = { measured: "Measured", partial: "Partial", refused: "Refused", corrected: "Corrected" };

function countImages(state) {
  return editor.images.filter((image) => image.state === state).length;
}

/** Return whether `measure` withheld some or all measures of an image that is not corrected yet. */
function isFailed({ state }) {
  return state === "partial" || state === "refused";
}

function findFailedImage() {
  const index = editor.images.indexOf(editor.image);
  return editor.images.slice(index + 1).find(isFailed) ?? editor.images.find(isFailed);
}

async function stopServer() {
  await editor.stopServer();
  const message =
    `All changes are saved: ${formatCount(countImages("corrected"), "image")} corrected. To apply them, ` +
    `run livestock measure again with --landmarks ${project.path} and a new --out. You can close this tab.`;
  updateElement("exit-message", { textContent: message, hidden: false });
}

function selectLandmark(name) {
  editor.setState({ selectedName: editor.landmarkDocument && name !== editor.selectedName ? name : null });
}

function buildCommandGroups() {
  const createNavigationCommand = (keys, description, findImage) => ({
    keys,
    description,
    execute: () => editor.enqueueTask(() => editor.openImage(findImage())),
    isEnabled: () => Boolean(findImage()),
  });
  const createEditCommand = (keys, description, applyEdit, canApply) => {
    const isEnabled = () => Boolean(editor.landmarkDocument && canApply(editor.landmarkDocument));
    const execute = () => editor.enqueueTask(() => isEnabled() && applyEdit(editor.landmarkDocument));
    return { keys, description, execute, isEnabled };
  };
  const getAdjacentImage = (step) => editor.images[editor.images.indexOf(editor.image) + step];
  return {
    Landmarks: {
      selectLandmark: {
        keys: LANDMARK_NAMES.map((_, index) => String(index + 1)),
        keyLabels: [`1 to ${LANDMARK_NAMES.length}`],
        description: "Select the landmark that the next click places",
        execute: (keyIndex) => selectLandmark(LANDMARK_NAMES[keyIndex]),
      },
      clearSelection: { keys: ["Escape"], description: "Deselect", execute: () => selectLandmark(null) },
      undo: createEditCommand(
        ["Ctrl+Z"],
        "Undo",
        (landmarkDocument) => landmarkDocument.undo(),
        ({ canUndo }) => canUndo,
      ),
      resetLandmarks: createEditCommand(
        ["R"],
        "Restore the landmarks of the result",
        (landmarkDocument) => landmarkDocument.setPoints(landmarkDocument.originalPoints),
        ({ points, originalPoints }) => JSON.stringify(points) !== JSON.stringify(originalPoints),
      ),
      clearLandmarks: createEditCommand(
        ["Del"],
        "Remove all landmarks, to place them again",
        (landmarkDocument) => landmarkDocument.setPoints({}),
        ({ points }) => Object.keys(points).length,
      ),
    },
    Images: {
      openPreviousImage: createNavigationCommand(["←", "A"], "Previous image", () => getAdjacentImage(-1)),
      openNextImage: createNavigationCommand(["→", "D"], "Next image", () => getAdjacentImage(1)),
      openFailedImage: createNavigationCommand(["N"], "Next partial or refused image", findFailedImage),
      stopServer: {
        keys: ["Shift+Q"],
        description: "Finish and stop the server",
        execute: () => editor.enqueueTask(stopServer),
      },
    },
    View: buildViewCommands(editor.viewport),
  };
}

function formatHint({ landmarkDocument, activeName, draggedLandmark }) {
  const name = draggedLandmark?.name ?? activeName;
  if (!name) return landmarkDocument ? "Drag a landmark to move it. The wheel zooms." : "";
  return `${draggedLandmark ? "Move" : "Click"} the ${formatLandmarkName(name)}: ${LANDMARK_DESCRIPTIONS[name]}.`;
}

function updateSidebar({ image, landmarkDocument, activeName }) {
  updateElement("image-name", { textContent: image.name });
  updateElement("image-state", { textContent: STATE_LABELS[image.state], className: `badge ${image.state}` });
  updateElement("refusal-reason", { textContent: image.reason, hidden: !isFailed(image) });
  updateElement("landmark-warning", { textContent: landmarkDocument?.warning ?? "" });
  renderRows(getElement("landmark-list"), LANDMARK_NAMES, (name, index) => ({
    title: LANDMARK_DESCRIPTIONS[name],
    isCurrent: name === activeName,
    markerClass: `state-icon ${landmarkDocument?.points[name] ? "done" : "new"}`,
    primaryText: formatLandmarkName(name),
    secondaryText: "",
    shortcut: String(index + 1),
    onClick: () => selectLandmark(name),
  }));
}

function updatePage() {
  if (!editor.image || editor.isClosed) return;
  const { landmarkDocument, loadError, images } = editor;
  const autosaver = landmarkDocument?.autosaver;
  editor.viewport.element.ariaBusy = editor.pendingTaskCount > 0;
  updateElement("load-error", { textContent: loadError, hidden: !loadError });
  updateElement("hint", { textContent: formatHint(editor) });
  updateElement("progress-bar", { max: images.length, value: images.length - images.filter(isFailed).length });
  const presentStates = Object.keys(STATE_LABELS).filter(countImages);
  const counts = presentStates.map((state) => `${countImages(state)} ${state}`);
  updateElement("progress-text", { textContent: counts.join(", ") });
  showSaveError(autosaver, (options) => editor.enqueueTask(() => autosaver.resolveConflict(options)));
  showSaveStatus(autosaver, landmarkDocument?.isPartlyPlaced);
  updateSidebar(editor);
  updateButtons();
  updateImageList();
  renderLandmarks(getElement("overlay-canvas"), editor);
}

const project = await requestJson("GET", "project").catch((error) => {
  updateElement("exit-message", { textContent: error.message, hidden: false });
  throw error;
});
document.title = `Landmarks of ${project.name}`;
getElement("project-name").textContent = project.name;

const editor = new LandmarkEditor(project.images, () => queueMicrotask(updatePage));
const updateButtons = bindCommands(editor, buildCommandGroups(), MOUSE_ACTIONS);
const updateImageList = initImageList(editor, ({ state }) => ({ state, stateLabel: STATE_LABELS[state], detail: "" }));
bindLandmarkGestures(editor);
addEventListener("beforeunload", (event) => editor.hasUnsavedInput && event.preventDefault());

const linkedImage = project.images.find((image) => `#${image.id}` === location.hash);
editor.enqueueTask(() => editor.openImage(linkedImage ?? project.images[0]));
