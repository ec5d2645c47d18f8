// Panels that drop from a button: free-form ones, and lists to pick from.

import { arrowThrough, clamp, fill, h } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { failure } from "../loader.js";

/** @import { Attributes, Child } from "../dom.js" */
/** @typedef {{label: string, hint?: string, chosen?: boolean, pick: () => void}} Option */

const margin = 8;
const mostOptions = 200;

/**
 * @param {Attributes} attributes
 * @param {Child[]} label
 * @param {(close: () => void) => Child[]} content is built at each opening
 */
export function dropdown(attributes, label, content) {
  const button = h("button", { ...attributes, "aria-haspopup": "dialog", "aria-expanded": "false" }, label);
  let wasOpen = false;
  // A press outside the panel closes it before the click arrives.
  button.addEventListener("pointerdown", () => (wasOpen = button.ariaExpanded === "true"));
  button.addEventListener("click", () => {
    if (!wasOpen) open(button, content);
    wasOpen = false;
  });
  return button;
}

/**
 * @param {HTMLElement} button
 * @param {(close: () => void) => Child[]} content
 */
function open(button, content) {
  const panel = h("div", { class: "popover", popover: "auto", role: "dialog", "aria-label": button.ariaLabel ?? button.textContent });
  const close = () => panel.hidePopover();
  panel.append(h("div", {}, content(close)));
  panel.addEventListener("keydown", (event) => arrowThrough(event, "input, button, a"));
  panel.addEventListener("focusout", ({ relatedTarget }) => {
    if (relatedTarget instanceof Node && relatedTarget !== button && !panel.contains(relatedTarget)) queueMicrotask(close);
  });
  panel.addEventListener("toggle", (event) => {
    button.ariaExpanded = String(event.newState === "open");
    if (event.newState === "closed") panel.remove();
  });
  document.body.append(panel);
  button.focus(); // The browser returns the focus here.
  panel.showPopover();
  const anchor = button.getBoundingClientRect();
  const below = innerHeight - anchor.bottom;
  const upwards = below < 220 && anchor.top > below;
  const left = anchor.left > innerWidth / 2 ? anchor.right - panel.offsetWidth : anchor.left;
  panel.style.left = `${clamp(left, margin, document.documentElement.clientWidth - panel.offsetWidth - margin)}px`;
  panel.style[upwards ? "bottom" : "top"] = `${upwards ? innerHeight - anchor.top + 4 : anchor.bottom + 4}px`;
  panel.style.maxHeight = `${Math.min(480, (upwards ? anchor.top : below) - 2 * margin)}px`;
  /** @type {HTMLElement | null} */ (panel.querySelector("input, button, a"))?.focus({ preventScroll: true });
  panel.addEventListener("beforetoggle", () => panel.contains(document.activeElement) && button.focus({ preventScroll: true }));
}

/**
 * @param {Option} option
 * @param {() => void} close
 */
export function optionButton({ label, hint, chosen, pick }, close) {
  const onclick = () => {
    close();
    pick();
  };
  return h("button", { class: "option", title: label, "aria-current": chosen && "true", onclick }, h("span", {}, label), hint && h("small", {}, hint));
}

/**
 * A button that opens a list which typing narrows. Enter picks the first that is left.
 * @param {Attributes} attributes
 * @param {Child[]} label
 * @param {() => Option[] | Promise<Option[]>} options
 */
export function picker(attributes, label, options) {
  return dropdown(attributes, label, (close) => {
    const list = h("div", { class: "options", "aria-busy": "true" }, h("p", { class: "aside" }, "Loading…"));
    const input = h("input", { type: "text", placeholder: "Type to narrow", "aria-label": "Narrow the list", spellcheck: "false" });
    const loaded = Promise.resolve(options());
    const show = () => loaded.then((all) => fill(list, narrowed(all, input.value, close)), (error) => fill(list, failure(error)));
    show().then(() => (list.ariaBusy = null));
    input.addEventListener("input", show);
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      show().then(() => list.querySelector("button")?.click());
    });
    return [h("label", { class: "narrow" }, icon("search"), input), list];
  });
}

/**
 * @param {Option[]} all
 * @param {string} typed
 * @param {() => void} close
 */
function narrowed(all, typed, close) {
  const words = typed.toLowerCase().split(/[\s=]+/);
  const left = all.filter(({ label, hint }) => words.every((word) => `${label} ${hint ?? ""}`.toLowerCase().includes(word)));
  return [
    ...left.slice(0, mostOptions).map((option) => optionButton(option, close)),
    left.length === 0 && h("p", { class: "aside" }, "Nothing to pick."),
    left.length > mostOptions && h("p", { class: "aside" }, `${count(left.length - mostOptions)} more. Type to find them.`),
  ];
}

/**
 * The face of a picker: what it sets, and its value.
 * @param {string} name
 * @param {string} value
 */
export const face = (name, value) => [h("span", { class: "muted" }, name), h("span", { class: "value" }, value), icon("down")];

/**
 * A form of text fields that Enter applies.
 * @param {{label: string, value: string, example: string}[]} fields
 * @param {string} advice
 * @param {(values: string[]) => void} apply
 */
export function textForm(fields, advice, apply) {
  const inputs = fields.map(({ value, example }) => h("input", { type: "text", value, placeholder: example, spellcheck: "false", autocapitalize: "off" }));
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    apply(inputs.map((input) => input.value.trim()));
  };
  return h("form", { onsubmit },
    fields.map(({ label }, i) => h("label", {}, label, inputs[i])),
    h("footer", {}, h("small", {}, advice), h("button", { class: "primary" }, "Apply")));
}
