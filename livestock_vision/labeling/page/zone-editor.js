// The entry point of the zone editor, which draws pens and gates on one image.
// Points are [x, y] in the coordinates of the zones file, unless they are named image points.

import { fetchImageBitmap, requestJson } from "./api.js";
import { MouseButton, getElement, hasControlModifier, updateElement } from "./dom.js";
import { zoomWithWheel } from "./image-canvas.js";
import { clamp, computeDistance } from "./math.js";
import { setErrorBanner, showToast } from "./notifications.js";
import { showSaveError, showSaveStatus } from "./save-status.js";
import { Viewport } from "./viewport.js";
import { ZoneDocument } from "./zone-document.js";
import { computePolygonArea, computeSegmentDistance, isInsidePolygon, translatePoints } from "./zone-geometry.js";
import { hasInvalidZoneName, updateZoneList } from "./zone-list.js";
import { renderZones } from "./zone-renderer.js";

const SNAP_DISTANCE = 9; // CSS pixels
const DRAG_THRESHOLD = SNAP_DISTANCE / 2;
const MIN_POINT_COUNT = 3; // A triangular pen, or a gate's two endpoints and inside point.
const ZONE_TYPES = ["pen", "gate"];
/** By zone type, and then by the number of points drawn so far. */
const HINTS = {
  pen: [
    "Click each vertex of a pen. Drag a vertex or a whole pen to move it.",
    "Click the next vertex. To close the pen, press Enter or click the first vertex.",
  ],
  gate: [
    "Click one endpoint of the gate. Drag a point or the line to move it.",
    "Click the other endpoint.",
    "Click a point on the inside of the gate.",
  ],
};

const canvas = getElement("overlay-canvas");
const filenameInput = getElement("filename-input");
const viewport = new Viewport(getElement("viewport"), redrawCanvas);
const draftZone = { type: "pen", points: [] };
let zoneDocument = null;
let loadError = "";
let bitmap = null;
let imageSize = null;
let pointerPosition = null;
let activePress = null;

function redrawCanvas() {
  if (!bitmap) return;
  const toImageZone = (zone, points) => ({ ...zone, points: points.map((point) => zoneDocument.toImagePoint(point)) });
  const zones = (zoneDocument?.zones ?? []).map((zone) =>
    toImageZone(zone, (zone.id === activePress?.target?.zone.id && activePress.movedPoints) || zone.points),
  );
  const points = draftZone.points.length && pointerPosition ? [...draftZone.points, pointerPosition] : draftZone.points;
  renderZones(canvas, viewport, { bitmap, imageSize, zones, draftZone: toImageZone(draftZone, points) });
}

/** Return whether the page shows a zone or a name that cannot be saved yet. */
function hasIncompleteInput() {
  return draftZone.points.length > 0 || hasInvalidZoneName();
}

function updatePage() {
  const autosaver = zoneDocument?.autosaver;
  updateZoneList(zoneDocument, updatePage);
  if (loadError && !autosaver?.error) setErrorBanner(loadError);
  else showSaveError(autosaver, resolveConflict);
  showSaveStatus(autosaver, !zoneDocument || hasIncompleteInput());
  for (const type of ZONE_TYPES) updateElement(`${type}-button`, { ariaPressed: type === draftZone.type });
  const hints = HINTS[draftZone.type];
  updateElement("hint", { textContent: hints[draftZone.points.length] ?? hints.at(-1) });
  updateElement("undo-button", { disabled: !zoneDocument?.canUndo && !draftZone.points.length });
  redrawCanvas();
}

/** Open the file that `filenameInput` names. If that fails, the current file stays open. */
async function openZonesFile() {
  const fileStem = filenameInput.value.trim().replace(/\.yaml$/, "");
  viewport.element.ariaBusy = true;
  try {
    if (!fileStem) throw new Error("Enter a file name.");
    if (fileStem !== zoneDocument?.fileStem) await switchDocument(fileStem);
    loadError = "";
    sessionStorage.zonesFileStem = fileStem;
  } catch (error) {
    loadError = zoneDocument ? `${error.message} ${zoneDocument.fileStem}.yaml stays open.` : error.message;
    if (zoneDocument?.autosaver.error) showToast(loadError);
  }
  filenameInput.value = zoneDocument?.fileStem ?? fileStem;
  viewport.element.ariaBusy = false;
  updatePage();
}

/** Replace `zoneDocument`. The draft moves to the new file, as do zones that could not be saved. */
async function switchDocument(fileStem) {
  const nextDocument = await ZoneDocument.loadFile(fileStem, imageSize, handleDocumentChange);
  if (zoneDocument && !(await zoneDocument.autosaver.saveChanges())) {
    if (nextDocument.zones.length) throw new Error(`The unsaved zones would replace those of ${fileStem}.yaml.`);
    zoneDocument.autosaver.cancelRetry();
    nextDocument.commitSnapshot(zoneDocument.snapshot);
  } else if (zoneDocument?.zones.length) {
    showToast(`Opened ${fileStem}.yaml. The previous zones are saved in ${zoneDocument.fileStem}.yaml.`);
  }
  draftZone.points = draftZone.points.map((point) => nextDocument.toZonePoint(zoneDocument.toImagePoint(point)));
  zoneDocument = nextDocument;
}

function resolveConflict(options) {
  zoneDocument.autosaver.resolveConflict(options).catch((error) => showToast(error.message));
}

function handleDocumentChange() {
  if (zoneDocument?.autosaver.hasUnsavedEdits) loadError = "";
  updatePage();
}

async function returnToLabeling() {
  commitDraft();
  await zoneDocument?.autosaver.saveChanges();
  location.assign(`./${location.hash}`);
}

/** Load the image whose id is the URL fragment, or else the project's first image. */
async function loadImage() {
  let imageId = encodeURIComponent(location.hash.slice(1));
  if (!imageId) {
    const { images } = await requestJson("GET", "project");
    imageId = images[0].id;
  }
  const { width, height } = await requestJson("GET", `images/${imageId}/size`);
  bitmap = await fetchImageBitmap(imageId);
  imageSize = [width, height];
  viewport.fitImage({ width, height });
}

function discardDraft() {
  draftZone.points = [];
  updatePage();
}

/** Start a zone of `type`. A draft with enough points is completed first. */
function selectZoneType(type) {
  commitDraft();
  if (type !== draftZone.type) draftZone.points = [];
  draftZone.type = type;
  updatePage();
}

function commitDraft() {
  const { type, points } = draftZone;
  if (points.length < MIN_POINT_COUNT) return;
  draftZone.points = [];
  zoneDocument.addZone(type, points);
}

function addDraftPoint(point) {
  const { type, points } = draftZone;
  if (type === "pen" && points.length >= MIN_POINT_COUNT && isWithinSnapDistance(point, points[0])) {
    commitDraft();
    return;
  }
  const isDuplicate = points.some((draftPoint) => isWithinSnapDistance(draftPoint, point));
  // Snapping to an existing vertex lets adjacent pens have an exactly common edge.
  if (!isDuplicate) points.push(findNearbyVertex(point)?.vertex ?? point);
  if (type === "gate") commitDraft();
  updatePage();
}

/** Remove the last point of the draft, or else undo the last change to the document. */
function undoLastStep() {
  if (draftZone.points.length) {
    draftZone.points.pop();
    updatePage();
  } else {
    zoneDocument?.undo();
  }
}

/** Return the point under a pointer event, clamped to the image. */
function toZonePoint(event) {
  const { x, y } = viewport.toImagePoint(event);
  const [width, height] = imageSize;
  return zoneDocument.toZonePoint([clamp(x, 0, width), clamp(y, 0, height)]);
}

function toScaledPoint(point) {
  return zoneDocument.toImagePoint(point).map((coordinate) => coordinate * viewport.scale);
}

function isWithinSnapDistance(firstPoint, secondPoint) {
  const [[x1, y1], [x2, y2]] = [firstPoint, secondPoint].map(toScaledPoint);
  return Math.hypot(x1 - x2, y1 - y2) <= SNAP_DISTANCE;
}

function findNearbyVertex(point) {
  const vertices = zoneDocument.zones.flatMap((zone) => zone.points.map((vertex) => ({ zone, vertex })));
  return vertices.find(({ vertex }) => isWithinSnapDistance(vertex, point));
}

/** Return the `zone` that a drag from `point` moves, and its `vertex` if only that moves. */
function findDragTarget(point) {
  const isNearLine = ({ points }) =>
    computeSegmentDistance(points.map(toScaledPoint), toScaledPoint(point)) <= SNAP_DISTANCE;
  const gate = zoneDocument.zones.find((zone) => zone.type === "gate" && isNearLine(zone));
  const pens = zoneDocument.zones.filter((zone) => zone.type === "pen" && isInsidePolygon(zone.points, point));
  // The smallest pen has priority, so that one inside another can be moved.
  pens.sort((first, second) => computePolygonArea(first.points) - computePolygonArea(second.points));
  const zone = gate ?? pens[0];
  return findNearbyVertex(point) ?? (zone && { zone });
}

function handlePointerDown(event) {
  if (!zoneDocument) return;
  canvas.setPointerCapture(event.pointerId);
  const startPoint = toZonePoint(event);
  const canMoveZone = event.button === MouseButton.LEFT && !draftZone.points.length;
  const target = canMoveZone ? findDragTarget(startPoint) : undefined;
  activePress = { startEvent: event, previousEvent: event, startPoint, target, isDrag: false, movedPoints: null };
}

function handlePointerMove(event) {
  if (!zoneDocument) return;
  pointerPosition = toZonePoint(event);
  if (activePress) activePress.isDrag ||= computeDistance(event, activePress.startEvent) > DRAG_THRESHOLD;
  if (activePress?.isDrag) {
    const { target, startPoint, previousEvent } = activePress;
    if (target) activePress.movedPoints = computeMovedPoints(target, startPoint, pointerPosition);
    else viewport.panBy(event.x - previousEvent.x, event.y - previousEvent.y);
    activePress.previousEvent = event;
  }
  redrawCanvas();
}

function computeMovedPoints({ zone, vertex }, startPoint, endPoint) {
  if (vertex) return zone.points.map((point) => (point === vertex ? endPoint : point));
  const offset = endPoint.map((coordinate, axis) => coordinate - startPoint[axis]);
  return translatePoints(zone.points, offset, zoneDocument.size);
}

function handlePointerUp(event) {
  if (!activePress) return;
  const { isDrag, target, movedPoints } = activePress;
  activePress = null;
  if (movedPoints) zoneDocument.movePoints(target.zone.id, movedPoints);
  else if (!isDrag && event.button === MouseButton.LEFT) addDraftPoint(toZonePoint(event));
}

function handleKeyDown(event) {
  if (event.target.matches("input")) return;
  const commandsByKey = hasControlModifier(event)
    ? { z: undoLastStep }
    : { p: () => selectZoneType("pen"), g: () => selectZoneType("gate"), enter: commitDraft, escape: discardDraft };
  const command = commandsByKey[event.key.toLowerCase()];
  if (!command) return;
  event.preventDefault();
  command();
}

canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = handlePointerDown;
canvas.onpointermove = handlePointerMove;
canvas.onpointerup = handlePointerUp;
canvas.onwheel = (event) => zoomWithWheel(viewport, event);
addEventListener("keydown", handleKeyDown);
addEventListener("beforeunload", (event) => {
  if (zoneDocument?.autosaver.hasUnsavedEdits || hasIncompleteInput()) event.preventDefault();
});
for (const type of ZONE_TYPES) getElement(`${type}-button`).onclick = () => selectZoneType(type);
getElement("undo-button").onclick = undoLastStep;
getElement("back-button").onclick = returnToLabeling;
filenameInput.onchange = openZonesFile;
filenameInput.value = sessionStorage.zonesFileStem ?? "zones";

try {
  await loadImage();
  await openZonesFile();
} catch (error) {
  loadError = error.message;
  updatePage();
}
viewport.element.ariaBusy = false;
