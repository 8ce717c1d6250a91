// What each thread did when. A column of pixels covers many instants, so it is divided among
// their colours in proportion.

import { fill, fillLegend, find, prepare } from "page/dom.js";
import { laneName, secondsAt } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { change, parseTicks, pickLane, state, ticksText } from "page/state.js";

const { parent, frame, functionRow, leafNode, cells } = profile;
/** These sizes are in pixels. */
export const LABELS = 72;
const [AXIS, TALLEST, TALLEST_ROW, LABEL_HEIGHT] = [18, 288, 26, 13];
/** Okabe and Ito's colours, for the functions that take the most room. Grey is for the rest. */
export const COLOURS = [
  [230, 159, 0],
  [86, 180, 233],
  [0, 158, 115],
  [240, 228, 66],
  [0, 114, 178],
  [213, 94, 0],
  [204, 121, 167],
];
const GREY = [150, 150, 156];
const KEY_STEPS = 50;

const canvas = find("timeline", HTMLCanvasElement);
const picture = new OffscreenCanvas(1, 1);
/** @type {import("page/load.js").Lane[]} */
let lanes = [];
let [height, width, paintedFor] = [0, 1, ""];
/** @type {{row: number, tick: number, anchor: number | null} | null} */
let cursor = null;

export const view = () => parseTicks(state.view) ?? [0, profile.ticks];
const xOf = (/** @type {number} */ tick) =>
  LABELS + ((tick - view()[0]) * width) / (view()[1] - view()[0]);

const depths = new Int32Array(parent.length);
parent.forEach((above, node) => {
  depths[node] = above === NONE ? 1 : depths[above] + 1;
});

/** For each node, the function at the chosen depth of its stack, or else the last real one. */
function functionsAtDepth() {
  const [depth, functions] = [Number(state.depth) || Infinity, frame.slice()];
  parent.forEach((above, node) => {
    if (above !== NONE && (depths[node] > depth || functionRow[node] !== frame[node]))
      functions[node] = functions[above];
  });
  return functions;
}

/**
 * The swatches, and each leaf's position among them.
 * @param {import("page/query.js").Selected} selected
 */
function colouring(selected) {
  if (state.colouring !== "function")
    return { swatches: profile.categories, ofLeaf: profile.leafCategory };
  const [functions, sums] = [functionsAtDepth(), new Float64Array(profile.functions.length)];
  selected.sums[1].own.forEach((nanos, node) => {
    sums[functions[node]] += nanos;
  });
  const ranked = [...sums.keys()]
    .filter((id) => sums[id] > 0)
    .sort((a, b) => sums[b] - sums[a])
    .slice(0, COLOURS.length);
  const swatches = ranked.map((id, place) => ({
    name: profile.functions[id].short.slice(0, 32),
    colour: COLOURS[place],
  }));
  const ofLeaf = leafNode.map(
    (node) => (ranked.indexOf(functions[node]) + ranked.length + 1) % (ranked.length + 1),
  );
  return { swatches: [...swatches, { name: "other", colour: GREY }], ofLeaf };
}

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
  const { swatches, ofLeaf } = colouring(selected);
  // Each colour comes twice: solid, and then faint for the stacks that are out of focus.
  const colours = Uint32Array.from(
    [255, 40].flatMap((alpha) =>
      swatches.map(({ colour: [r, g, b] }) => (alpha << 24) | (b << 16) | (g << 8) | r),
    ),
  );
  const colourOf = ofLeaf.map(
    (swatch, leaf) => swatch + (selected.inFocus[leaf] ? 0 : swatches.length),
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
    const draws = bottom - top - (bottom - top > 3 ? 1 : 0);
    for (let x = 0; x < width; x++) {
      for (let draw = 0; draw < draws; draw++) {
        const leaf = leafAt(
          own[x % own.length],
          Math.floor(start + (x + (draw + 0.5) / draws) * perColumn),
        );
        if (leaf !== NONE) counts[colourOf[leaf]]++;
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
    swatches.filter((_, at) => isUsed[at]),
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
  if (lanes.length === 0 || profile.ticks === 0) return;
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

/** @param {import("page/query.js").Selected} selected */
export function drawTimeline(selected) {
  lanes = selected.workers;
  width = Math.max(1, canvas.clientWidth - LABELS);
  height = Math.max(1, Math.min(TALLEST, lanes.length * TALLEST_ROW));
  find("depth-label", HTMLElement).hidden = state.colouring !== "function";
  find("depth", HTMLInputElement).placeholder = "leaf";
  const { rank, thread, focus, colouring, depth, view, time } = state;
  const inputs = JSON.stringify([
    width,
    rank,
    thread,
    focus,
    colouring,
    depth,
    view,
    colouring === "function" && time,
  ]);
  if (inputs !== paintedFor) paint(selected);
  paintedFor = inputs;
  compose();
}

/**
 * @param {number} start
 * @param {number} length
 */
function show(start, length) {
  const ticks = Math.min(profile.ticks, Math.max(8, Math.round(length)));
  const first = Math.min(Math.max(0, Math.round(start)), profile.ticks - ticks);
  change({ view: ticks === profile.ticks ? "" : ticksText([first, first + ticks]) }, true);
}

/**
 * Without a cursor to zoom around, zooming in goes to the picked time first.
 * @param {number} factor
 */
function zoom(factor) {
  const [[start, end], picked] = [view(), parseTicks(state.time)];
  if (factor < 1 && !cursor && picked && picked[1] - picked[0] < end - start)
    return show(picked[0], picked[1] - picked[0]);
  const centre = cursor?.tick ?? (start + end) / 2;
  show(centre - (centre - start) * factor, (end - start) * factor);
}

/** @param {PointerEvent} event */
function point({ offsetX, offsetY }) {
  const [start, end] = view();
  const tick = Math.floor(
    start + Math.min(Math.max(0, (offsetX - LABELS) / width), 1) * (end - start),
  );
  const row = Math.min(
    Math.max(0, Math.floor((offsetY * lanes.length) / height)),
    lanes.length - 1,
  );
  cursor = { row, tick, anchor: cursor?.anchor ?? null };
  return cursor;
}

/** @param {KeyboardEvent} event */
function press(event) {
  const [[start, end], { key, shiftKey }] = [view(), event];
  cursor ??= { row: 0, tick: start, anchor: null };
  const sideways = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
  if (sideways) {
    cursor.anchor = shiftKey ? (cursor.anchor ?? cursor.tick) : null;
    cursor.tick = Math.min(
      Math.max(0, cursor.tick + sideways * Math.ceil((end - start) / KEY_STEPS)),
      profile.ticks,
    );
    const range = dragged();
    if (range) change({ time: ticksText(range) }, true);
    if (cursor.tick < start || cursor.tick > end)
      show(cursor.tick - (end - start) / 2, end - start);
  } else if (key === "ArrowUp" || key === "ArrowDown") {
    cursor.row = Math.min(Math.max(0, cursor.row + (key === "ArrowUp" ? -1 : 1)), lanes.length - 1);
  } else if (key === "Enter" && lanes[cursor.row]) {
    const lane = lanes[cursor.row];
    cursor.row = 0;
    pickLane(lane, false);
  } else if (key === "+" || key === "=" || key === "-") {
    zoom(key === "-" ? 2 : 0.5);
  } else {
    return;
  }
  event.preventDefault();
  compose();
}

export function connectTimeline() {
  let downAt = 0;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const here = point(event);
    [here.anchor, downAt] = [here.tick, event.offsetX];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    point(event);
    compose();
  };
  canvas.onpointerup = (event) => {
    if (event.button !== 0) return;
    const [lane, range] = [lanes[point(event).row], dragged()];
    cursor = null;
    if (range && Math.abs(event.offsetX - downAt) > 3) change({ time: ticksText(range) });
    else if (lane) pickLane(lane, false);
  };
  canvas.onpointerleave = canvas.onblur = () => {
    cursor = null;
    compose();
  };
  canvas.onwheel = (event) => {
    const [start, end] = view();
    if (event.ctrlKey) zoom(event.deltaY > 0 ? 1.25 : 0.8);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      show(start + (event.deltaX * (end - start)) / width, end - start);
    else return;
    event.preventDefault();
  };
  canvas.onkeydown = press;
  find("zoom-in", HTMLElement).onclick = () => zoom(0.5);
  find("zoom-out", HTMLElement).onclick = () => zoom(2);
}
