// The colours of frames. Growth is red and shrinkage blue, which colour-blind readers can tell apart.

import { languageOf } from "./languages.js";

/** @typedef {ReturnType<typeof makePalette>} Palette */

/**
 * @param {number} steps
 * @param {(position: number, step: number) => string} colour position runs from 0 to 1
 */
const ramp = (steps, colour) => Array.from({ length: steps }, (_, step) => colour(step / (steps - 1), step));

/** @param {boolean} dark */
function makePalette(dark) {
  /** @type {(hue: number, spread: number, saturation: number) => string[]} */
  const family = (hue, spread, saturation) =>
    ramp(12, (at, step) => `hsl(${hue + at * spread} ${dark ? saturation * 0.74 : saturation}% ${(dark ? 61 - at * 3 : 73) + (step % 3) * 2.5}%)`);
  /** @type {(hue: number) => string[]} */
  const change = (hue) => ramp(12, (at) => (dark ? `hsl(${hue} ${14 + at * 52}% ${25 + at * 18}%)` : `hsl(${hue} ${45 + at * 42}% ${91 - at * 24}%)`));
  const nameless = family(220, 0, 9);
  return {
    text: dark ? "#f6f3ef" : "#1f1a16",
    /** On the colours of the kinds, which are light in both themes. */
    ink: "#1f1a16",
    faintText: dark ? "#9aa1ad" : "#666d79",
    plain: dark ? "#343944" : "#e1e4e9",
    faded: dark ? "#262a33" : "#eff1f4",
    match: dark ? "#8a4fd8" : "#cfa8ff",
    outline: dark ? "#ffffff" : "#14161a",
    /** @type {Record<string, string[] | undefined>} by the letters of frame_kinds */
    kinds: { u: family(18, 24, 92), i: family(150, 30, 48), k: family(205, 22, 75), "?": nameless, "!": nameless },
    languages: { python: family(88, 22, 52), java: family(335, 20, 78), javascript: family(51, 7, 82), runtime: family(290, 20, 42) },
    more: change(4),
    less: change(212),
  };
}

export const palettes = { light: makePalette(false), dark: makePalette(true) };

/**
 * @param {import("./tree.js").Tree} tree
 * @param {number} node
 * @param {Palette} palette
 */
export function colourOf(tree, node, palette) {
  if (node === 0) return palette.plain;
  if (!tree.comparing) {
    const language = languageOf(tree, node);
    const shades = (language ? palette.languages[language.colour] : palette.kinds[tree.kind[node]]) ?? [palette.plain];
    return shades[tree.nameHash[tree.nameIndex[node]] % shades.length];
  }
  const [share, baseShare] = [tree.share(node), tree.baseShare(node)];
  const change = (share - baseShare) / Math.max(share, baseShare);
  if (!(Math.abs(change) >= 0.03)) return palette.plain;
  const shades = change > 0 ? palette.more : palette.less;
  return shades[Math.min(shades.length - 1, Math.floor(Math.abs(change) * shades.length))];
}
