import { toast } from "./banner.js";
import { h } from "./dom.js";
import { iconButton } from "./icons.js";

/**
 * @param {string} text
 * @param {string} what names it in the confirmation
 */
export async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    prompt("Copy this:", text); // A page served over plain HTTP has no clipboard.
    return;
  }
  toast(`${what} copied`);
}

/**
 * Shell commands, with a button that copies them.
 * @param {string[]} lines
 */
export function commandBlock(...lines) {
  const text = lines.join("\n");
  return h("div", { class: "command" }, h("pre", {}, text), iconButton("copy", "Copy the command", () => copy(text, "Command")));
}
