// The picked code on each rank or thread, with the least, the mean and the most.

import { fill, find, onChoice, onKeys, prepare } from "page/dom.js";
import { laneName, rgb, withUnit } from "page/format.js";
import { profile } from "page/load.js";
import { leavesOf, picked, ROWS } from "page/picks.js";
import { rangeText } from "page/ranges.js";
import { selectLane, state } from "page/state.js";
import { inView } from "page/zoom.js";

/** @typedef {{name: string, lane: import("page/load.js").Lane, count: number, value: number, isSelected: boolean}} Bar */

/** These sizes are in pixels. */
const [HEIGHT, AXIS, LABELS, TOP] = [130, 16, 110, 8];
const WORK = 0;
const canvas = find("balance", HTMLCanvasElement);
const hasOneRank = new Set(profile.lanes.map(({ ranks }) => ranks[0])).size === 1;
/** @type {Bar[]} */
let bars = [];
let [cursor, ofThreads, mean] = [-1, false, 0];
let formatted = (/** @type {number} */ value) => `${value}`;

/**
 * What is compared, and whether each leaf belongs to it.
 * @param {import("page/query.js").Selected} selected
 * @returns {[string, Int32Array]}
 */
function subject(selected) {
  const [code, { leafCategory }] = [picked(), profile];
  find("part", HTMLSelectElement).disabled = !code;
  if (!code && state.focus) return ["The selected stacks", leafCategory.map(() => 1)];
  if (!code) return ["Work, without any waiting", leafCategory.map((own) => Number(own === WORK))];
  const isSelf = state.part === "self" && selected.by(code.kind).own[code.row] > 0;
  find("part", HTMLSelectElement).value = isSelf ? "self" : "total";
  return [
    `${isSelf ? "Self" : "Total"} of ${ROWS[code.kind][code.row].short}`,
    leavesOf(code, isSelf),
  ];
}

function paint() {
  const { context, width, foreground } = prepare(canvas, HEIGHT + AXIS);
  const values = bars.map(({ value }) => value);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (!(most > 0)) return fill("balance-status");
  const step = (width - LABELS) / bars.length;
  const yOf = (/** @type {number} */ value) => HEIGHT - ((HEIGHT - TOP) * value) / most;
  const barWidth = Math.max(1, Math.min(step * 0.8, 120));
  const labelEvery = Math.ceil((context.measureText(bars.at(-1)?.name ?? "").width + 16) / step);
  context.textAlign = "center";
  bars.forEach(({ name, value, isSelected }, index) => {
    const middle = LABELS + (index + 0.5) * step;
    context.globalAlpha = isSelected ? 1 : 0.3;
    context.fillStyle = index === cursor ? foreground : rgb(profile.categories[WORK].colour);
    context.fillRect(middle - barWidth / 2, yOf(value), barWidth, HEIGHT - yOf(value));
    [context.fillStyle, context.globalAlpha] = [foreground, 1];
    if (index % labelEvery === 0) context.fillText(name, middle, HEIGHT + AXIS / 2);
  });
  context.textAlign = "right";
  let labelY = -Infinity;
  for (const [index, value] of [most, mean, least].entries()) {
    context.globalAlpha = index === 1 ? 0.9 : 0.35;
    context.fillRect(LABELS, Math.round(yOf(value)), width, 1);
    context.globalAlpha = 1;
    labelY = Math.min(Math.max(yOf(value), labelY + 13), HEIGHT - 13 * (2 - index));
    context.fillText(`${["max", "mean", "min"][index]} ${formatted(value)}`, LABELS - 6, labelY);
  }
  const bar = bars[cursor];
  const each = bar?.count > 1 ? " each, on average" : "";
  fill(
    "balance-status",
    ...(bar ? [`${bar.name} on ${bar.lane.host}: ${formatted(bar.value)}${each}`] : []),
  );
}

/**
 * All ranks keep their bars, and those outside the selection are faint.
 * @param {import("page/query.js").Selected} selected
 */
export function drawBalance(selected) {
  const [title, leaves] = subject(selected);
  const slots = selected.slots(selected.metric, (leaf) => 1 - leaves[leaf], 1);
  ofThreads = state.across === "threads" || hasOneRank;
  Object.assign(find("across", HTMLSelectElement), {
    value: ofThreads ? "threads" : "ranks",
    disabled: hasOneRank,
  });
  // A rank has all that `report --by rank` gives it. Among threads, idle helpers would pass for imbalance.
  const counted = inView(profile.lanes).filter((lane) =>
    ofThreads ? selected.isWorker(lane) : selected.counts(lane) && selected.hasThread(lane),
  );
  const groups = Map.groupBy(counted, (lane) => (ofThreads ? lane : lane.ranks[0]));
  bars = [...groups.values()].map((lanes) => {
    const [[lane], sums] = [lanes, new Float64Array(2)];
    for (const own of lanes) selected.add(own, selected.metric, slots, sums);
    const [name, count] = ofThreads
      ? [`thread ${laneName(lane)}`, lane.threadCount]
      : [`rank ${rangeText(lane.ranks)}`, lane.rankCount];
    return { name, lane, count, value: sums[0] / count, isSelected: selected.has(lane) };
  });
  const sum = (/** @type {(bar: Bar) => number} */ part) =>
    bars.reduce((all, bar) => all + part(bar), 0);
  const ordered = bars.toSorted((a, b) => a.value - b.value);
  const [least, most, all] = [ordered[0], ordered.at(-1), sum(({ value, count }) => value * count)];
  mean = all / sum(({ count }) => count);
  formatted = (value) => withUnit(selected.metric, value, most?.value);
  const spread = most?.value
    ? `min ${formatted(least.value)} (${least.name}), mean ${formatted(mean)}, max ${formatted(most.value)} (${most.name}), sum ${formatted(all)}`
    : "there is none of this";
  fill(
    "spread",
    `${title}, on ${state.rows ? "the shown" : "all"} ${ofThreads ? "threads" : "ranks"}: ${spread}`,
  );
  paint();
}

export function connectBalance() {
  const choose = () => bars[cursor] && selectLane(bars[cursor].lane, ofThreads);
  const moveTo = (/** @type {number} */ index) => {
    cursor = index;
    paint();
  };
  const stepBy = (/** @type {number} */ step) =>
    moveTo(Math.min(Math.max(0, cursor + step), bars.length - 1));
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX }) =>
    moveTo(Math.floor(((offsetX - LABELS) * bars.length) / (canvas.clientWidth - LABELS)));
  canvas.onpointerleave = canvas.onblur = () => moveTo(-1);
  onChoice(canvas, choose);
  onKeys(canvas, { Enter: choose, ArrowLeft: () => stepBy(-1), ArrowRight: () => stepBy(1) });
}
