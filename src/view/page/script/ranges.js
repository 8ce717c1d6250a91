// Lists of ranks and ranges of time, as the command line writes them.

import { profile } from "page/load.js";

/** @type {[RegExp, number][]} */
const UNITS = [
  [/^(us|µs)$/, 1e-6],
  [/^(ms|msec)$/, 1e-3],
  [/^(s|secs?|seconds?)$/, 1],
  [/^(m|mins?|minutes?)$/, 60],
  [/^(h|hrs?|hours?)$/, 3600],
  [/^(d|days?)$/, 86_400],
];

/**
 * Reads `0,4-7,12-`, or gives `null`. Empty text means all numbers.
 * @param {string} text
 * @returns {number[][] | null}
 */
export function parseNumbers(text) {
  const parts = text.split(",").filter((part) => part.trim());
  const ranges = parts.map((part) => {
    const [, first, dash, last] = /^\s*(\d+)\s*(?:(-)\s*(\d*)\s*)?$/.exec(part) ?? [];
    return [Number(first), Number(dash ? last || Infinity : first)];
  });
  if (ranges.length === 0) return [[0, Infinity]];
  return ranges.every(([first, last]) => first <= last) ? ranges : null;
}

/**
 * Whether the span has any of these numbers. A list that could not be read has all.
 * @param {number[][] | null} ranges
 * @param {number[]} span
 */
export function touches(ranges, [first, last]) {
  return !ranges || ranges.some(([low, high]) => low <= last && first <= high);
}

/**
 * Reads `90`, `1m30s` or `0:01:30`, or gives `NaN`.
 * @param {string} text
 */
function parseSeconds(text) {
  const spelt = text.replace(/^([^:]+):([^:]+):([^:]+)$/, "$1h$2m$3s");
  if (/^[\d.e+-]+$/.test(spelt)) return Number(spelt);
  let seconds = 0;
  const rest = spelt.replace(/([\d.]+(?:e[+-]?\d+)?)\s*(\p{L}+)\s*/gu, (_, number, unit) => {
    seconds += Number(number) * (UNITS.find(([name]) => name.test(unit))?.[1] ?? Number.NaN);
    return "";
  });
  return rest ? Number.NaN : seconds;
}

/**
 * Reads `2s..1m30s` as ticks, rounded as `--time` rounds, or gives `null`.
 * @param {string} text
 * @returns {[number, number] | null}
 */
export function parseTicks(text) {
  const ends = text.toLowerCase().split("..");
  if (ends.length !== 2 || ends[1].startsWith(".")) return null;
  const [start, end] = ends.map((own, at) => {
    const seconds = own.trim() ? parseSeconds(own.trim()) : [0, Infinity][at];
    return Math.min(Math.ceil(Math.round(seconds * 1e9) / profile.tickNanos), profile.ticks);
  });
  return start >= 0 && start < end ? [start, end] : null;
}

/**
 * The shortest text that `parseTicks` reads as these ticks.
 * @param {number[]} ticks
 */
export function ticksText(ticks) {
  const scale = 10 ** Math.max(0, Math.ceil(Math.log10(1e9 / profile.tickNanos)));
  return ticks
    .map((tick) => Math.floor((tick * profile.tickNanos * scale) / 1e9) / scale)
    .join("..");
}

/**
 * `3`, or `0-7`.
 * @param {number[]} range
 */
export function rangeText([first, last]) {
  return first === last ? `${first}` : `${first}-${last}`;
}
