// The state of the labeling page, and the task queue that applies user actions in order.

import { AnnotationDocument } from "./annotation-document.js";
import { fetchImageBitmap, requestJson } from "./api.js";
import { Autosaver } from "./autosaver.js";
import { getElement } from "./dom.js";
import { isFinished } from "./image-states.js";
import { showToast } from "./notifications.js";
import { Viewport } from "./viewport.js";

const MAX_CACHED_DOCUMENTS = 20; // A cached document keeps its undo history.
const CONFLICT_MESSAGE = "This image's annotations were modified in another tab or program.";

export class Editor {
  /** The open entry of `images`. */
  image = null;
  /** Null if the image could not be loaded, in which case `loadError` is set. */
  annotationDocument = null;
  loadError = "";
  autosaver = null;
  bitmap = null;
  isEmbeddingReady = false;
  /** @type {"click" | "brush" | "eraser" | "select"} */
  tool = "click";
  /** The diameter in CSS pixels. */
  brushSize = 24;
  areMasksHidden = false;
  /** The `pointer` position, and the `box` or `mask` of the gesture in progress. */
  preview = {};
  /** The clicks that SAM has not processed yet. */
  pendingClicks = new Set();
  /** The number of queued or running tasks. */
  pendingTaskCount = 0;
  /** The number of those tasks that edit the document. */
  pendingEditCount = 0;
  /** Whether `image` was already finished when it was opened. */
  isReviewing = false;
  /** Whether the user has pressed Finish. */
  isClosed = false;
  #taskQueue = Promise.resolve();
  /** An LRU cache by image, with the most recently used last. */
  #autosaverCache = new Map();
  #imagesById;
  /** The server's clock when `images` was last synchronized. */
  #syncTime;

  /**
   * @param {object} project The response of `GET project`.
   * @param {() => void} requestRedraw Schedules a redraw of the canvases.
   * @param {() => void} requestUpdate Schedules an update of the entire page.
   */
  constructor(project, requestRedraw, requestUpdate) {
    this.images = project.images;
    this.#imagesById = new Map(project.images.map((image) => [image.id, image]));
    this.#syncTime = project.time;
    this.classes = project.classes;
    this.activeClassName = project.classes[0];
    this.requestRedraw = requestRedraw;
    this.requestUpdate = requestUpdate;
    this.viewport = new Viewport(getElement("viewport"), requestRedraw);
  }

  get isPaintTool() {
    return this.tool === "brush" || this.tool === "eraser";
  }

  get finishedImageCount() {
    return this.images.filter(isFinished).length;
  }

  /** Assign `properties` to the editor, and update the page. */
  setState(properties) {
    Object.assign(this, properties);
    this.requestUpdate();
  }

  /** Replace the class list. If it lacks `activeClassName`, the first class becomes active. */
  setClasses(classes, activeClassName = this.activeClassName) {
    this.setState({ classes, activeClassName: classes.includes(activeClassName) ? activeClassName : classes[0] });
  }

  /** Run `task` after all earlier tasks, so that no action overtakes a slow prompt. Errors are shown as toasts. */
  enqueueTask(task) {
    this.setState({ pendingTaskCount: this.pendingTaskCount + 1 });
    this.#taskQueue = this.#taskQueue
      .then(() => this.isClosed || task())
      .catch((error) => showToast(error.message))
      .then(() => this.setState({ pendingTaskCount: this.pendingTaskCount - 1 }));
    return this.#taskQueue;
  }

  /** Enqueue `applyEdit` for the open document. It is skipped if another document is opened before it runs. */
  async enqueueEdit(applyEdit) {
    const targetDocument = this.annotationDocument;
    this.pendingEditCount += 1;
    await this.enqueueTask(async () => {
      if (targetDocument && targetDocument === this.annotationDocument) await applyEdit(targetDocument);
    });
    this.pendingEditCount -= 1;
  }

  /** Save the open document, and throw if that fails. */
  async ensureSaved() {
    if (!this.autosaver) return;
    const isSaved = await this.autosaver.saveChanges();
    if (this.autosaver.hasConflict) throw new Error("Choose which version of this image to keep.");
    if (!isSaved) throw new Error("This image has unsaved changes, so it stays open.");
  }

  /** Like `ensureSaved`, but also throw if another tab has since modified the open image. */
  async ensureUpToDate() {
    await this.ensureSaved();
    await this.fetchChanges();
    await this.ensureSaved();
  }

  /** Apply other tabs' changes to the image and class lists, and raise a conflict if they modified the open image. */
  async fetchChanges() {
    const { image, autosaver, classes } = this;
    if (autosaver && !autosaver.isSaved) return;
    const requestCount = autosaver?.requestCount;
    const changes = await requestJson("GET", `images/${image.id}/changes?since=${this.#syncTime}`);
    // The response may predate a change that this tab made meanwhile.
    if (autosaver !== this.autosaver || autosaver?.requestCount !== requestCount || classes !== this.classes) return;
    this.#syncTime = changes.time;
    for (const entry of changes.images) Object.assign(this.#imagesById.get(entry.id) ?? {}, entry);
    if (autosaver && changes.revision !== autosaver.revision) autosaver.raiseConflict(CONFLICT_MESSAGE);
    if (JSON.stringify(changes.classes) !== JSON.stringify(classes)) this.setClasses(changes.classes);
    this.requestUpdate();
  }

  /** Load the open image again, and discard every undo history. */
  async reloadDocuments() {
    this.#autosaverCache.clear();
    await this.openImage(this.image);
  }

  async openImage(image) {
    if (!image) return;
    await this.ensureSaved();
    let imageState;
    try {
      imageState = await this.#loadImage(image);
    } catch (error) {
      // If the server is unreachable, the current image stays open.
      if (!error.status && this.image) throw error;
      imageState = {
        autosaver: null,
        annotationDocument: null,
        bitmap: null,
        isEmbeddingReady: true,
        loadError: error.message,
      };
    }
    this.bitmap?.close();
    this.setState({ image, areMasksHidden: false, isReviewing: isFinished(image), ...imageState });
    history.replaceState(null, "", `#${image.id}`);
    this.#pollEmbedding(image);
  }

  /** Return the image at `offset` from the open one, or undefined if that is out of range. */
  getAdjacentImage(offset) {
    return this.images[this.images.indexOf(this.image) + offset];
  }

  /** Return the first unfinished image after the open one, wrapping around at the end. */
  findUnfinishedImage() {
    const index = this.images.indexOf(this.image);
    const followingImages = [...this.images.slice(index + 1), ...this.images.slice(0, index)];
    return followingImages.find((image) => !isFinished(image));
  }

  /** Fetch an image and its record, and return the editor properties that display them. */
  async #loadImage(image) {
    const [record, bitmap] = await Promise.all([
      requestJson("GET", `images/${image.id}/record`),
      fetchImageBitmap(image.id),
    ]);
    Object.assign(image, record.image);
    const autosaver = this.#getOrCreateAutosaver(image, record);
    const annotationDocument = autosaver.document;
    annotationDocument.selectedIds = [];
    this.setClasses(record.classes);
    this.viewport.fitImage(annotationDocument);
    if (record.externalError) showToast(`The existing annotations could not be imported: ${record.externalError}`);
    return { autosaver, annotationDocument, bitmap, isEmbeddingReady: record.isEmbeddingReady, loadError: "" };
  }

  #getOrCreateAutosaver(image, record) {
    let autosaver = this.#autosaverCache.get(image);
    if (autosaver?.revision !== record.revision) {
      const annotationDocument = new AnnotationDocument(image, record, () => {
        autosaver.saveChanges();
        this.setState({ areMasksHidden: false });
      });
      autosaver = new Autosaver(annotationDocument, record.revision, this.requestUpdate);
    }
    this.#autosaverCache.delete(image);
    this.#autosaverCache.set(image, autosaver);
    if (this.#autosaverCache.size > MAX_CACHED_DOCUMENTS) {
      const [leastRecentImage] = this.#autosaverCache.keys();
      this.#autosaverCache.delete(leastRecentImage);
    }
    return autosaver;
  }

  /** Long-poll until the embedding of `image` is ready, the request fails, or another image is opened. */
  async #pollEmbedding(image) {
    while (image === this.image && !this.isEmbeddingReady && !this.isClosed) {
      const { isEmbeddingReady } = await requestJson("GET", `images/${image.id}/embedding-status`).catch((error) => {
        showToast(error.message);
        return { isEmbeddingReady: true };
      });
      if (image === this.image) this.setState({ isEmbeddingReady });
    }
  }
}
