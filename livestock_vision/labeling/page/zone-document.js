// The content of one zones file, with its undo history. Points keep the file's coordinates, whatever the image size.

import { requestJson } from "./api.js";
import { Autosaver } from "./autosaver.js";

/**
 * An immutable zone.
 *
 * @typedef {object} Zone
 * @property {number} id Stable across edits. It is not saved.
 * @property {"pen" | "gate"} type
 * @property {string} name
 * @property {number[][]} points [x, y]: a pen's vertices, or a gate's two endpoints and inside point.
 */

let nextZoneId = 0;

export class ZoneDocument {
  /** @type {{size: ?number[], zones: Zone[]}} `size` is the width and height that the points refer to. */
  snapshot;
  #imageSize;
  #onChange;
  #undoStack = [];
  #lastMergeKey = null;

  /**
   * @param {string} fileStem
   * @param {object} response The response of `GET zones/{fileStem}`.
   * @param {number[]} imageSize The width and height of the displayed image.
   * @param {() => void} onChange Called after each change to the snapshot or the save status.
   */
  constructor(fileStem, response, imageSize, onChange) {
    this.fileStem = fileStem;
    this.#imageSize = imageSize;
    this.#onChange = onChange;
    this.snapshot = this.#parseResponse(response);
    this.autosaver = new Autosaver(this, response.revision, onChange);
  }

  static async loadFile(fileStem, imageSize, onChange) {
    return new ZoneDocument(fileStem, await requestJson("GET", formatApiPath(fileStem)), imageSize, onChange);
  }

  get apiPath() {
    return formatApiPath(this.fileStem);
  }

  get zones() {
    return this.snapshot.zones;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** The width and height of the image in the file's coordinates. */
  get size() {
    return this.snapshot.size ?? this.#imageSize;
  }

  toImagePoint(point) {
    return point.map((coordinate, axis) => (coordinate * this.#imageSize[axis]) / this.size[axis]);
  }

  /** Convert image pixels to the file's coordinates, with as many decimals as it takes to resolve one pixel. */
  toZonePoint(imagePoint) {
    return imagePoint.map((coordinate, axis) => {
      const scale = this.size[axis] / this.#imageSize[axis];
      return Number((coordinate * scale).toFixed(Math.max(Math.ceil(-Math.log10(scale)), 0)));
    });
  }

  findZone(type, name) {
    return this.zones.find((zone) => zone.type === type && zone.name === name);
  }

  /** Add a zone with the first unused name, such as "pen 2". */
  addZone(type, points) {
    let suffix = 1;
    while (this.findZone(type, `${type} ${suffix}`)) suffix += 1;
    this.#setZones([...this.zones, { id: nextZoneId++, type, name: `${type} ${suffix}`, points }]);
  }

  movePoints(id, points) {
    this.#setZones(this.zones.map((zone) => (zone.id === id ? { ...zone, points } : zone)));
  }

  /** Rename a zone. Consecutive renames of one zone, as from typing, are a single undo step. */
  renameZone(id, name) {
    this.#setZones(this.zones.map((zone) => (zone.id === id ? { ...zone, name } : zone)), `rename ${id}`);
  }

  deleteZone(id) {
    this.#setZones(this.zones.filter((zone) => zone.id !== id));
  }

  /** Replace the content and save it. Consecutive changes with the same `mergeKey` are a single undo step. */
  commitSnapshot(snapshot, mergeKey = null) {
    if (!mergeKey || mergeKey !== this.#lastMergeKey) this.#undoStack.push(this.snapshot);
    this.#applySnapshot(snapshot, mergeKey);
  }

  undo() {
    if (this.canUndo) this.#applySnapshot(this.#undoStack.pop(), null);
  }

  /** Replace the content with a version that another tab or program saved. This can be undone. */
  loadContent(response) {
    this.commitSnapshot(this.#parseResponse(response));
  }

  serializeSnapshot({ size, zones }) {
    const penEntries = [];
    const gateEntries = [];
    for (const { type, name, points } of zones) {
      if (type === "pen") penEntries.push([name, points]);
      else gateEntries.push([name, { line: points.slice(0, 2), inside: points[2] }]);
    }
    return { zones: { size, pens: Object.fromEntries(penEntries), gates: Object.fromEntries(gateEntries) } };
  }

  #setZones(zones, mergeKey) {
    this.commitSnapshot({ ...this.snapshot, zones }, mergeKey);
  }

  #applySnapshot(snapshot, mergeKey) {
    this.snapshot = snapshot;
    this.#lastMergeKey = mergeKey;
    this.autosaver.saveChanges();
    this.#onChange();
  }

  #parseResponse({ zones: { size, pens, gates } }) {
    const createZone = (type, name, points) => ({ id: nextZoneId++, type, name, points });
    const zones = [
      ...Object.entries(pens).map(([name, vertices]) => createZone("pen", name, vertices)),
      ...Object.entries(gates).map(([name, { line, inside }]) => createZone("gate", name, [...line, inside])),
    ];
    // Adding `size` to an existing file would rescale its zones on sources of another size.
    return { size: zones.length ? size : this.#imageSize, zones };
  }
}

function formatApiPath(fileStem) {
  return `zones/${encodeURIComponent(fileStem)}`;
}
