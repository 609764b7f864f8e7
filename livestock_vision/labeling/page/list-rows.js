// The row component of the image, class and annotation lists.

import { createElement } from "./dom.js";

/**
 * @typedef {object} RowProperties
 * @property {string} title The tooltip.
 * @property {boolean} isCurrent
 * @property {string} [top] The CSS offset in a virtualized list.
 * @property {string} [markerClass]
 * @property {string} [markerColor]
 * @property {string} primaryText
 * @property {string} secondaryText
 * @property {string} [shortcut]
 * @property {(event: MouseEvent) => void} onClick
 */

/**
 * Render one row per item. Row elements are reused, because one that is replaced between mousedown and mouseup
 * receives no click event.
 *
 * @param {HTMLElement} container
 * @param {unknown[]} items
 * @param {(item: any, index: number) => RowProperties} getRowProperties
 */
export function renderRows(container, items, getRowProperties) {
  while (container.children.length > items.length) container.lastChild.remove();
  for (const [index, item] of items.entries()) {
    const row = container.children[index] ?? container.appendChild(createRow());
    updateRow(row, getRowProperties(item, index));
  }
}

function createRow() {
  return createElement(
    "button",
    { className: "row" },
    createElement("span", {}),
    createElement("span", { className: "primary-text" }, createElement("bdi", {})),
    createElement("span", { className: "secondary-text" }),
    createElement("kbd", {}),
  );
}

function updateRow(row, properties) {
  const [markerElement, primaryElement, secondaryElement, shortcutElement] = row.children;
  row.title = properties.title;
  row.onclick = properties.onClick;
  row.ariaCurrent = properties.isCurrent;
  row.style.top = properties.top ?? "";
  markerElement.className = properties.markerClass ?? "swatch";
  markerElement.style.background = properties.markerColor ?? "";
  setTextIfChanged(primaryElement.firstChild, properties.primaryText);
  setTextIfChanged(secondaryElement, properties.secondaryText);
  setTextIfChanged(shortcutElement, properties.shortcut ?? "");
  shortcutElement.hidden = !properties.shortcut;
}

function setTextIfChanged(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
