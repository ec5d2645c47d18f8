// The keys that work anywhere, and the list of all keys.

import { h } from "./dom.js";
import { iconButton } from "./icons.js";
import { refresh } from "./loader.js";
import { go } from "./state.js";

/** @type {Record<string, [keys: string[], meaning: string][]>} */
const help = {
  Anywhere: [[["1", "2", "3", "4", "5"], "Switch the view"], [["/"], "Search functions"], [["g"], "Go to the flame graph"], [["i"], "Go to the panel"], [["r"], "Refresh"], [["?"], "Show this list"]],
  "Flame graph": [[["←", "→", "↑", "↓"], "Move among the frames"], [["Enter"], "Zoom in and inspect"], [["Space"], "Inspect only"], [["Backspace"], "Zoom out one level"], [["Esc"], "Zoom out fully"]],
  Table: [[["↑", "↓"], "Move among the functions"], [["Enter"], "Inspect"]],
  Search: [[["Enter"], "Zoom to the next match"], [["Shift", "Enter"], "Zoom to the previous match"]],
  Timeline: [[["←", "→"], "Move"], [["Shift", "←", "→"], "Extend"], [["Enter"], "Select"], [["Esc"], "Clear"]],
};

export function showHelp() {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": "Keys", closedby: "any", onclose: () => dialog.remove() },
    h("header", {}, h("h2", {}, "Keys"), iconButton("close", "Close", () => dialog.close())),
    Object.entries(help).flatMap(([where, keys]) => [
      h("h3", {}, where),
      h("dl", {}, keys.flatMap(([names, meaning]) => [h("dt", {}, meaning), h("dd", {}, names.map((name) => h("kbd", {}, name)))])),
    ]));
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} selector */
const focus = (selector) => /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();

/** @param {string[]} views in the order of their tabs */
export function listenForShortcuts(views) {
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = { "/": () => focus("#search"), g: () => focus("#flame"), i: () => focus("#inspector"), r: refresh, "?": showHelp };
  views.forEach((view, index) => (actions[index + 1] = () => go({ view })));
  addEventListener("keydown", (event) => {
    const action = actions[event.key];
    const typing = event.target instanceof Element && event.target.closest("input, dialog, [popover]");
    if (!action || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
