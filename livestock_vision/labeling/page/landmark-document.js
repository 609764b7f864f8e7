// The landmarks of one image, with their undo history. Points are [x, y] in image pixels, by landmark name.

import { requestJson } from "./api.js";
import { Autosaver } from "./autosaver.js";

/** The anatomical position of each landmark, in the order in which they are placed. */
export const LANDMARK_DESCRIPTIONS = {
  withers: "the highest point above the shoulder blades",
  shoulder: "the front of the chest, at the sternum",
  elbow: "the point of the elbow, where the near foreleg meets the underside of the chest",
  croup: "the highest point of the hindquarters",
  buttock: "the rearmost point of the body, without the tail",
  stifle: "the front of the near thigh, where it meets the flank",
  fore_hoof: "the middle of the sole of the nearest fore hoof on the ground",
  hind_hoof: "the middle of the sole of the nearest hind hoof on the ground",
};
export const LANDMARK_NAMES = Object.keys(LANDMARK_DESCRIPTIONS);

const NO_LANDMARKS = Object.freeze({});

export function formatLandmarkName(name) {
  return name.replace("_", " ");
}

export class LandmarkDocument {
  /** The displayed points, which may be incomplete. Immutable. */
  points;
  /** Why `measure` would reject the saved points, or an empty string. */
  warning = "";
  #onChange;
  #undoStack = [];

  /**
   * @param {{id: string, state: string}} image An entry of the image list, whose state this document updates.
   * @param {object} response The response of `GET images/{id}/landmarks`.
   * @param {() => void} onChange Called after each change to the points or the save status.
   */
  constructor(image, response, onChange) {
    this.image = image;
    this.#onChange = onChange;
    this.points = response.landmarks;
    this.updateMetadata(response);
    this.autosaver = new Autosaver(this, response.revision, onChange);
  }

  static async loadImage(image, onChange) {
    return new LandmarkDocument(image, await requestJson("GET", formatApiPath(image)), onChange);
  }

  get apiPath() {
    return formatApiPath(this.image);
  }

  /** The content to save. `measure` requires all landmarks of an image, so an incomplete set is saved as none. */
  get snapshot() {
    return this.missingNames.length ? NO_LANDMARKS : this.points;
  }

  get missingNames() {
    return LANDMARK_NAMES.filter((name) => !this.points[name]);
  }

  get isPartlyPlaced() {
    return this.missingNames.length > 0 && this.missingNames.length < LANDMARK_NAMES.length;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Replace the points, as one undo step, and save them. */
  setPoints(points) {
    this.#undoStack.push(this.points);
    this.#applyPoints(points);
  }

  undo() {
    if (this.canUndo) this.#applyPoints(this.#undoStack.pop());
  }

  /** Replace the points with a version that another tab or program saved. This can be undone. */
  loadContent(response) {
    this.setPoints(response.landmarks);
  }

  updateMetadata({ state, warning, originalLandmarks, imageSize }) {
    this.image.state = state;
    Object.assign(this, { warning, originalPoints: originalLandmarks, imageSize });
  }

  serializeSnapshot(landmarks) {
    return { landmarks };
  }

  #applyPoints(points) {
    this.points = points;
    this.autosaver.saveChanges();
    this.#onChange();
  }
}

function formatApiPath(image) {
  return `images/${image.id}/landmarks`;
}
