// Which part of the run, and which ranks, the timeline and the charts have room for.

import { find } from "page/dom.js";
import { profile } from "page/load.js";
import { parseNumbers, parseTicks, ticksText, touches } from "page/ranges.js";
import { change, endGesture, state } from "page/state.js";

const FEWEST_TICKS = 8;
const [FIRST, END] = profile.window;
const slider = find("pan", HTMLInputElement);

export const view = () => parseTicks(state.view) ?? [FIRST, END];

/**
 * Those of the lanes or groups of ranks that are in view.
 * @template {{ranks: number[]}} T
 * @param {T[]} all
 */
export function inView(all) {
  const ranges = parseNumbers(state.rows);
  return all.filter(({ ranks }) => touches(ranges, ranks));
}

/**
 * @param {number} start
 * @param {number} length
 */
function viewText(start, length) {
  const ticks = Math.min(END - FIRST, Math.max(FEWEST_TICKS, Math.round(length)));
  const first = Math.min(Math.max(FIRST, Math.round(start)), END - ticks);
  return ticks === END - FIRST ? "" : ticksText([first, first + ticks]);
}

/**
 * @param {number} start
 * @param {string} [gesture]
 */
export function panTo(start, gesture) {
  change({ view: viewText(start, view()[1] - view()[0]) }, gesture);
}

function selectedView() {
  const ticks = parseTicks(state.time);
  return ticks ? viewText(ticks[0], ticks[1] - ticks[0]) : "";
}

/**
 * Zooming in goes to the selected time first.
 * @param {number} factor
 * @param {number} [around] A tick that stays in its place.
 * @param {string} [gesture]
 */
export function zoom(factor, around, gesture) {
  const [[start, end], wanted] = [view(), parseTicks(selectedView())];
  if (factor < 1 && !gesture && wanted && wanted[1] - wanted[0] < end - start)
    return change({ view: selectedView() });
  const centre = around ?? (start + end) / 2;
  change({ view: viewText(centre - (centre - start) * factor, (end - start) * factor) }, gesture);
}

export function connectZoom() {
  find("zoom-in", HTMLElement).onclick = () => zoom(0.5);
  find("zoom-out", HTMLElement).onclick = () => zoom(2);
  find("zoom-fit", HTMLElement).onclick = () => change({ view: selectedView(), rows: state.rank });
  find("zoom-reset", HTMLElement).onclick = () => change({ view: "", rows: "" });
  slider.oninput = () => panTo(Number(slider.value), "pan");
  slider.onpointerup = slider.onblur = endGesture;
}

export function drawZoom() {
  const [start, end] = view();
  const isWhole = end - start >= END - FIRST;
  Object.assign(slider, { min: FIRST, max: END - (end - start), value: start, disabled: isWhole });
  find("zoom-in", HTMLButtonElement).disabled = end - start <= FEWEST_TICKS;
  find("zoom-out", HTMLButtonElement).disabled = isWhole;
  find("zoom-fit", HTMLButtonElement).disabled = !state.time && !state.rank;
  find("zoom-reset", HTMLButtonElement).disabled = isWhole && !state.rows;
}
