// Fits function names into frames.

/** A dot before a number or a compiler's suffix ends no qualifier. */
const qualifierEnd = /::|\.(?!\d|(?:cold|part|isra|constprop|lto_priv|llvm)\b)/g;

/** Fits text to a width in one font, from remembered character widths: measuring whole strings is too slow for every frame. */
export class Fitter {
  /** @type {Map<string, number>} */
  #widths = new Map();
  #context;

  /** @param {CanvasRenderingContext2D} context must be set to the font whenever this is used */
  constructor(context) {
    this.#context = context;
  }

  /**
   * @param {string} name
   * @param {number} room in pixels
   */
  fit(name, room) {
    if (this.#fitting(name, room) === name.length) return name;
    const short = shorten(name);
    if (this.#fitting(short, room) === short.length) return short;
    // The end tells the methods of one class apart, so the outer qualifiers go first.
    let rest = short;
    for (const { index, 0: separator } of short.startsWith("[") ? [] : short.matchAll(qualifierEnd)) {
      rest = short.slice(index + separator.length);
      if (this.#fitting(`…${rest}`, room) > rest.length) return `…${rest}`;
    }
    const length = this.#fitting(rest, room - this.#widthOf("…"));
    return length < 2 ? "" : `${rest.slice(0, length)}…`;
  }

  /**
   * @param {string} text
   * @param {number} room
   */
  #fitting(text, room) {
    let length = 0;
    for (const character of text) {
      if ((room -= this.#widthOf(character)) < 0) break;
      length += character.length;
    }
    return length;
  }

  /** @param {string} character */
  #widthOf(character) {
    let width = this.#widths.get(character);
    if (width === undefined) this.#widths.set(character, (width = this.#context.measureText(character).width));
    return width;
  }
}

/**
 * Drops what tells least: template arguments, and the path before a Go or Java package.
 * @param {string} name
 */
function shorten(name) {
  let [short, depth, kept] = ["", 0, 1];
  // A name that begins with a bracket, as Rust's <T as Trait>::f, keeps what is in it.
  for (let i = name.indexOf("<", 1); i > 0 && i < name.length; i++) {
    if (name[i] === "<" && depth++ === 0) short += name.slice(kept, i + 1);
    else if (name[i] === ">" && depth > 0 && --depth === 0) kept = i;
  }
  return (depth ? name : name.slice(0, 1) + short + name.slice(kept)).replace(/^[\w.~/-]+\/(?=[\w-]+\.)/, "");
}
