// What each thread did when. A column of pixels covers many instants, so it is divided among
// their colours in proportion.

import { colouring, standingOut } from "page/colouring.js";
import { fill, fillLegend, find, onChoice, onKeys, prepare } from "page/dom.js";
import { laneName, secondsAt } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { parseTicks, ticksText } from "page/ranges.js";
import { change, endGesture, selectLane, state } from "page/state.js";
import { inView, panTo, view, zoom } from "page/zoom.js";

const { parent, frame, leafNode, cells } = profile;
/** These sizes are in pixels. */
export const LABELS = 72;
const [AXIS, TALLEST, TALLEST_ROW, LABEL_HEIGHT, LEAST_DRAG] = [18, 288, 26, 13, 4];
const KEY_STEPS = 50;
/** Turns of the wheel that are less than so many milliseconds apart are one gesture. */
const WHEEL_PAUSE = 500;
const workers = profile.lanes.filter((lane) => profile.hasHelpers || !lane.isHelper);
const height = Math.max(1, Math.min(TALLEST, workers.length * TALLEST_ROW));

const canvas = find("timeline", HTMLCanvasElement);
const picture = new OffscreenCanvas(1, 1);
/** @type {import("page/load.js").Lane[]} */
let lanes = [];
let [width, paintedFor] = [1, ""];
/** @type {{row: number, tick: number, anchor: number | null} | null} */
let cursor = null;

const xOf = (/** @type {number} */ tick) =>
  LABELS + ((tick - view()[0]) * width) / (view()[1] - view()[0]);

/**
 * @param {import("page/load.js").Lane} lane
 * @param {number} tick
 */
function leafAt(lane, tick) {
  const at = lane.cells[0] + tick - lane.firstTick;
  return at >= lane.cells[0] && at < lane.cells[1] ? cells[at] : NONE;
}

/** @param {import("page/query.js").Selected} selected */
function paint(selected) {
  const [{ swatches, ofLeaf }, marksOf] = [colouring(), standingOut(selected)];
  // Each colour comes twice: solid, and then faint for what does not stand out.
  const colours = Uint32Array.from(
    [255, 40].flatMap((alpha) =>
      swatches.map(({ colour: [r, g, b] }) => (alpha << 24) | (b << 16) | (g << 8) | r),
    ),
  );
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const counts = new Int32Array(colours.length);
  const isUsed = new Uint8Array(colours.length);
  const [start, end] = view();
  const bands = Math.min(lanes.length, height);
  const perColumn = (end - start) / width;
  for (let band = 0; band < bands; band++) {
    const [top, bottom] = [band, band + 1].map((edge) => Math.floor((edge * height) / bands));
    const own = lanes.slice(
      Math.floor((band * lanes.length) / bands),
      Math.floor(((band + 1) * lanes.length) / bands),
    );
    const marks = own.map(marksOf);
    const draws = bottom - top - (bottom - top > 3 ? 1 : 0);
    for (let x = 0; x < width; x++) {
      for (let draw = 0; draw < draws; draw++) {
        const leaf = leafAt(
          own[x % own.length],
          Math.floor(start + (x + (draw + 0.5) / draws) * perColumn),
        );
        if (leaf !== NONE)
          counts[ofLeaf[leaf] + (marks[x % own.length][leaf] ? 0 : swatches.length)]++;
      }
      for (let at = 0, y = top + draws - 1; at < colours.length; at++) {
        for (; counts[at] > 0; counts[at]--, isUsed[at] = 1) pixels[y-- * width + x] = colours[at];
      }
    }
  }
  [picture.width, picture.height] = [width, height];
  picture.getContext("2d")?.putImageData(image, 0, 0);
  fillLegend(
    "timeline-legend",
    swatches.filter((_, at) => isUsed[at] || isUsed[at + swatches.length]),
  );
}

/** @param {CanvasRenderingContext2D} context */
function drawLabels(context) {
  const rowHeight = height / lanes.length;
  context.textAlign = "right";
  for (let row = 0; row < lanes.length; row += Math.ceil(LABEL_HEIGHT / rowHeight)) {
    context.fillText(
      laneName(lanes[row]),
      LABELS - 6,
      row * rowHeight + Math.max(rowHeight, LABEL_HEIGHT) / 2,
      LABELS - 8,
    );
  }
  const [start, end] = view().map(secondsAt);
  const rough = ((end - start) * 110) / width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * (rough > 5 * power ? 5 : rough > 2 * power ? 2 : 1);
  context.textAlign = "left";
  for (let mark = Math.ceil(start / step); mark * step < end; mark++) {
    const x = LABELS + ((mark * step - start) * width) / (end - start);
    context.fillRect(x, height, 1, 5);
    context.fillText(`${Number((mark * step).toPrecision(9))} s`, x + 3, height + 11);
  }
}

/** The range that is being picked, if any. */
function dragged() {
  if (!cursor || cursor.anchor === null || cursor.anchor === cursor.tick) return null;
  return [Math.min(cursor.anchor, cursor.tick), Math.max(cursor.anchor, cursor.tick)];
}

function compose() {
  const { context, foreground, background } = prepare(canvas, height + AXIS);
  if (lanes.length === 0 || profile.ticks === 0)
    return context.fillText("There is no thread to show.", LABELS, 12);
  context.imageSmoothingEnabled = false;
  context.drawImage(picture, LABELS, 0);
  drawLabels(context);
  const picked = (dragged() ?? parseTicks(state.time))?.map((tick) =>
    Math.min(Math.max(xOf(tick), LABELS), LABELS + width),
  );
  if (picked) {
    [context.fillStyle, context.globalAlpha] = [background, 0.7];
    context.fillRect(LABELS, 0, picked[0] - LABELS, height);
    context.fillRect(picked[1], 0, width, height);
    [context.fillStyle, context.globalAlpha] = [foreground, 1];
    for (const x of picked) context.fillRect(x - 1, 0, 2, height);
  }
  if (!cursor || !lanes[cursor.row]) return fill("timeline-status");
  const [lane, rowHeight] = [lanes[cursor.row], height / lanes.length];
  context.strokeRect(xOf(cursor.tick) - 2, cursor.row * rowHeight, 4, Math.max(rowHeight, 2));
  const leaf = leafAt(lane, cursor.tick);
  const stack = [];
  for (let node = leafNode[leaf] ?? NONE; node !== NONE && stack.length < 8; node = parent[node]) {
    stack.push(profile.functions[frame[node]].short);
  }
  const doing =
    leaf === NONE
      ? "not measured"
      : `${profile.categories[profile.leafCategory[leaf]].name}, in ${stack.join(" < ")}`;
  fill(
    "timeline-status",
    `Thread ${laneName(lane)} on ${lane.host} at ${secondsAt(cursor.tick).toFixed(3)} s: ${doing}`,
  );
}

/**
 * All ranks keep their rows, and those outside the selection are faint.
 * @param {import("page/query.js").Selected} selected
 */
export function drawTimeline(selected) {
  lanes = inView(profile.lanes).filter((lane) => selected.isWorker(lane));
  width = Math.max(1, canvas.clientWidth - LABELS);
  find("depth", HTMLInputElement).disabled = state.colouring !== "function";
  const { rank, thread, focus, pick, mark, colouring, depth, view, rows } = state;
  const inputs = JSON.stringify([
    width,
    rank,
    thread,
    focus,
    pick,
    mark,
    colouring,
    depth,
    view,
    rows,
  ]);
  if (inputs !== paintedFor) paint(selected);
  paintedFor = inputs;
  compose();
}

/**
 * The time axis belongs to no row.
 * @param {MouseEvent} event
 */
function point({ offsetX, offsetY }) {
  const [start, end] = view();
  const tick = Math.floor(
    start + Math.min(Math.max(0, (offsetX - LABELS) / width), 1) * (end - start),
  );
  cursor = {
    row: Math.floor((offsetY * lanes.length) / height),
    tick,
    anchor: cursor?.anchor ?? null,
  };
  return cursor;
}

/**
 * Moves the cursor by keys. With Shift, it selects the time that it passes.
 * @param {number} down
 * @param {number} sideways
 * @returns {(event: KeyboardEvent) => void}
 */
const moveBy =
  (down, sideways) =>
  ({ shiftKey }) => {
    const [start, end] = view();
    cursor ??= { row: 0, tick: start, anchor: null };
    cursor.row = Math.min(Math.max(0, cursor.row + down), lanes.length - 1);
    cursor.anchor = shiftKey ? (cursor.anchor ?? cursor.tick) : null;
    const tick = cursor.tick + sideways * Math.ceil((end - start) / KEY_STEPS);
    cursor.tick = Math.min(Math.max(profile.window[0], tick), profile.window[1]);
    const [range, gesture] = [
      dragged(),
      cursor.anchor === null ? undefined : `range from ${cursor.anchor}`,
    ];
    if (range) change({ time: ticksText(range) }, gesture);
    if (cursor.tick < start || cursor.tick > end) panTo(cursor.tick - (end - start) / 2, gesture);
    compose();
  };

function choose() {
  const lane = lanes[cursor?.row ?? NONE];
  if (lane) selectLane(lane, false);
}

export function connectTimeline() {
  let [downAt, isClick, isDown, lastWheel] = [0, false, false, 0];
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const here = point(event);
    [here.anchor, downAt, isClick, isDown] = [here.tick, event.offsetX, true, true];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const here = point(event);
    if (!isDown) here.anchor = null;
    isClick &&= Math.abs(event.offsetX - downAt) < LEAST_DRAG;
    compose();
  };
  canvas.onpointerup = (event) => {
    const [here, range] = [point(event), dragged()];
    const isRange = isDown && !isClick;
    [here.anchor, isDown] = [null, false];
    if (range && isRange) change({ time: ticksText(range) });
  };
  onChoice(canvas, () => isClick && choose());
  canvas.onpointerleave =
    canvas.onpointercancel =
    canvas.onblur =
      () => {
        [cursor, isDown] = [null, false];
        compose();
      };
  canvas.onwheel = (event) => {
    const [start, end] = view();
    if (event.timeStamp > lastWheel + WHEEL_PAUSE) endGesture();
    lastWheel = event.timeStamp;
    if (event.ctrlKey) zoom(event.deltaY > 0 ? 1.25 : 0.8, cursor?.tick, "wheel");
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      panTo(start + (event.deltaX * (end - start)) / width, "wheel");
    else return;
    event.preventDefault();
  };
  const zoomBy = (/** @type {number} */ factor) => () => zoom(factor, cursor?.tick);
  onKeys(canvas, {
    ArrowLeft: moveBy(0, -1),
    ArrowRight: moveBy(0, 1),
    ArrowUp: moveBy(-1, 0),
    ArrowDown: moveBy(1, 0),
    Enter: choose,
    "+": zoomBy(0.5),
    "=": zoomBy(0.5),
    "-": zoomBy(2),
    Escape: () => {
      const wasDown = isDown;
      [cursor, isDown, isClick] = [null, false, false];
      compose();
      return wasDown;
    },
  });
}
