// Binds commands to keys and buttons, and fills the keyboard shortcuts dialog.

import { createElement, getElement, hasControlModifier } from "./dom.js";

const KEY_LABELS = { " ": "Space", Delete: "Del", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };
const DIGIT_OR_SYMBOL_PATTERN = /^[!-@[-`{-~]$/;
const AUTO_REPEAT_SHORTCUTS = new Set([
  ...["[", "]", "+", "=", "-", "↑", "↓"],
  ...["Shift+←", "Shift+→", "Shift+↑", "Shift+↓", "Ctrl+Z"],
]);
const DOUBLE_PRESS_MS = 400;

/** Bind the result of `buildCommandGroups`, and return a function that updates the state of the buttons. */
export function bindCommands(editor, commandGroups, mouseActions) {
  const commandsByName = Object.assign({}, ...Object.values(commandGroups));
  const executeCommand = createCommandExecutor();
  bindKeys(editor, Object.values(commandsByName), executeCommand);
  renderShortcutGroups({ Mouse: mouseActions, ...commandGroups });
  return bindButtons(commandsByName, executeCommand);
}

/** Return a function that executes a command for a key or click event, and implements `ignoresDoublePress`. */
function createCommandExecutor() {
  let previousPress = null;
  getElement("viewport").addEventListener("pointerdown", () => (previousPress = null));
  return function executeCommand(command, event, keyIndex = 0) {
    const isRepeated = previousPress?.command === command && event.timeStamp - previousPress.time < DOUBLE_PRESS_MS;
    // `detail` is the click count, which follows the user's double click interval.
    if (command.ignoresDoublePress && (isRepeated || event.detail > 1)) return;
    previousPress = { command, time: event.timeStamp };
    command.execute(keyIndex);
  };
}

function bindKeys(editor, commands, executeCommand) {
  addEventListener("keydown", (event) => {
    if (editor.isClosed || document.querySelector("dialog[open]") || event.target.matches("#new-class-input")) return;
    const shortcut = formatShortcut(event);
    // These keys activate a button that was focused with Tab.
    if (event.target.matches("button") && ["Space", "Enter"].includes(shortcut)) return;
    const command = commands.find(({ keys }) => keys.includes(shortcut));
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || AUTO_REPEAT_SHORTCUTS.has(shortcut)) {
      executeCommand(command, event, command.keys.indexOf(shortcut));
    }
  });
}

/** Return a keyboard event's shortcut in the notation of `Command.keys`, such as "Ctrl+Shift+Z". */
function formatShortcut(event) {
  const key = KEY_LABELS[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const hasControl = hasControlModifier(event);
  // Some layouts require Shift or AltGr (reported as Ctrl+Alt) to type a digit or symbol.
  if (DIGIT_OR_SYMBOL_PATTERN.test(key) && (event.altKey || !hasControl)) return key;
  return [hasControl && "Ctrl", event.altKey && "Alt", event.shiftKey && "Shift", key].filter(Boolean).join("+");
}

function bindButtons(commandsByName, executeCommand) {
  // A clicked button must not receive focus, or Space would activate it again.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button")) return;
    event.preventDefault();
    document.activeElement.blur();
  });

  const buttons = document.querySelectorAll("[data-command]");
  for (const button of buttons) {
    const command = commandsByName[button.dataset.command];
    const { keys, description } = command;
    button.title = `${description} (${keys[0]})`;
    button.onclick = (event) => executeCommand(command, event);
    button.append(createElement("kbd", { ariaHidden: true }, keys[0]));
  }

  return function updateButtons() {
    for (const button of buttons) {
      const { isEnabled, isPressed } = commandsByName[button.dataset.command];
      if (isEnabled) button.disabled = !isEnabled();
      if (isPressed) button.ariaPressed = isPressed();
    }
  };
}

function renderShortcutGroups(groupsByTitle) {
  for (const [title, group] of Object.entries(groupsByTitle)) {
    const rows = Object.values(group).map(({ keys, keyLabels = keys, description }) => {
      const keyElements = keyLabels.map((keyLabel) => createElement("kbd", {}, keyLabel));
      return createElement("p", {}, createElement("span", {}, ...keyElements), description);
    });
    getElement("shortcut-groups").append(createElement("section", {}, createElement("h3", {}, title), ...rows));
  }
}
