// The sortable table of lines, functions or loops.

import { fill, find, make, makeChoosable, shareCell } from "page/dom.js";
import { amount, percent } from "page/format.js";
import { FIRST_COUNTER, NONE, profile } from "page/load.js";
import { sumBy } from "page/query.js";
import { change, state } from "page/state.js";

/**
 * @typedef {import("page/query.js").Sums} Sums
 * @typedef {{heading: string, value: (row: number) => number | string, cell: (row: number) => HTMLElement}} Column
 */

const ROWS_AT_ONCE = 100;
let limit = ROWS_AT_ONCE;

/**
 * @param {string} heading
 * @param {(row: number) => string} short
 * @param {(row: number) => string} full
 * @returns {Column}
 */
function textColumn(heading, short, full = short) {
  return {
    heading,
    value: short,
    cell: (row) => make("td", { className: "text", title: full(row) }, short(row)),
  };
}

/**
 * @param {string} heading
 * @param {(row: number) => number} value
 * @param {(value: number) => string} text
 * @returns {Column}
 */
function numberColumn(heading, value, text) {
  return { heading, value, cell: (row) => make("td", {}, text(value(row))) };
}

/**
 * @param {import("page/query.js").Selected} selected
 * @param {Sums[]} sums
 * @returns {Column[]}
 */
function figureColumns({ metric, total }, sums) {
  const { own, total: totals } = sums[metric];
  const amounts = (/** @type {number} */ index) =>
    numberColumn(
      profile.metrics[index].heading,
      (row) => sums[index].own[row],
      (value) => amount(index, value, total),
    );
  const ratios = profile.ratios.map(({ heading, isShare, factor, above, below }) => {
    const value = (/** @type {number} */ row) => {
      const [upper, lower] = [above, below].map((part) => sums[part.metric].own[row]);
      return upper >= above.least && lower >= below.least && lower > 0
        ? (factor * upper) / lower
        : -1;
    };
    return numberColumn(heading, value, (ratio) =>
      ratio < 0
        ? "-"
        : isShare
          ? `${(100 * ratio).toFixed(2)}%`
          : ratio.toFixed(ratio < 100 ? 2 : 0),
    );
  });
  return [
    {
      heading: "Self",
      value: (row) => own[row],
      cell: (row) => shareCell(percent(own[row], total), own[row] / total),
    },
    amounts(metric),
    numberColumn(
      "Total",
      (row) => totals[row],
      (value) => percent(value, total),
    ),
    ...ratios,
    ...[...sums.keys()].filter((index) => index >= FIRST_COUNTER && index !== metric).map(amounts),
  ];
}

/**
 * @typedef {import("page/query.js").Selected} Selected
 * @typedef {object} Kind What the rows are.
 * @property {(selected: Selected, metric: number) => Sums} sum
 * @property {(row: number) => boolean} needsOwnCost Its total alone says nothing.
 * @property {Column[]} names
 * @property {(row: number) => boolean} isPicked
 * @property {(row: number, selected: Selected) => void} pick
 */

const { lines, functions, loops } = profile;

/**
 * @param {string} heading
 * @param {{name: string, short: string}[]} rows
 */
function nameColumn(heading, rows) {
  return textColumn(
    heading,
    (row) => rows[row].short,
    (row) => rows[row].name,
  );
}

/**
 * Its hottest line.
 * @param {number} loop
 * @param {Selected} selected
 */
function lineOfLoop(loop, selected) {
  const { nestParent, loopRow, leafNest, leafNode, lineRow } = profile;
  /** @type {(nest: number) => boolean} */
  const isInside = (nest) =>
    nest !== NONE && (loopRow[nest] === loop || isInside(nestParent[nest]));
  const rowOf = (/** @type {number} */ leaf) =>
    isInside(leafNest[leaf]) ? lineRow[leafNode[leaf]] : NONE;
  const { own } = selected.onTree(selected.metric, new Int32Array(lines.length).fill(NONE), rowOf);
  return own.reduce((best, cost, row) => (cost > own[best] ? row : best), 0);
}

/** @type {Map<string, Kind>} */
const KINDS = new Map();
/** @type {Kind} */
const LINES = {
  sum: ({ sums }, metric) => sumBy(sums[metric], profile.lineRow, lines.length),
  // Frames such as `_start` are on every stack, and are no line of anybody's.
  needsOwnCost: (row) => lines[row].line === null,
  names: [
    nameColumn("Line", lines),
    textColumn("Function", (row) =>
      lines[row].line === null ? "" : (functions[lines[row].function ?? NONE]?.short ?? ""),
    ),
  ],
  isPicked: (row) => state.line === `${row}`,
  pick: (row) => change({ line: `${row}` }),
};
KINDS.set("functions", {
  sum: ({ sums }, metric) => sumBy(sums[metric], profile.functionRow, functions.length),
  needsOwnCost: () => false,
  names: [nameColumn("Function", functions), textColumn("Module", (row) => functions[row].module)],
  isPicked: (row) => state.focus === functions[row].name,
  pick: (row) => change({ focus: functions[row].name, line: "" }),
});
KINDS.set("loops", {
  sum: (selected, metric) => selected.byLoop(metric),
  needsOwnCost: (row) => !loops[row].isDecoded,
  names: [
    nameColumn("Loop", loops),
    textColumn("Vector", (row) => loops[row].vector),
    textColumn("Function", (row) => functions[loops[row].function].short),
  ],
  isPicked: () => false,
  pick: (row, selected) => change({ line: `${lineOfLoop(row, selected)}` }),
});

/**
 * Numbers start with the largest and names with A. A `-` before the heading turns that round.
 * @param {Column[]} columns
 * @param {number[]} rows
 */
function sortAndHead(columns, rows) {
  const isTurned = state.sort.startsWith("-");
  const sorted =
    columns.find(({ heading }) => heading === state.sort.replace(/^-/, "")) ?? columns[0];
  const sign = rows.length > 0 && (typeof sorted.value(rows[0]) === "string") !== isTurned ? 1 : -1;
  const values = new Map(rows.map((row) => [row, sorted.value(row)]));
  rows.sort((a, b) => {
    const [one, other] = [values.get(a) ?? 0, values.get(b) ?? 0];
    return sign * (Number(one > other) - Number(one < other));
  });
  return columns.map((column) => {
    const sort = (column === sorted && !isTurned ? "-" : "") + column.heading;
    const cell = make(
      "th",
      {},
      make("button", { onclick: () => change({ sort }, true) }, column.heading),
    );
    if (column === sorted) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.classList.toggle(
      "text",
      ["Line", "Loop", "Vector", "Function", "Module"].includes(column.heading),
    );
    return cell;
  });
}

/** @param {import("page/query.js").Selected} selected */
export function drawTable(selected) {
  const kind = KINDS.get(state.by) ?? LINES;
  const sums = profile.metrics.map((_, metric) => kind.sum(selected, metric));
  const { own, total } = sums[selected.metric];
  const isListed = (/** @type {number} */ row) =>
    own[row] > 0 || (total[row] > 0 && !kind.needsOwnCost(row));
  const rows = [...own.keys()].filter(isListed).sort((a, b) => total[b] - total[a]);
  const columns = [...figureColumns(selected, sums), ...kind.names];
  const headings = sortAndHead(columns, rows);
  const body = rows.slice(0, limit).map((row, place) => {
    const element = make("tr", {}, ...columns.map(({ cell }) => cell(row)));
    element.ariaCurrent = `${kind.isPicked(row)}`;
    makeChoosable(element, place === 0, () => kind.pick(row, selected));
    return element;
  });
  const [table, active] = [find("rows", HTMLElement), document.activeElement];
  const hadFocus = table.contains(active);
  fill("rows", make("thead", {}, make("tr", {}, ...headings)), make("tbody", {}, ...body));
  const successor =
    table.querySelector(
      active instanceof HTMLButtonElement ? "[aria-sort] button" : '[aria-current="true"]',
    ) ?? table.querySelector("tbody tr");
  if (hadFocus && successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  const more = find("more", HTMLButtonElement);
  [more.hidden, more.textContent] = [rows.length <= limit, `Show more of ${rows.length}`];
  more.onclick = () => {
    limit *= 4;
    drawTable(selected);
  };
}
