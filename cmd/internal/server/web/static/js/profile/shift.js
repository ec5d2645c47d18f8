// Finds where a timeline steps to another level, apart from its daily cycle.

/** @typedef {{time: number, level: number}} Point */

const day = 86_400_000;
const leastForCycles = 16;

/**
 * The time of the step that explains the values best, by least squares.
 * @param {{start: number, step: number, values: number[]}} series
 * @returns {number | undefined}
 */
export function largestShift({ start, step, values }) {
  // An empty step only means that nothing was sent. Cycles multiply, so they add in logarithms.
  const points = withoutSpikes(values.flatMap((value, i) => (value > 0 ? [{ time: start + i * step, level: Math.log(value) }] : [])));
  const fits = cycles(points, step).map((columns) => fit(points, columns));
  return points[fits.reduce((best, other) => (other.cost < best.cost ? other : best)).split]?.time;
}

/**
 * A running median of three keeps a step in its place. It also drops the part-filled steps at the ends.
 * @param {Point[]} points
 */
function withoutSpikes(points) {
  if (points.length < 6) return points;
  return points.map(({ time }, i) => {
    const first = Math.min(Math.max(i - 1, 0), points.length - 3);
    return { time, level: points.slice(first, first + 3).map(({ level }) => level).sort((a, b) => a - b)[1] };
  });
}

/**
 * What the level may follow besides a step: nothing, a smooth day, or any shape that the days repeat.
 * @param {Point[]} points
 * @param {number} step
 * @returns {number[][][]} the columns of each model
 */
function cycles(points, step) {
  const flat = [points.map(() => 1)];
  if (points.length < leastForCycles || step >= day) return [flat];
  const span = points[points.length - 1].time - points[0].time;
  const waves = [1, 2].flatMap((turns) => [Math.sin, Math.cos].map((wave) => points.map(({ time }) => wave((2 * Math.PI * turns * (time % day)) / day))));
  const slots = [...new Set(points.map(({ time }) => time % day))].map((slot) => points.map(({ time }) => Number(time % day === slot)));
  return [flat, ...(span > day / 4 ? [[...flat, ...waves]] : []), ...(slots.length < points.length * 0.8 ? [slots] : [])];
}

/**
 * Adds the best step to a model. The cost is Schwarz's criterion, so that more columns must earn their place.
 * @param {Point[]} points
 * @param {number[][]} columns
 */
function fit(points, columns) {
  /** @type {number[][]} */
  const basis = [];
  for (const column of columns) {
    const rest = residual(column, basis);
    const length = Math.hypot(...rest);
    if (length > 1e-6) basis.push(rest.map((value) => value / length));
  }
  const unexplained = residual(points.map(({ level }) => level), basis);
  let [split, bestGain] = [-1, -1];
  for (let i = 1; i < points.length; i++) {
    const rise = residual(points.map((_, j) => Number(j >= i)), basis);
    const size = dot(rise, rise);
    const gain = size > 1e-6 ? dot(rise, unexplained) ** 2 / size : -1;
    if (gain > bestGain) [split, bestGain] = [i, gain];
  }
  const n = points.length;
  return { split, cost: n * Math.log(Math.max((dot(unexplained, unexplained) - bestGain) / n, 1e-9)) + basis.length * Math.log(n) };
}

/** @type {(a: number[], b: number[]) => number} */
const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

/**
 * @param {number[]} column
 * @param {number[][]} basis orthonormal
 */
function residual(column, basis) {
  const rest = [...column];
  for (const unit of basis) {
    const share = dot(rest, unit);
    unit.forEach((value, i) => (rest[i] -= share * value));
  }
  return rest;
}
