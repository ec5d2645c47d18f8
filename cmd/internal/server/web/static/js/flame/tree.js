// The call tree in columns, laid out once so that painting and hit tests touch only what is visible.

/** @import { Flame } from "../answers.js" */

/**
 * Node 0 is the root above all stacks, and the rest follow in preorder: a node's first child is
 * the next one, and its next sibling is at end[node]. Positions run from 0 to 1.
 */
export class Tree {
  /** @param {Flame} flame */
  constructor(flame) {
    const { nodes } = flame;
    const size = nodes.name.length + 1;
    this.flame = flame;
    this.size = size;
    this.comparing = Boolean(nodes.base_total);
    this.whole = flame.unfocused_total || 1;
    this.baseWhole = flame.base_unfocused_total || 1;
    this.kind = `u${nodes.kind}`;
    this.nameIndex = withRoot(new Int32Array(size), -1, nodes.name);
    this.total = withRoot(new Float64Array(size), flame.total, nodes.total);
    this.self = withRoot(new Float64Array(size), 0, nodes.self);
    this.baseTotal = withRoot(new Float64Array(size), flame.base_total ?? 0, nodes.base_total ?? []);
    this.baseSelf = withRoot(new Float64Array(size), 0, nodes.base_self ?? []);
    this.depth = new Int32Array(size);
    this.parent = new Int32Array(size);
    this.end = new Int32Array(size);
    this.left = new Float64Array(size);
    this.width = new Float64Array(size);
    this.nameHash = Uint32Array.from(flame.names, hashText);
    this.pathHash = new Uint32Array(size);
    this.#layOut();
  }

  /** In a comparison a node is as wide as its mean share, so that what vanished stays visible. */
  #layOut() {
    const { size, depth, parent, end, left, width, pathHash } = this;
    const inFocus = this.share(0) + this.baseShare(0) || 1;
    const open = [0];
    const filled = [0];
    width[0] = 1;
    for (let node = 1; node < size; node++) {
      const level = (depth[node] = this.flame.nodes.depth[node - 1] + 1);
      parent[node] = open[level - 1];
      open[level] = node;
      width[node] = Math.max(0, (this.share(node) + this.baseShare(node)) / inFocus);
      left[node] = filled[level] = filled[level - 1];
      filled[level - 1] += width[node];
      pathHash[node] = mix(mix(pathHash[parent[node]], this.nameHash[this.nameIndex[node]]), this.kind.charCodeAt(node));
    }
    for (let node = size - 1; node >= 0; node--) {
      end[node] ||= node + 1;
      end[parent[node]] ||= end[node];
    }
  }

  /** @param {number} node */
  name(node) {
    return node ? this.flame.names[this.nameIndex[node]] : "all";
  }

  /** @param {number} node */
  share(node) {
    return this.total[node] / this.whole;
  }

  /** @param {number} node */
  baseShare(node) {
    return this.baseTotal[node] / this.baseWhole;
  }

  /**
   * A short name for a node's path, which means the same in another range and keeps URLs short however deep the stack.
   * @param {number} node
   */
  key(node) {
    return node ? `${this.depth[node]}.${this.pathHash[node].toString(36)}` : "";
  }

  /**
   * @param {string} key
   * @returns {number} the root if no node has it
   */
  find(key) {
    const [level, hash] = key.split(".");
    const [depth, pathHash] = [Number(level), parseInt(hash, 36)];
    let node = this.pathHash.indexOf(pathHash);
    while (node > 0 && this.depth[node] !== depth) node = this.pathHash.indexOf(pathHash, node + 1);
    return node > 0 && this.width[node] > 0 ? node : 0;
  }

  /**
   * @param {number} position
   * @param {number} depth
   * @returns {number} -1 where there is no node
   */
  at(position, depth) {
    let node = 0;
    while (this.depth[node] < depth) {
      let child = node + 1;
      while (child < this.end[node] && this.left[child] + this.width[child] <= position) child = this.end[child];
      if (child >= this.end[node]) return -1;
      node = child;
    }
    return node;
  }

  /**
   * @param {number} node
   * @returns {number} the node itself if it is a leaf
   */
  widestChild(node) {
    let widest = node;
    for (let child = node + 1; child < this.end[node]; child = this.end[child]) {
      if (widest === node || this.width[child] > this.width[widest]) widest = child;
    }
    return widest;
  }

  /**
   * The last node of the chain from top in which each callee has nearly all of top's width.
   * @param {number} top
   */
  trunkEnd(top) {
    let node = top;
    for (let child; (child = this.widestChild(node)) !== node && this.width[child] > 0.95 * this.width[top]; ) node = child;
    return node;
  }

  /**
   * The nearest node on the same row, below top and at least so wide; or else the node itself.
   * @param {number} node
   * @param {1 | -1} direction
   * @param {number} top
   * @param {number} least
   */
  beside(node, direction, top, least) {
    for (let other = node + direction; other > top && other < this.end[top]; other += direction) {
      if (this.depth[other] === this.depth[node] && this.width[other] >= least) return other;
    }
    return node;
  }

  /**
   * How many rows it takes to show the nodes below top that are at least so wide.
   * @param {number} top
   * @param {number} least
   */
  rows(top, least) {
    let deepest = 0;
    for (let node = top; node < this.end[top]; node = this.width[node] < least ? this.end[node] : node + 1) deepest = Math.max(deepest, this.depth[node]);
    return deepest + 1;
  }
}

/**
 * @template {Int32Array | Float64Array} Column
 * @param {Column} column
 * @param {number} root
 * @param {number[]} rest
 */
function withRoot(column, root, rest) {
  column[0] = root;
  column.set(rest, 1);
  return column;
}

/**
 * @param {number} hash
 * @param {number} word
 */
function mix(hash, word) {
  const product = Math.imul(hash ^ word, 0x9e3779b1);
  return (product ^ (product >>> 15)) + 1;
}

/** @param {string} text */
function hashText(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = mix(hash, text.charCodeAt(i));
  return hash;
}
