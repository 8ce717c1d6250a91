// The source pane: the picked code, or else the hottest line, with the cost of the lines around it.

import { fill, find, make, makeChoosable, markRows, shareCell } from "page/dom.js";
import { percent } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { leavesOf, pick, picked } from "page/picks.js";
import { sumBy } from "page/query.js";

/** @typedef {import("page/query.js").Selected} Selected */

const { lines, lineRow, leafNode, frame, files } = profile;
/** Lines shown on each side. More would slow every click. */
const AROUND = 150;
const ABSENCE = lines.some(({ line }) => line !== null)
  ? "What is picked has no source line."
  : "Nothing here has a source line. Build the program with -g to see its source.";
const HEADINGS = [
  ["Self", "The line's own instructions"],
  ["Calls, waits", "Its library calls, kernel time and waits, which the table shows after a >"],
  ["Total", "The line with all that it calls"],
  ["Line", ""],
  ["", ""],
];

const scroller = find("source-scroller", HTMLElement);
/** The text stays as it is while it can, so that a click keeps its place and what is selected. */
let shown = { key: "", file: NONE, first: 0, last: 0, rows: new Map() };
let marked = "";

/**
 * The costliest row that has a line.
 * @param {Float64Array} costs
 */
function costliest(costs) {
  const beats = (/** @type {number} */ row, /** @type {number} */ best) =>
    lines[row].line !== null && costs[row] > (costs[best] ?? 0);
  return lines[costs.reduce((best, _, row) => (beats(row, best) ? row : best), NONE)];
}

/**
 * The lines to mark.
 * @param {Selected} selected
 * @returns {{file: number | null, line: number | null, last?: number | null} | undefined}
 */
function target(selected) {
  const code = picked();
  if (!code) return costliest(selected.by("line").own);
  if (code.kind === "line") return lines[code.row];
  if (code.kind === "loop" && profile.loops[code.row].line !== null) return profile.loops[code.row];
  const costs = new Float64Array(lines.length);
  if (code.kind === "function") {
    selected.main.total.forEach((cost, node) => {
      if (frame[node] === code.row && lineRow[node] !== NONE) costs[lineRow[node]] += cost;
    });
  } else {
    leavesOf(code, true).forEach((isIn, leaf) => {
      if (isIn) costs[lineRow[leafNode[leaf]]] += selected.leaves[selected.metric][leaf];
    });
  }
  return costliest(costs);
}

/**
 * For each line of a file that has any row: the row that a click picks, and its three costs.
 * @param {Selected} selected
 * @param {number} file
 */
function costsOf(selected, file) {
  const inFile = [...lines.keys()].filter((row) => lines[row].file === file);
  const groups = [...Map.groupBy(inFile, (row) => lines[row].line ?? 0)].sort(
    (a, b) => a[0] - b[0],
  );
  const places = new Int32Array(lines.length).fill(NONE);
  groups.forEach(([, rows], place) => {
    for (const row of rows) places[row] = place;
  });
  const { total } = sumBy(
    selected.main,
    lineRow.map((row) => places[row] ?? NONE),
    groups.length,
  );
  const { own } = selected.by("line");
  return new Map(
    groups.map(([number, rows], place) => {
      const plain = rows.find((row) => lines[row].callee === null);
      const called = rows.reduce((sum, row) => sum + (row === plain ? 0 : own[row]), 0);
      return [
        number,
        { row: plain ?? rows[0], costs: [own[plain ?? NONE] ?? 0, called, total[place]] },
      ];
    }),
  );
}

/**
 * @param {Selected} selected
 * @param {number} file
 * @param {number} first
 * @param {number} last
 */
function write(selected, file, first, last) {
  const [{ path, lines: text }, known] = [files[file], costsOf(selected, file)];
  const end = Math.min(last, Math.max(text?.length ?? 0, ...known.keys()));
  const numbers = text
    ? Array.from({ length: end - first + 1 }, (_, step) => first + step)
    : [...known.keys()];
  const cell = (/** @type {number} */ cost) => (cost > 0 ? percent(cost, selected.total) : "");
  const rows = new Map();
  for (const number of numbers) {
    const { row = NONE, costs: [own, called, total] = [0, 0, 0] } = known.get(number) ?? {};
    const element = make(
      "tr",
      {},
      ...[own, called].map((cost) => shareCell(cell(cost), cost / (selected.total || 1))),
      make("td", { className: "faint" }, cell(total)),
      make("td", { className: "faint" }, `${number}`),
      make("td", { className: "code" }, text?.[number - 1] ?? ""),
    );
    if (row !== NONE) makeChoosable(element, () => pick("line", row));
    rows.set(number, element);
  }
  const onward = (/** @type {string} */ label, /** @type {number} */ to) => {
    const onclick = () => {
      write(selected, file, Math.max(1, to - AROUND), to + AROUND);
      centre(to);
      scroller.focus({ preventScroll: true });
      drawSource(selected);
    };
    return make(
      "tr",
      {},
      make("td", { colSpan: 5, className: "text" }, make("button", { onclick }, label)),
    );
  };
  const head = make(
    "tr",
    {},
    ...HEADINGS.map(([heading, title]) => make("th", { title }, heading)),
  );
  const before = text && first > 1 ? [onward("Earlier lines", first)] : [];
  const after = text && end < text.length ? [onward("Later lines", end)] : [];
  const { scrollTop } = scroller;
  fill("source-path", path, text ? "" : " (its text is not in this profile)");
  fill("source", make("thead", {}, head), make("tbody", {}, ...before, ...rows.values(), ...after));
  scroller.scrollTop = scrollTop;
  shown = { key: selected.key, file, first, last, rows };
}

/** @param {number} line */
function centre(line) {
  scroller.scrollTop = (shown.rows.get(line)?.offsetTop ?? 0) - scroller.clientHeight / 2;
}

/** @param {Selected} selected */
export function drawSource(selected) {
  const { file = null, line = null, last = line } = target(selected) ?? {};
  if (file === null || line === null) {
    [shown.file, marked] = [NONE, ""];
    fill("source-path");
    return fill(
      "source",
      make("tr", {}, make("td", { className: "code faint" }, selected.emptiness() || ABSENCE)),
    );
  }
  const [place, isFar] = [`${file}:${line}`, file !== shown.file || !shown.rows.has(line)];
  const hasMoved = place !== marked;
  if (hasMoved && isFar) write(selected, file, Math.max(1, line - AROUND), line + AROUND);
  else if (shown.key !== selected.key) write(selected, file, shown.first, shown.last);
  marked = place;
  markRows(shown.rows, (number) => line <= number && number <= (last ?? line));
  const top = (shown.rows.get(line)?.offsetTop ?? 0) - scroller.scrollTop;
  if (hasMoved && (isFar || top < 0 || top > scroller.clientHeight)) centre(line);
}
