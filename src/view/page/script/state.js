// What is picked and how it is shown. The URL holds all of it, as text.

import { profile } from "page/load.js";

const DEFAULTS = {
  metric: profile.metrics[profile.firstMetric].name,
  rank: "",
  thread: "",
  time: "",
  focus: "",
  /** A position among the rows of lines. */
  line: "",
  by: "lines",
  sort: "",
  across: "ranks",
  direction: "top-down",
  search: "",
  colouring: "category",
  depth: "",
  /** The timeline's zoom, written like `time`. */
  view: "",
};

/** @typedef {typeof DEFAULTS} State */

export const NOTHING_PICKED = { rank: "", thread: "", time: "", focus: "", line: "", view: "" };

/** @returns {State} */
function fromUrl() {
  return { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

export const state = fromUrl();
let redraw = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  redraw = listener;
  addEventListener("hashchange", () => {
    Object.assign(state, fromUrl());
    redraw();
  });
}

/**
 * @param {Partial<State>} changes
 * @param {boolean} isSmall A small change is no step for the Back button.
 */
export function change(changes, isSmall = false) {
  Object.assign(state, changes);
  const defaults = new Map(Object.entries(DEFAULTS));
  const own = Object.entries(state).filter(([key, value]) => value !== defaults.get(key));
  history[isSmall ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(own)}`);
  redraw();
}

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
 * Reads `2..10` as ticks, rounded as `--time` rounds, or gives `null`.
 * @param {string} text
 * @returns {[number, number] | null}
 */
export function parseTicks(text) {
  const match = /^\s*(\d*\.?\d+)?\s*s?\s*\.\.\s*(\d*\.?\d+)?\s*s?\s*$/i.exec(text);
  if (!match) return null;
  const [start, end] = [match[1] ?? 0, match[2] ?? Infinity].map((seconds) =>
    Math.min(Math.ceil(Math.round(Number(seconds) * 1e9) / profile.tickNanos), profile.ticks),
  );
  return start < end ? [start, end] : null;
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

/**
 * Picks the lane's rank, and if it is picked already or `withThread`, its thread.
 * @param {import("page/load.js").Lane} lane
 * @param {boolean} withThread
 */
export function pickLane(lane, withThread) {
  const rank = rangeText(lane.ranks);
  change({
    rank,
    thread: withThread || state.rank === rank ? rangeText(lane.numbers) : state.thread,
  });
}
