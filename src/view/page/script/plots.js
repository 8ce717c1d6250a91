// Levels over time, on the timeline's axis: memory, the rates of I/O, and GPUs.

import { COLOURS } from "page/colouring.js";
import { fill, fillLegend, make, prepare } from "page/dom.js";
import { bytes, rgb, secondsAt } from "page/format.js";
import { profile } from "page/load.js";
import { parseNumbers, touches } from "page/ranges.js";
import { state } from "page/state.js";
import { LABELS } from "page/timeline.js";
import { view } from "page/zoom.js";

/** These sizes are in pixels. */
const [HEIGHT, MARGIN] = [76, 7];
/** The lines at the pointer that are named, the highest first. */
const NAMED = 4;

const formats = {
  bytes,
  rate: (/** @type {number} */ level) => `${bytes(level)}/s`,
  percent: (/** @type {number} */ level) => `${level}%`,
};

const panes = profile.plots.map((plot, number) => {
  const groups = [...new Set(plot.lines.map((line) => line.group))];
  const colour = (/** @type {string} */ group) =>
    COLOURS[(4 + groups.indexOf(group)) % COLOURS.length];
  const canvas = make("canvas", { role: "img", ariaLabel: `${plot.title} over time` });
  const [status, legend] = [
    make("output"),
    make("span", { id: `plot-${number}`, className: "legend" }),
  ];
  return { plot, groups, colour, canvas, status, legend };
});

/** @param {import("page/load.js").Plot} plot */
function pickedLines(plot) {
  const ranges = parseNumbers(state.rank);
  return plot.lines.filter(({ rank }) => rank === null || touches(ranges, [rank, rank]));
}

/** The nanoseconds at the left and the right edge. */
const edges = () => view().map((tick) => secondsAt(tick) * 1e9);

/** @param {import("page/load.js").Plot} plot */
const restingText = ({ limit }) => (limit ? `against ${limit.name}` : "");

export function connectPlots() {
  fill(
    "plots",
    ...panes.flatMap(({ plot, canvas, status, legend }) => [
      make("header", {}, make("h2", {}, plot.title), status, legend),
      canvas,
    ]),
  );
  for (const { plot, groups, colour, canvas, status, legend } of panes) {
    fillLegend(
      legend.id,
      groups.map((name) => ({ name, colour: colour(name) })),
    );
    status.value = restingText(plot);
    canvas.onpointerleave = () => {
      status.value = restingText(plot);
    };
    canvas.onpointermove = ({ offsetX }) => {
      const [start, end] = edges();
      const time =
        start + (Math.max(offsetX - LABELS, 0) * (end - start)) / (canvas.clientWidth - LABELS);
      const levels = pickedLines(plot).map(({ name, points }) => ({
        name,
        level: points.findLast(([from]) => from <= time)?.[1] ?? 0,
      }));
      const highest = levels.sort((a, b) => b.level - a.level).slice(0, NAMED);
      status.value = `${(time / 1e9).toFixed(2)} s: ${highest.map(({ name, level }) => `${name} ${formats[plot.unit](level)}`).join(", ")}`;
    };
  }
}

export function drawPlots() {
  const [start, end] = edges();
  for (const { plot, colour, canvas } of panes) {
    const [{ context, width }, lines] = [prepare(canvas, HEIGHT), pickedLines(plot)];
    const most = Math.max(
      1,
      ...lines.map(({ points }) => Math.max(...points.map(([, level]) => level))),
    );
    // A limit that is far away would flatten the lines.
    const limit = plot.limit && plot.limit.level <= 2 * most ? plot.limit.level : 0;
    const top = plot.unit === "percent" ? 100 : Math.max(most, limit);
    const xOf = (/** @type {number} */ time) =>
      LABELS + Math.max(((time - start) * (width - LABELS)) / (end - start), 0);
    const yOf = (/** @type {number} */ level) =>
      HEIGHT - MARGIN - (level * (HEIGHT - 2 * MARGIN)) / top;
    context.textAlign = "right";
    for (const level of [0, top])
      context.fillText(formats[plot.unit](level), LABELS - 6, yOf(level), LABELS - 8);
    for (let x = LABELS; limit && x < width; x += 8) context.fillRect(x, yOf(limit), 4, 1);
    context.lineWidth = 1.5;
    for (const { group, points } of lines) {
      const shown = points.slice(
        Math.max(
          points.findLastIndex(([time]) => time <= start),
          0,
        ),
      );
      context.strokeStyle = rgb(colour(group));
      context.beginPath();
      shown.forEach(([time, level], at) => {
        context.lineTo(xOf(time), yOf(level));
        context.lineTo(xOf(shown[at + 1]?.[0] ?? end), yOf(level));
      });
      context.stroke();
    }
  }
}
