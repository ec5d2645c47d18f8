// Finds functions by name, and the frames that are theirs.

/**
 * Text matches anywhere in a name, in any letter case. Between slashes it is a regular expression.
 * @param {string[]} names
 * @param {string} text
 * @returns {Uint8Array} 1 for each name that matches
 * @throws {SyntaxError} for a bad regular expression
 */
export function matchNames(names, text) {
  const source = /^\/(.+)\/$/s.exec(text)?.[1] ?? text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = new RegExp(source, "i");
  const matched = new Uint8Array(names.length);
  for (let i = 0; i < names.length; i++) matched[i] = Number(pattern.test(names[i]));
  return matched;
}

export class Matches {
  /**
   * @param {import("./tree.js").Tree} tree
   * @param {Uint8Array} names as from matchNames
   */
  constructor(tree, names) {
    this.names = names;
    /** How many of the nodes before each one match, so that any subtree is tested in one step. */
    this.before = new Int32Array(tree.size + 1);
    /** @type {number[]} The matches that have none above them. Their shares add up without counting a sample twice. */
    this.outermost = [];
    this.share = this.baseShare = 0;
    for (let node = 1, coveredUntil = 0; node < tree.size; node++) {
      const matched = names[tree.nameIndex[node]];
      this.before[node + 1] = this.before[node] + matched;
      if (!matched || node < coveredUntil) continue;
      coveredUntil = tree.end[node];
      this.outermost.push(node);
      this.share += tree.total[node];
      this.baseShare += tree.baseTotal[node];
    }
    this.share /= tree.whole;
    this.baseShare /= tree.baseWhole;
  }

  /**
   * @param {number} first
   * @param {number} end
   */
  anyIn(first, end) {
    return this.before[end] > this.before[first];
  }
}
