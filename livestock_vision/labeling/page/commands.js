// The commands that keys and buttons execute. The keyboard shortcuts dialog is generated from this table.

import { requestJson } from "./api.js";
import { updateElement } from "./dom.js";
import { isFinished } from "./image-states.js";
import { clamp } from "./math.js";
import { showToast } from "./notifications.js";
import { convertBoxesToMasks, cycleCandidateMask } from "./prompts.js";
import { formatCount } from "./text.js";
import { buildViewCommands } from "./view-commands.js";

const MIN_BRUSH_SIZE = 2;
const MAX_BRUSH_SIZE = 120;

/**
 * @typedef {object} Command
 * @property {string[]} keys The keyboard shortcuts.
 * @property {string[]} [keyLabels] Displayed instead of `keys`.
 * @property {string} description
 * @property {(keyIndex: number) => unknown} execute Receives the index in `keys` of the shortcut that was pressed.
 * @property {boolean} [ignoresDoublePress] Whether a double click or a double key press executes it only once.
 * @property {() => boolean} [isEnabled]
 * @property {() => boolean} [isPressed] The state of a toggle button.
 */

/**
 * Build the commands by group title and then by name. A button's `data-command` attribute refers to the name.
 *
 * @returns {Record<string, Record<string, Command>>}
 */
export function buildCommandGroups(editor) {
  return {
    Tools: buildToolCommands(editor),
    Instances: buildInstanceCommands(editor),
    Images: buildImageCommands(editor),
    View: {
      ...buildViewCommands(editor.viewport),
      toggleMasks: {
        keys: ["H"],
        description: "Hide or show the masks",
        execute: () => editor.setState({ areMasksHidden: !editor.areMasksHidden }),
        isPressed: () => editor.areMasksHidden,
      },
    },
  };
}

/** Set the class of new instances, and of those that the user has explicitly selected. */
export function selectClass(editor, className) {
  if (className === undefined) return;
  editor.enqueueTask(() => {
    editor.setState({ activeClassName: className });
    const { annotationDocument } = editor;
    if (!annotationDocument?.selection.length) return;
    if (annotationDocument.isSelectionExplicit) {
      const changedCount = annotationDocument.setSelectionClass(className);
      if (changedCount) showToast(`Changed ${formatCount(changedCount, "annotation")} to ${className}.`);
    } else {
      annotationDocument.setSelection([]);
      showToast(`The next instance has the class ${className}. To change an existing one, select it first.`);
    }
  });
}

function buildToolCommands(editor) {
  const createToolCommand = (tool, key, description) => ({
    keys: [key],
    description,
    execute: () => editor.setState({ tool }),
    isPressed: () => editor.tool === tool,
  });
  return {
    useClickTool: createToolCommand("click", "C", "Click and box prompts for SAM"),
    useBrushTool: createToolCommand("brush", "B", "Brush"),
    useEraserTool: createToolCommand("eraser", "E", "Eraser"),
    useSelectTool: createToolCommand("select", "V", "Select; Shift extends, dragging pans"),
    resizeBrush: {
      keys: ["[", "]"],
      description: "Decrease, increase the brush size",
      execute(keyIndex) {
        const factor = [0.8, 1.25][keyIndex];
        editor.setState({ brushSize: clamp(editor.brushSize * factor, MIN_BRUSH_SIZE, MAX_BRUSH_SIZE) });
      },
    },
  };
}

function buildInstanceCommands(editor) {
  return {
    clearSelection: createEditCommand(editor, {
      keys: ["Space", "Escape"],
      description: "Start the next instance",
      applyEdit: (annotationDocument) => annotationDocument.setSelection([]),
    }),
    cycleCandidateMask: createEditCommand(editor, {
      keys: ["R"],
      description: "Next candidate mask of a first click",
      applyEdit: cycleCandidateMask,
      canApply: ({ activeAnnotation }) => activeAnnotation?.candidateMasks?.length > 1,
    }),
    selectClass: {
      keys: [..."123456789"],
      keyLabels: ["1 to 9"],
      description: "Set the class of the next instance, or of a selection",
      execute: (keyIndex) => selectClass(editor, editor.classes[keyIndex]),
    },
    selectAdjacent: {
      keys: ["↑", "↓"],
      description: "Select the previous, next instance",
      execute(keyIndex) {
        const offset = [-1, 1][keyIndex];
        editor.enqueueEdit((annotationDocument) => annotationDocument.selectAdjacent(offset));
      },
    },
    mergeSelection: createEditCommand(editor, {
      keys: ["M"],
      description: "Merge the selection",
      applyEdit: (annotationDocument) => annotationDocument.mergeSelection(),
      canApply: ({ selection }) => selection.length > 1 && selection.every((annotation) => annotation.mask),
    }),
    deleteSelection: createEditCommand(editor, {
      keys: ["Del", "Backspace"],
      description: "Delete the selection",
      applyEdit: (annotationDocument) => annotationDocument.deleteSelection(),
      canApply: ({ selection }) => selection.length > 0,
    }),
    convertBoxesToMasks: createEditCommand(editor, {
      keys: ["O"],
      description: "Generate masks from imported boxes",
      applyEdit: convertBoxesToMasks,
      canApply: ({ hasBoxOnlyInstances }) => hasBoxOnlyInstances,
    }),
    undo: createEditCommand(editor, {
      keys: ["Ctrl+Z"],
      description: "Undo",
      applyEdit: (annotationDocument) => annotationDocument.undo(),
      canApply: ({ canUndo }) => canUndo,
    }),
    redo: createEditCommand(editor, {
      keys: ["Ctrl+Y", "Ctrl+Shift+Z"],
      description: "Redo",
      applyEdit: (annotationDocument) => annotationDocument.redo(),
      canApply: ({ canRedo }) => canRedo,
    }),
  };
}

function buildImageCommands(editor) {
  const createTaskCommand = (keys, description, task) => ({
    keys,
    description,
    execute: () => editor.enqueueTask(() => task(editor)),
  });
  const createNavigationCommand = (keys, description, findImage) =>
    createTaskCommand(keys, description, () => editor.openImage(findImage()));
  return {
    markDone: createEditCommand(editor, {
      keys: ["Enter"],
      description: "Mark as done and advance",
      applyEdit: () => markDone(editor),
      ignoresDoublePress: true,
    }),
    markEmpty: createEditCommand(editor, {
      keys: ["P"],
      description: "Mark as an empty pen and advance",
      applyEdit: () => markEmpty(editor),
      ignoresDoublePress: true,
    }),
    markUnfinished: createEditCommand(editor, {
      keys: ["U"],
      description: "Mark as not done",
      applyEdit: (annotationDocument) => annotationDocument.setRecordState("started"),
      canApply: ({ snapshot }) => isFinished(snapshot),
    }),
    openPreviousImage: createNavigationCommand(["←", "A"], "Previous image", () => editor.getAdjacentImage(-1)),
    openNextImage: createNavigationCommand(["→", "D"], "Next image", () => editor.getAdjacentImage(1)),
    openUnfinishedImage: createNavigationCommand(["N"], "Next unfinished image", () => editor.findUnfinishedImage()),
    exportCoco: createTaskCommand(["Ctrl+S"], "Write the COCO file", exportCoco),
    openZoneEditor: createTaskCommand(["Shift+G"], "Draw pens and gates on this image", openZoneEditor),
    stopServer: createTaskCommand(["Shift+Q"], "Finish and stop the server", stopServer),
  };
}

/** Create a command that edits the open document. `applyEdit` and `canApply` both receive that document. */
function createEditCommand(editor, { applyEdit, canApply = () => true, ...properties }) {
  return {
    ...properties,
    // `canApply` is evaluated again when the task runs, because an earlier task may change the document.
    execute: () =>
      editor.enqueueEdit((annotationDocument) => canApply(annotationDocument) && applyEdit(annotationDocument)),
    isEnabled: () => editor.annotationDocument !== null && canApply(editor.annotationDocument),
  };
}

async function markDone(editor) {
  const { instances, hasBoxOnlyInstances } = editor.annotationDocument;
  if (!instances.length) return showToast("This image has no instances. If that is correct, mark an empty pen (P).");
  const previousState = await markImage(editor, "done");
  if (hasBoxOnlyInstances) return showToast("Some instances have only boxes. Generate masks (O), or delete them.");
  await advanceImage(editor, editor.isReviewing && previousState === "done");
}

async function markEmpty(editor) {
  const { instances, state, image } = editor.annotationDocument;
  // One key may discard a model's unedited proposals, but not a user's annotations.
  if (instances.length && state !== "proposed") return showToast("This image has instances. Delete them first.");
  const previousState = await markImage(editor, "empty");
  await advanceImage(editor, editor.isReviewing && previousState === "empty");
  if (instances.length) {
    const masks = formatCount(instances.length, "model-labeled mask");
    showToast(`Removed ${masks} from ${image.name}. To restore its masks, open it and press Undo.`);
  }
}

/** Save the open image with `state`, and return its previous state. */
async function markImage(editor, state) {
  const previousState = editor.annotationDocument.state;
  editor.annotationDocument.setRecordState(state);
  await editor.ensureUpToDate();
  return previousState;
}

/** Open the next unfinished image or, with `includeFinished`, the next image. */
async function advanceImage(editor, includeFinished) {
  const nextImage = (includeFinished && editor.getAdjacentImage(1)) || editor.findUnfinishedImage();
  if (nextImage) await editor.openImage(nextImage);
  else showToast("All images are done. Press Finish, then train with livestock fit.");
}

async function exportCoco(editor) {
  await editor.ensureUpToDate();
  const { path, imageCount } = await requestJson("POST", "export");
  showToast(`Wrote ${imageCount} finished images to ${path}`);
}

async function openZoneEditor(editor) {
  await editor.ensureSaved();
  location.assign(`zones.html#${editor.image.id}`);
}

async function stopServer(editor) {
  await editor.ensureUpToDate();
  await requestJson("POST", "shutdown");
  editor.isClosed = true;
  const progress = `${editor.finishedImageCount} of ${editor.images.length} images are done`;
  const message = `All changes are saved, and ${progress}. You can close this tab.`;
  // The other elements are only hidden, because timers and observers still refer to them.
  updateElement("exit-message", { textContent: message, hidden: false });
}
