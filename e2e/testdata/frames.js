// node frames.js [MILLISECONDS]: spins for a while in each kind of function. The test finds lines by the comments at their ends.
'use strict';
const { Worker, isMainThread } = require('node:worker_threads');
const vm = require('node:vm');

const MILLISECONDS = Number(process.argv[2] ?? 150);

// By this clock, each case gets its samples on a busy machine too.
function cpuTime() {
  return process.cpuUsage().user / 1000;
}

/** @param {(n: number) => unknown} work */
function repeat(work) {
  const until = cpuTime() + MILLISECONDS;
  while (cpuTime() < until) work(20000); // repeat
}

/** @param {number} x */
function small(x) {
  return (((x * 31) % 65521) * 17) % 65519; // small
}

/** @param {number} n */
function loop(n) {
  let x = 1;
  for (let i = 0; i < n; i++) x = small(x + i); // loop
  return x;
}

/**
 * @param {number} depth
 * @param {number} n
 * @returns {number}
 */
function recurse(depth, n) {
  return depth === 0 ? loop(n) : recurse(depth - 1, n) + 1;
}

class Shape {
  /** @param {number} n */
  constructor(n) {
    this.area = loop(n);
  }

  /** @param {number} n */
  static größe計算(n) {
    return new Shape(n);
  }
}

const table = {};
table.inferred = function (/** @type {number} */ n) {
  return loop(n);
};

// It is entered once, so only on-stack replacement makes it fast.
function once() {
  const until = cpuTime() + MILLISECONDS;
  let x = 1;
  while (cpuTime() < until) {
    for (let i = 0; i < 20000; i++) x = (x * 31 + i) % 65521; // once
  }
  return x;
}

// Its closures are young, so the collector keeps moving them.
function churn(/** @type {number} */ n) {
  const kept = [];
  for (let i = 0; i < n; i += 100) {
    kept.push([i].map(function young() { return new Array(100).fill(loop(50)); }));
  }
  return kept;
}

function inWorker() {
  repeat(loop);
}

async function main() {
  repeat(function recursing(n) { return recurse(3, n); });
  repeat(Shape.größe計算);
  repeat(table.inferred);
  repeat((n) => loop(n) + 1); // anonymous
  repeat(churn);
  once();
  const text = 'function evaluated(n) { let SECRET = 1; while (n--) SECRET = (SECRET * 31 + n) % 65521; return SECRET; }';
  repeat(vm.runInThisContext(`\r\n\r\u2028(${text})`, { filename: ['/a/long/name/in', 'several/parts.js'].join('/') + process.argv.length }));
  repeat((0, eval)(`(${text})`));
  repeat((await import(`data:text/javascript,export ${encodeURIComponent(text)}`)).evaluated);
  new Worker(__filename, { argv: process.argv.slice(2) });
}

if (isMainThread) main();
else inWorker();
