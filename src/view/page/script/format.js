// Numbers and names as people read them.

import { FIRST_COUNTER, profile } from "page/load.js";
import { rangeText } from "page/ranges.js";

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(1)}%`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  const value = count / 1024 ** power;
  const decimals = power === 0 ? 0 : Number(value < 10) + Number(value < 100);
  return `${value.toFixed(decimals)} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
}

const threeDigits = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

/** @param {number} count */
export function compact(count) {
  return count < 1e6 ? count.toFixed(0) : threeDigits.format(count).replace("B", "G");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Seconds get as many decimals as the `total` makes worthwhile.
 * @param {number} metric
 * @param {number} value
 * @param {number} total
 */
export function amount(metric, value, total) {
  if (profile.metrics[metric].unit === "bytes") return bytes(value);
  if (metric >= FIRST_COUNTER) return compact(value);
  return (value / 1e9).toFixed(total < 1e10 ? 3 : total < 1e12 ? 2 : 1);
}

/**
 * @param {number} metric
 * @param {number} value
 * @param {number} total
 */
export function withUnit(metric, value, total = value) {
  return amount(metric, value, total) + (metric < FIRST_COUNTER ? " s" : "");
}

/** @param {number} tick */
export function secondsAt(tick) {
  return (tick * profile.tickNanos) / 1e9;
}

/** @param {import("page/load.js").Lane} lane */
export function laneName(lane) {
  return `${rangeText(lane.ranks)}.${rangeText(lane.numbers)}`;
}

/** @param {number[]} channels */
export function rgb(channels) {
  return `rgb(${channels.join(" ")})`;
}
