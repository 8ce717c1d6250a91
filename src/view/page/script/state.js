// What is selected, what is picked, and how it is shown. The URL holds all of it, as text.
//
// The selection (ranks, threads, time and focus) decides which costs are summed. A pick is one
// line, function or loop. It changes no sum, so nothing moves when it is clicked.

import { profile } from "page/load.js";
import { rangeText } from "page/ranges.js";

export const CLEARED = {
  rank: "",
  thread: "",
  time: "",
  /** The number of a function. Only the stacks that have it count. */
  focus: "",
  /** A kind of code and its number, such as `line:3`. */
  pick: "",
  /** The finding or the cause that the pick is evidence of, such as `finding:0:1`. */
  evidence: "",
  /** The number of the finding that the timeline marks. */
  mark: "",
  search: "",
  /** The zoom, written like `time` and like `rank`. */
  view: "",
  rows: "",
  /** The function at the root of the bottom-up graph, if that is not the picked one. */
  root: "",
};

const DEFAULTS = {
  ...CLEARED,
  metric: profile.metrics[profile.firstMetric].name,
  by: "lines",
  sort: "",
  across: "ranks",
  part: "self",
  direction: "top-down",
  colouring: "category",
  depth: "",
  weight: "bytes",
};

/** @typedef {typeof DEFAULTS} State */

/** @returns {State} */
function fromUrl() {
  return { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

export const state = fromUrl();
let redraw = () => {};
/** @type {{name: string, before: string} | null} The gesture that made the latest step. */
let latest = null;

function toUrl() {
  const defaults = new Map(Object.entries(DEFAULTS));
  const own = Object.entries(state).filter(([key, value]) => value !== defaults.get(key));
  return `#${new URLSearchParams(own)}`;
}

/** @param {() => void} listener */
export function onChange(listener) {
  redraw = listener;
  addEventListener("hashchange", () => {
    endGesture();
    Object.assign(state, fromUrl());
    redraw();
  });
}

/**
 * Each change is one step for the Back button, unless nothing changes.
 * @param {Partial<State>} changes
 * @param {string} [gesture] The changes of one gesture, such as typing a word, are one step.
 */
export function change(changes, gesture) {
  const before = toUrl();
  Object.assign(state, changes);
  const after = toUrl();
  if (after === before) return;
  if (!latest || latest.name !== gesture) {
    history.pushState(null, "", after);
    latest = gesture ? { name: gesture, before } : null;
  } else if (after === latest.before) {
    endGesture();
    history.back();
  } else {
    history.replaceState(null, "", after);
  }
  redraw();
}

export function endGesture() {
  latest = null;
}

/**
 * Selects the lane's rank, and if that is selected already or `withThread`, its thread.
 * @param {import("page/load.js").Lane} lane
 * @param {boolean} withThread
 */
export function selectLane(lane, withThread) {
  const rank = rangeText(lane.ranks);
  change({ rank, thread: withThread || state.rank === rank ? rangeText(lane.numbers) : "" });
}
