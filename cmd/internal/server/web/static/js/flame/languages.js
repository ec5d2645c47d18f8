// The languages whose frames a runtime keeps. Those that the agent reads have colours of their own.

/** @typedef {{title: string, colour: "python" | "java" | "javascript" | "runtime"}} Language */

/** @type {Map<string, Language>} by the letters of frame_kinds */
export const languages = new Map([
  ["p", { title: "Python", colour: "python" }],
  ["j", { title: "Java", colour: "java" }],
  ["s", { title: "JavaScript", colour: "javascript" }],
  ["r", { title: "Ruby", colour: "runtime" }],
  ["h", { title: "PHP", colour: "runtime" }],
  ["l", { title: "Perl", colour: "runtime" }],
  ["n", { title: ".NET", colour: "runtime" }],
  ["e", { title: "Erlang", colour: "runtime" }],
  ["a", { title: "Lua", colour: "runtime" }],
]);

/**
 * An inlined frame has the language of the frame that it is inlined into. Native code has none.
 * @param {import("./tree.js").Tree} tree
 * @param {number} node
 */
export function languageOf(tree, node) {
  let physical = node;
  while (tree.kind[physical] === "i") physical = tree.parent[physical];
  return languages.get(tree.kind[physical]);
}
