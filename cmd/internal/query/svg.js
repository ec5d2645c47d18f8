// @ts-check
// Zoom and search for a flame graph that is opened as a document. As an image it stays still.
"use strict";

const margin = 10, fullWidth = 1180, characterWidth = 7.3, slack = 0.002;

/** @typedef {{group: SVGGElement, rect: Element, text: Element, name: string, x: number, y: number, width: number}} Box */

/** @type {Box[]} */
const boxes = [.../** @type {NodeListOf<SVGGElement>} */ (document.querySelectorAll("#frames g"))].map((group) => {
  const [title, rect, text] = group.children;
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
  return { group, rect, text, name: (title.textContent ?? "").split("\n")[0], x, y, width };
});

/** @param {{x: number, y: number, width: number}} target */
function zoom(target) {
  const scale = fullWidth / target.width;
  for (const box of boxes) {
    const left = Math.max(box.x, target.x), right = Math.min(box.x + box.width, target.x + target.width);
    box.group.style.display = right - left > slack ? "" : "none";
    box.group.style.opacity = box.y < target.y ? "0.55" : "";
    if (right - left <= slack) continue;
    const x = margin + (left - target.x) * scale, width = (right - left) * scale;
    const room = Math.floor((width - 6) / characterWidth), characters = [...box.name];
    box.rect.setAttribute("x", String(x));
    box.rect.setAttribute("width", String(width));
    box.text.setAttribute("x", String(x + 3));
    box.text.textContent = room < 3 ? "" : characters.length > room ? characters.slice(0, room - 1).join("") + "…" : box.name;
  }
}

const button = /** @type {Element} */ (document.getElementById("search"));

/** @param {string} wanted */
function search(wanted) {
  let covered = 0, end = 0;
  for (const box of boxes) {
    const found = wanted !== "" && box.name.toLowerCase().includes(wanted.toLowerCase());
    box.group.classList.toggle("found", found);
    // Boxes are in preorder, so one that starts before the end lies below another match.
    if (found && box.x >= end - slack) {
      covered += box.width;
      end = box.x + box.width;
    }
  }
  button.textContent = wanted === "" ? "Search (/), reset (Esc)" : `${((100 * covered) / fullWidth).toFixed(1)}% found, reset (Esc)`;
}

const ask = () => search(prompt("Find functions whose name holds") ?? "");
const reset = () => zoom({ x: margin, y: 0, width: fullWidth });

for (const box of boxes) box.group.addEventListener("click", () => zoom(box));
button.addEventListener("click", ask);
document.querySelector("svg > rect")?.addEventListener("click", reset);
document.addEventListener("keydown", (event) => {
  if (event.key === "/") {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    reset();
    search("");
  }
});
search("");
