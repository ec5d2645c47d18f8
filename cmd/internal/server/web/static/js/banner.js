// Messages about the whole page: those that stay while their cause lasts, and those that pass.

import { h } from "./dom.js";

const [banner, toastElement] = ["banner", "toast"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

/**
 * @param {"outage" | "overdue" | "unpinned"} cause
 * @param {string | false} text is false once the cause has gone
 */
export function announce(cause, text) {
  const shown = banner.querySelector(`.${cause}`);
  if (shown?.textContent === text) return;
  shown?.remove();
  if (text) banner.append(h("p", { class: cause }, text));
}

let hiding = 0;

/** @param {string} text */
export function toast(text) {
  const millisecondsPerLetter = 60;
  toastElement.textContent = text;
  clearTimeout(hiding);
  hiding = setTimeout(() => toastElement.replaceChildren(), Math.max(2000, text.length * millisecondsPerLetter));
}
