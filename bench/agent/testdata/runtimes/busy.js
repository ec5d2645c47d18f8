// Runs Node's own JavaScript without end: deep and varied stacks, as a service has.
const assert = require("node:assert");
const querystring = require("node:querystring");
const util = require("node:util");

/**
 * @param {number} depth
 * @returns {object}
 */
function tree(depth) {
  const query = querystring.parse(querystring.stringify({ depth, text: "a b/c" }));
  return depth ? { query, children: [tree(depth - 1), tree(depth - 1)], seen: new Set([depth]) } : { query };
}

function turn() {
  assert.deepStrictEqual(tree(7), tree(7));
  util.inspect(tree(7), { depth: null });
  setImmediate(turn);
}
turn();
