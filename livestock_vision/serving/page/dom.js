// Element construction. Strings become text nodes, so a name is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Replace the children of `parent` only if they differ, so that a tap or a selection survives a refresh. */
export function updateChildren(parent, children) {
  const isSame = children.length === parent.children.length
    && children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!isSame) parent.replaceChildren(...children);
}
