// Reads and writes selectors, so that the pickers can edit one condition. The server alone judges them.

/** @typedef {{name: string, operator: string, value: string}} Matcher */

const quoted = String.raw`"(?:[^"\\]|\\.)*"`;
const bareName = "[^\\s,{}\"'`“”‘’„=!~]+";
const bareValue = "[^\\s,{}\"'`“”‘’„=][^\\s,{}\"'`“”‘’„]*";
const condition = new RegExp(String.raw`\s*(${quoted}|${bareName})\s*(=~|!~|!=|=(?!~))\s*(${quoted}|'[^'\\]*'|${bareValue})\s*(?:,|$)`, "gy");

/**
 * @param {string} selector
 * @returns {Matcher[] | undefined} undefined for text that only the server can read, or refuse
 */
export function parse(selector) {
  const body = selector.trim().replace(/^\{(.*)\}$/s, "$1").trim();
  const found = [...body.matchAll(condition)];
  if (found.reduce((length, [text]) => length + text.length, 0) < body.length) return undefined;
  try {
    return found.map(([, name, operator, value]) => ({ name: unquote(name), operator, value: unquote(value) }));
  } catch {
    return undefined; // An escape that Go has and JSON lacks.
  }
}

/**
 * @param {string} word
 * @returns {string}
 */
const unquote = (word) => (word[0] === '"' ? JSON.parse(word) : word[0] === "'" ? word.slice(1, -1) : word);

/** @param {Matcher} matcher */
function printOne({ name, operator, value }) {
  return (new RegExp(`^${bareName}$`).test(name) ? name : JSON.stringify(name)) + operator + JSON.stringify(value);
}

/** @param {Matcher[]} matchers */
export const print = (matchers) => (matchers.length ? `{${matchers.map(printOne).join(", ")}}` : "");

/**
 * Sets a label to one value, in place of the other conditions on it.
 * @param {string} selector
 * @param {string} name
 * @param {string} value
 */
export function withLabel(selector, name, value) {
  const matchers = parse(selector);
  const matcher = { name, operator: "=", value };
  if (!matchers) return `{${printOne(matcher)}, ${selector.trim().replace(/^\{(.*)\}$/s, "$1")}}`;
  const at = matchers.findIndex((other) => other.name === name);
  const others = matchers.filter((other) => other.name !== name);
  return print(others.toSpliced(at < 0 ? others.length : at, 0, matcher));
}

/**
 * @param {string} selector
 * @param {string} name
 */
export function withoutLabel(selector, name) {
  const matchers = parse(selector);
  return matchers ? print(matchers.filter((matcher) => matcher.name !== name)) : selector;
}

/**
 * A selector that matches all that either of two does: the conditions that they share.
 * @param {string} one
 * @param {string} other
 */
export function common(one, other) {
  if (one === other) return one;
  const others = new Set(parse(other)?.map(printOne));
  return print((parse(one) ?? []).filter((matcher) => others.has(printOne(matcher))));
}
