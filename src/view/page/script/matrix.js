// Who sends how much to whom, and from which lines.

import { fill, find, make, makeChoosable, markRows, onChoice, onKeys, prepare } from "page/dom.js";
import { bytes, compact } from "page/format.js";
import { profile } from "page/load.js";
import { parsePick, pick } from "page/picks.js";
import { parseNumbers, rangeText, touches } from "page/ranges.js";
import { change, state } from "page/state.js";
import { inView } from "page/zoom.js";

/** These sizes are in pixels. */
const [SIDE, LABELS, LABEL_ROOM] = [384, 64, 15];
/** The colours span so many powers of ten. */
const DECADES = 3;

const { groups = [], cells = [], sites = [], notes = [] } = profile.messages ?? {};
const canvas = find("matrix", HTMLCanvasElement);
const byPair = new Map(cells.map((cell) => [`${cell.from} ${cell.to}`, cell]));
const siteRows = new Map();
/** @type {typeof groups} */
let shown = [];
/** @type {number[] | null} A row and a column. */
let cursor = null;

const nameOf = (/** @type {typeof groups[0]} */ { ranks, host }) =>
  `rank${ranks[0] === ranks[1] ? "" : "s"} ${rangeText(ranks)} on ${host}`;

/** @param {CanvasRenderingContext2D} context */
function drawAxes(context) {
  const step = SIDE / shown.length;
  const widest = context.measureText(rangeText(shown.at(-1)?.ranks ?? [0, 0])).width;
  const [down, across] = [LABEL_ROOM, widest + 10].map((room) => Math.ceil(room / step));
  context.globalAlpha = 1;
  shown.forEach(({ ranks, host }, at) => {
    context.textAlign = "right";
    if (at % down === 0)
      context.fillText(
        rangeText(ranks),
        LABELS - 6,
        LABEL_ROOM * 2 + (at + 0.5) * step,
        LABELS - 20,
      );
    context.textAlign = "center";
    if (at % across === 0)
      context.fillText(rangeText(ranks), LABELS + (at + 0.5) * step, LABEL_ROOM * 1.5);
    // Messages inside a host lie in a frame on the diagonal.
    if (host === shown[at - 1]?.host) return;
    const end = shown.findIndex((other, later) => later > at && other.host !== host);
    const side = ((end < 0 ? shown.length : end) - at) * step;
    context.strokeRect(
      LABELS + at * step + 0.5,
      LABEL_ROOM * 2 + at * step + 0.5,
      side - 1,
      side - 1,
    );
    context.textAlign = "left";
    if (side > 48)
      context.fillText(host, LABELS + at * step + 4, LABEL_ROOM * 2 + at * step + 9, side - 8);
  });
  context.textAlign = "center";
  context.fillText("To rank", LABELS + SIDE / 2, LABEL_ROOM / 2);
  context.textAlign = "left";
  context.fillText("From", 0, LABEL_ROOM * 1.5);
}

function paint() {
  const { context, foreground } = prepare(canvas, SIDE + 2 * LABEL_ROOM);
  const [step, ranges] = [SIDE / shown.length, parseNumbers(state.rank)];
  const places = groups.map((group) => shown.indexOf(group));
  const isCount = state.weight === "messages";
  const weigh = (/** @type {typeof cells[0]} */ cell) => (isCount ? cell.messages : cell.bytes);
  const visible = cells.filter(({ from, to }) => places[from] >= 0 && places[to] >= 0);
  const most = visible.reduce((all, cell) => Math.max(all, weigh(cell)), 1);
  /** @type {(row: number, column: number) => [number, number, number, number]} */
  const square = (row, column) => [LABELS + column * step, 2 * LABEL_ROOM + row * step, step, step];
  for (const cell of visible) {
    const isSelected = [cell.from, cell.to].some((own) => touches(ranges, groups[own].ranks));
    context.fillStyle = isSelected ? "#d55e00" : "#96969c";
    context.globalAlpha = 0.15 + 0.85 * Math.max(0, 1 + Math.log10(weigh(cell) / most) / DECADES);
    context.fillRect(...square(places[cell.from], places[cell.to]));
  }
  context.fillStyle = foreground;
  drawAxes(context);
  const text = isCount ? compact : bytes;
  fill(
    "matrix-scale",
    `Whole run. Full colour is ${text(most)}, and the faintest ${text(Math.ceil(most / 10 ** DECADES))} or less.`,
  );
  const [from, to] = (cursor ?? []).map((at) => shown[at]);
  if (!cursor || !from || !to) return fill("matrix-status");
  context.lineWidth = 2;
  context.strokeRect(...square(cursor[0], cursor[1]));
  const cell = byPair.get(`${groups.indexOf(from)} ${groups.indexOf(to)}`);
  const amount = cell
    ? `${cell.mark}${compact(cell.messages)} messages, ${cell.mark}${bytes(cell.bytes)}`
    : "none seen";
  fill("matrix-status", `From ${nameOf(from)} to ${nameOf(to)}: ${amount}`);
}

export function drawMatrix() {
  if (!profile.messages) return;
  shown = inView(groups);
  markRows(siteRows, (site) => site.pick === state.pick);
  paint();
}

export function connectMatrix() {
  find("messages", HTMLElement).hidden = !profile.messages;
  for (const site of sites) {
    const row = make(
      "tr",
      {},
      ...site.figures.map((text) => make("td", {}, text)),
      make("td", { className: "text" }, site.name),
    );
    const code = parsePick(site.pick);
    const choose = () => {
      if (code) pick(code.kind, code.row);
    };
    makeChoosable(row, choose);
    siteRows.set(site, row);
  }
  fill("site-rows", ...siteRows.values());
  fill("message-notes", notes.join(" "));
  const moveTo = (/** @type {number[] | null} */ place) => {
    cursor = place;
    paint();
  };
  const stepBy = (/** @type {number[]} */ ...steps) =>
    moveTo(
      steps.map((step, axis) =>
        Math.min(Math.max(0, (cursor?.[axis] ?? -step) + step), shown.length - 1),
      ),
    );
  const choose = () => {
    const pair = (cursor ?? []).toSorted((a, b) => a - b).map((at) => shown[at]);
    if (pair[0] && pair[1])
      change({
        rank: [...new Set(pair)].map(({ ranks }) => rangeText(ranks)).join(","),
        thread: "",
      });
  };
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) =>
    moveTo(
      [offsetY - 2 * LABEL_ROOM, offsetX - LABELS].map((at) =>
        Math.floor((at * shown.length) / SIDE),
      ),
    );
  canvas.onpointerleave = canvas.onblur = () => moveTo(null);
  onChoice(canvas, choose);
  onKeys(canvas, {
    Enter: choose,
    ArrowLeft: () => stepBy(0, -1),
    ArrowRight: () => stepBy(0, 1),
    ArrowUp: () => stepBy(-1, 0),
    ArrowDown: () => stepBy(1, 0),
  });
}
