// The entry point of the labeling page.

import { initAnnotationPanel } from "./annotation-panel.js";
import { AnnotationRenderer } from "./annotation-renderer.js";
import { requestJson } from "./api.js";
import { bindCommands } from "./command-bindings.js";
import { buildCommandGroups } from "./commands.js";
import { getElement, updateElement } from "./dom.js";
import { Editor } from "./editor.js";
import { MOUSE_ACTIONS, bindPointerEvents } from "./gestures.js";
import { initImageList } from "./image-list.js";
import { describeImage, isFinished } from "./image-states.js";
import { updateStatus } from "./status.js";

const SYNC_INTERVAL_MS = 2000;

/** Return a function that schedules `callback` with `schedule`, unless a call is already scheduled. */
function coalesceCalls(schedule, callback) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    schedule(() => {
      isScheduled = false;
      if (editor.image && !editor.isClosed) callback();
    });
  };
}

function updateProgress({ images, finishedImageCount }) {
  updateElement("progress-bar", { max: images.length, value: finishedImageCount });
  updateElement("progress-text", { textContent: `${finishedImageCount} of ${images.length} done` });
}

async function syncWithOtherTabs() {
  if (document.hidden || !editor.image || editor.isClosed || editor.pendingTaskCount) return;
  // An unreachable server is reported by the next action that needs it.
  await editor.fetchChanges().catch(() => {});
}

const requestRedraw = coalesceCalls(requestAnimationFrame, () => renderer.render());
const requestUpdate = coalesceCalls(queueMicrotask, () => {
  updateStatus(editor);
  updateButtons();
  updateImageList();
  updateProgress(editor);
  updateAnnotationPanel();
  requestRedraw();
});

const project = await requestJson("GET", "project");
document.title = `Label ${project.name}`;
getElement("project-name").textContent = project.name;

const editor = new Editor(project, requestRedraw, requestUpdate);
const renderer = new AnnotationRenderer(editor);
const updateButtons = bindCommands(editor, buildCommandGroups(editor), MOUSE_ACTIONS);
const updateImageList = initImageList(editor, describeImage);
const updateAnnotationPanel = initAnnotationPanel(editor);
bindPointerEvents(editor);
getElement("brush-size-input").oninput = (event) => editor.setState({ brushSize: event.target.valueAsNumber });
addEventListener("beforeunload", (event) => {
  if (editor.pendingEditCount || editor.autosaver?.hasUnsavedEdits) event.preventDefault();
});
addEventListener("pagehide", () => editor.isClosed || navigator.sendBeacon("api/unload"));
addEventListener("focus", syncWithOtherTabs);
setInterval(syncWithOtherTabs, SYNC_INTERVAL_MS);

const linkedImage = project.images.find((image) => `#${image.id}` === location.hash);
const initialImage = linkedImage ?? project.images.find((image) => !isFinished(image)) ?? project.images[0];
editor.enqueueTask(() => editor.openImage(initialImage));
