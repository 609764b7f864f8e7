// The zone editor's list, in which zones are renamed and deleted.

import { createElement, getElement } from "./dom.js";
import { showToast } from "./notifications.js";

const MAX_NAME_LENGTH = 200;

/** Return whether a name that is being typed is empty or a duplicate, and therefore not saved. */
export function hasInvalidZoneName() {
  return getElement("zone-list").querySelector(":invalid") !== null;
}

/** Show the zones of `zoneDocument`, which may be null. `onValidityChange` is called when a name may have changed. */
export function updateZoneList(zoneDocument, onValidityChange) {
  const list = getElement("zone-list");
  const zones = zoneDocument?.zones ?? [];
  const rows = [...list.children];
  // Rebuilding the rows would interrupt typing.
  const isUpToDate = rows.length === zones.length && rows.every((row, index) => row.zoneId === zones[index].id);
  if (!isUpToDate) {
    for (const row of rows) row.firstChild.onblur = null;
    list.replaceChildren(...zones.map((zone) => createZoneRow(zoneDocument, zone, onValidityChange)));
  }
  for (const [index, { name }] of zones.entries()) {
    const nameInput = list.children[index].firstChild;
    if (nameInput !== document.activeElement) Object.assign(nameInput, { value: name, ariaLabel: `Name of ${name}` });
  }
}

function createZoneRow(zoneDocument, { id, type, name }, onValidityChange) {
  const nameInput = createElement("input", { maxLength: MAX_NAME_LENGTH });
  let nameOnFocus = name;
  nameInput.onfocus = () => (nameOnFocus = nameInput.value);
  nameInput.oninput = () => {
    const newName = nameInput.value.trim();
    const isDuplicate = (zoneDocument.findZone(type, newName)?.id ?? id) !== id;
    const isValid = newName !== "" && !isDuplicate;
    nameInput.setCustomValidity(isValid ? "" : `A ${type} needs a name that no other ${type} has.`);
    // The valid prefix of an invalid name must not remain saved.
    zoneDocument.renameZone(id, isValid ? newName : nameOnFocus);
  };
  nameInput.onblur = () => {
    if (nameInput.validationMessage) showToast(`${nameInput.validationMessage} It is still named ${nameOnFocus}.`);
    nameInput.setCustomValidity("");
    onValidityChange();
  };
  nameInput.onkeydown = (event) => {
    if (event.key === "Enter") nameInput.blur();
  };
  // The second click of a double click would land on the next zone's button.
  const onclick = (event) => event.detail > 1 || zoneDocument.deleteZone(id);
  const deleteButton = createElement("button", { onclick }, "Delete");
  return createElement("div", { className: `control-row ${type}`, zoneId: id }, nameInput, deleteButton);
}
