// DOM helpers.

/** Values of `MouseEvent.button`. */
export const MouseButton = Object.freeze({ LEFT: 0, RIGHT: 2 });

export function getElement(id) {
  return document.getElementById(id);
}

/** Assign `properties` to the element with the given id. */
export function updateElement(id, properties) {
  Object.assign(getElement(id), properties);
}

/** Create an element. String children become text nodes, and are never parsed as HTML. */
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Return whether Ctrl, or Cmd on macOS, is pressed. */
export function hasControlModifier(event) {
  return event.ctrlKey || event.metaKey;
}
