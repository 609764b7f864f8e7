// Transient toasts, and a persistent error banner.

import { createElement, getElement, updateElement } from "./dom.js";

const TOAST_BASE_DURATION_MS = 2500;
const TOAST_MS_PER_CHARACTER = 50;

let toastTimeoutId = 0;

export function showToast(message) {
  updateElement("toast", { textContent: message, hidden: false });
  clearTimeout(toastTimeoutId);
  const durationMs = TOAST_BASE_DURATION_MS + TOAST_MS_PER_CHARACTER * message.length;
  toastTimeoutId = setTimeout(() => updateElement("toast", { hidden: true }), durationMs);
}

/**
 * Show the error banner, or hide it if `message` is empty.
 *
 * @param {string} message
 * @param {Record<string, () => void>} actions The click handler of each button, by its label.
 */
export function setErrorBanner(message, actions = {}) {
  const banner = getElement("error-banner");
  banner.hidden = !message;
  if (!message || banner.firstChild?.textContent === message) return;
  const buttons = Object.entries(actions).map(([label, onclick]) => createElement("button", { onclick }, label));
  banner.replaceChildren(createElement("span", {}, message), ...buttons);
}
