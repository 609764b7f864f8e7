// The state of the landmark editor: the open image, its document and the active landmark.

import { fetchImageBitmap, requestJson } from "./api.js";
import { getElement } from "./dom.js";
import { LandmarkDocument } from "./landmark-document.js";
import { showToast } from "./notifications.js";
import { Viewport } from "./viewport.js";

export class LandmarkEditor {
  image = null;
  bitmap = null;
  landmarkDocument = null;
  loadError = "";
  /** The landmark that the user selected, or null. */
  selectedName = null;
  /** The name and point of the landmark that is being dragged, or null. */
  draggedLandmark = null;
  pendingTaskCount = 0;
  isClosed = false;
  #onChange;
  #lastTask = Promise.resolve();
  /** Documents by image id. They are kept, so that an incomplete set of landmarks survives navigation. */
  #documents = new Map();

  constructor(images, onChange) {
    this.images = images;
    this.#onChange = onChange;
    this.viewport = new Viewport(getElement("viewport"), onChange);
  }

  /** The landmark that a click places: the selected one, or else the first missing one. */
  get activeName() {
    return this.selectedName ?? this.landmarkDocument?.missingNames[0];
  }

  get hasUnsavedInput() {
    const documents = this.#documents.values();
    return documents.some(({ autosaver, isPartlyPlaced }) => autosaver.hasUnsavedEdits || isPartlyPlaced);
  }

  setState(properties) {
    Object.assign(this, properties);
    this.#onChange();
  }

  /** Run `task` after the earlier tasks, and show its error, if any. */
  enqueueTask(task) {
    this.setState({ pendingTaskCount: this.pendingTaskCount + 1 });
    this.#lastTask = this.#lastTask
      .then(task)
      .catch((error) => showToast(error.message))
      .then(() => this.setState({ pendingTaskCount: this.pendingTaskCount - 1 }));
  }

  placeLandmark(name, point) {
    this.setState({ selectedName: null, draggedLandmark: null });
    this.landmarkDocument.setPoints({ ...this.landmarkDocument.points, [name]: point });
  }

  async openImage(image) {
    if (!image) return;
    await this.#requireSaved();
    const state = { image, bitmap: null, landmarkDocument: null, loadError: "", selectedName: null };
    try {
      const landmarkDocument =
        this.#documents.get(image.id) ?? (await LandmarkDocument.loadImage(image, this.#onChange));
      Object.assign(state, { landmarkDocument, bitmap: await fetchImageBitmap(image.id) });
      this.#documents.set(image.id, landmarkDocument);
      this.viewport.fitImage(landmarkDocument.imageSize);
    } catch (error) {
      state.loadError = error.message;
    }
    this.bitmap?.close();
    history.replaceState(null, "", `#${image.id}`);
    this.setState(state);
  }

  async stopServer() {
    await this.#requireSaved();
    const incompleteDocument = this.#documents.values().find(({ isPartlyPlaced }) => isPartlyPlaced);
    if (incompleteDocument) {
      await this.openImage(incompleteDocument.image);
      throw new Error("This image is not saved. Place its other landmarks, or press Reset.");
    }
    await requestJson("POST", "shutdown");
    this.isClosed = true;
  }

  async #requireSaved() {
    if (this.landmarkDocument && !(await this.landmarkDocument.autosaver.saveChanges())) {
      throw new Error("The landmarks of this image are not saved yet.");
    }
  }
}
