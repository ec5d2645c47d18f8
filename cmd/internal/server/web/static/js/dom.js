// Builds elements. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes */

/**
 * Makes an element. A function under "onclick" listens to "click"; a false or undefined attribute is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string>} attributes
 * @param {Element[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Replaces the children. The keyboard's focus passes to the new element with the same data-key,
 * or else stays on the parent, so that Tab goes on from there.
 * @param {HTMLElement} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const inside = focused instanceof HTMLElement && focused !== parent && parent.contains(focused);
  parent.replaceChildren(...present(children));
  if (!inside) return;
  const heir = focused.isConnected ? focused : parent.querySelector(`[data-key="${CSS.escape(focused.dataset.key ?? "")}"]`);
  if (!heir && !parent.hasAttribute("tabindex")) parent.tabIndex = -1;
  (heir instanceof HTMLElement ? heir : parent).focus({ preventScroll: true });
}

/**
 * Places an element along its parent's width.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {number} left from 0 to 1
 * @param {number} [width]
 */
export function place(element, left, width) {
  element.style.left = `${left * 100}%`;
  if (width !== undefined) element.style.width = `${width * 100}%`;
  return element;
}

/**
 * A horizontal bar.
 * @param {number} share from 0 to 1
 * @param {string} [tone] a class that colours it
 */
export function bar(share, tone = "") {
  return h("span", { class: `bar ${tone}`, "aria-hidden": "true" }, place(h("span"), 0, Math.min(1, share || 0)));
}

/**
 * Moves the focus among some elements on the up and down arrows.
 * @param {KeyboardEvent} event
 * @param {string} selector of the elements, inside the one that listens
 */
export function arrowThrough(event, selector) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const items = /** @type {HTMLElement[]} */ ([.../** @type {Element} */ (event.currentTarget).querySelectorAll(selector)]);
  items[items.findIndex((item) => item === event.target) + step]?.focus();
  event.preventDefault();
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
