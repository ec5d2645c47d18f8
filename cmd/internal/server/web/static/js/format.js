// Numbers, times and names as people read them. All times are UTC, as in the store.

/** @typedef {[size: number, suffix: string][]} Scale */

/** @type {Scale} */
const durations = [[864e11, " d"], [36e11, " h"], [6e10, " min"], [1e9, " s"], [1e6, " ms"], [1e3, " µs"], [1, " ns"]];
/** @type {Scale} */
const sizes = [[2 ** 50, " PiB"], [2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]];
/** @type {Scale} */
const counts = [[1e15, " P"], [1e12, " T"], [1e9, " G"], [1e6, " M"], [1e3, " k"], [1, ""]];
const nanosecondsIn = new Map([["nanoseconds", 1], ["microseconds", 1e3], ["milliseconds", 1e6], ["seconds", 1e9]]);

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const count = new Intl.NumberFormat("en").format;

/**
 * @param {number} value
 * @param {string} unit
 */
export function amount(value, unit) {
  if (!value) return "0";
  const factor = nanosecondsIn.get(unit);
  const scale = factor ? durations : unit === "bytes" ? sizes : counts;
  const scaled = value * (factor ?? 1);
  const [size, suffix] = scale.find(([least]) => Math.abs(scaled) >= least) ?? scale[scale.length - 1];
  return threeDigits.format(scaled / size) + suffix;
}

/** @param {number} milliseconds */
export const duration = (milliseconds) => amount(milliseconds, "milliseconds");

/**
 * @param {number} n
 * @param {string} one
 * @param {string} [many]
 */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/**
 * @param {number} part
 * @param {number} [whole]
 */
export const ratio = (part, whole) => (whole ? part / whole : 0);

/**
 * Never rounds something to nothing, nor nearly all to all.
 * @param {number} share
 */
export function percent(share) {
  if (share === 0 || share === 1) return `${share * 100}%`;
  if (share > 0 && share < 0.0001) return "<0.01%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${(share * 100).toFixed(Math.abs(share) < 0.01 ? 2 : 1)}%`;
}

const leastChange = 0.00005;

/**
 * A difference of two shares, in percentage points.
 * @param {number} change
 */
export function points(change) {
  const size = Math.abs(change);
  return size < leastChange ? "0" : `${change > 0 ? "+" : "−"}${(size * 100).toFixed(size < 0.01 ? 2 : 1)} pp`;
}

/** @param {number} change of a share */
export const toneOf = (change) => (Math.abs(change) < leastChange ? "muted" : change > 0 ? "more" : "less");

/** @param {number} time */
export const isoTime = (time) => new Date(time).toISOString().replace(/\.\d+Z$/, "Z");

/** @param {number} time */
export const clockTime = (time) => isoTime(time).slice(11, 16);

export const dayName = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" }).format;

/** @param {number} time */
export const moment = (time) => `${dayName(time)} ${clockTime(time)}`;

/** @param {[number, number]} interval */
export function period([start, end]) {
  return `${moment(start)} – ${isoTime(start).slice(0, 10) === isoTime(end).slice(0, 10) ? clockTime(end) : moment(end)}`;
}

const relativeTime = new Intl.RelativeTimeFormat("en");
/** @type {[seconds: number, unit: Intl.RelativeTimeFormatUnit][]} */
const ages = [[86_400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];

/** @param {string} time */
export function ago(time) {
  const seconds = Math.max(1, (Date.now() - Date.parse(time)) / 1000);
  const [size, unit] = ages.find(([least]) => seconds >= least) ?? ages[ages.length - 1];
  return relativeTime.format(-Math.round(seconds / size), unit);
}

/**
 * What to call the sum of a profile's values. Those of a gauge are averages over time.
 * @param {{kind?: string}} profile
 */
export const totalTitle = ({ kind }) => (kind === "gauge" ? "Average" : "Total");

/** @param {string} path */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {{file: string, line: number}} place */
export const fileAndLine = ({ file, line }) => (line ? `${file}:${line}` : file);

/** @param {string} value of a label */
export const labelValue = (value) => value || "(not set)";

/** Orders release 1.9 before 1.10. */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Quotes a word for a POSIX shell.
 * @param {string} word
 */
export const shellWord = (word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {string} message of the server's, which begins in lower case and has no full stop */
export const sentence = (message) => `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
