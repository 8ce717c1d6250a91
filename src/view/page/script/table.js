// The sortable table of lines, functions or loops.

import { fill, find, make, makeChoosable, shareCell } from "page/dom.js";
import { amount, percent } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { sumBy } from "page/query.js";
import { change, state } from "page/state.js";

/**
 * @typedef {import("page/query.js").Sums} Sums
 * @typedef {import("page/query.js").Selected} Selected
 *
 * @typedef {object} Column
 * @property {string} heading
 * @property {boolean} [isText]
 * @property {(row: number) => number | string} value What the rows are sorted by.
 * @property {(row: number) => HTMLElement} cell
 *
 * @typedef {object} Kind What the rows are.
 * @property {{name: string}[]} rows
 * @property {(selected: Selected, metric: number) => Sums} sum
 * @property {(row: number) => boolean} needsOwnCost Whether a row with only a total is left out.
 * @property {Record<string, (row: number) => string>} fields The text for each column of names.
 * @property {(row: number) => boolean} isPicked
 * @property {(row: number, selected: Selected) => void} pick
 */

const { lines, functions, loops } = profile;
const ROWS_AT_ONCE = 100;
/** The value of a ratio that has too few samples. It sorts last. */
const WITHHELD = -1;
let limit = ROWS_AT_ONCE;

/**
 * @param {{heading: string, field: string}} column
 * @param {Kind} kind
 * @returns {Column}
 */
function nameColumn({ heading, field }, { fields, rows }) {
  const value = fields[field];
  /** @type {Column["cell"]} */
  const cell = (row) => {
    const title = field === "short" ? rows[row].name : value(row);
    return make("td", { className: "text", title }, value(row));
  };
  return { heading, isText: true, value, cell };
}

/**
 * @param {import("page/load.js").Figure} figure
 * @param {Selected} selected
 * @param {Sums[]} sums The sums of each metric.
 * @returns {Column}
 */
function figureColumn(figure, { metric, total }, sums) {
  const { heading } = figure;
  /** @type {(value: (row: number) => number, text: (value: number) => string) => Column} */
  const column = (value, text) => ({
    heading,
    value,
    cell: (row) => make("td", {}, text(value(row))),
  });
  if (figure.kind === "amount") {
    const { own } = sums[figure.metric];
    return column(
      (row) => own[row],
      (value) => amount(figure.metric, value, total),
    );
  }
  if (figure.kind === "share") {
    const costs = sums[metric][figure.part];
    const share = column(
      (row) => costs[row],
      (value) => percent(value, total),
    );
    if (figure.part === "own")
      share.cell = (row) => shareCell(percent(costs[row], total), costs[row] / total);
    return share;
  }
  const { isShare, factor, above, below } = figure;
  const value = (/** @type {number} */ row) => {
    const [upper, lower] = [above, below].map((part) => sums[part.metric].own[row]);
    const isKnown = upper >= above.least && lower >= below.least && lower > 0;
    return isKnown ? (factor * upper) / lower : WITHHELD;
  };
  return column(value, (ratio) => {
    if (ratio === WITHHELD) return "-";
    return isShare ? `${(100 * ratio).toFixed(2)}%` : ratio.toFixed(ratio < 100 ? 2 : 0);
  });
}

/**
 * The row of a loop's hottest line.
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

/** @type {Record<string, Kind>} */
const KINDS = {
  lines: {
    rows: lines,
    sum: ({ sums }, metric) => sumBy(sums[metric], profile.lineRow, lines.length),
    // Frames such as `_start` are on every stack, and have no source line.
    needsOwnCost: (row) => lines[row].line === null,
    fields: {
      short: (row) => lines[row].short,
      function: (row) =>
        lines[row].line === null ? "" : (functions[lines[row].function ?? NONE]?.short ?? ""),
    },
    isPicked: (row) => state.line === `${row}`,
    pick: (row) => change({ line: `${row}` }),
  },
  functions: {
    rows: functions,
    sum: ({ sums }, metric) => sumBy(sums[metric], profile.functionRow, functions.length),
    needsOwnCost: () => false,
    fields: { short: (row) => functions[row].short, module: (row) => functions[row].module },
    isPicked: (row) => state.focus === functions[row].name,
    pick: (row) => change({ focus: functions[row].name, line: "" }),
  },
  loops: {
    rows: loops,
    sum: (selected, metric) => selected.byLoop(metric),
    needsOwnCost: (row) => !loops[row].isDecoded,
    fields: {
      short: (row) => loops[row].short,
      vector: (row) => loops[row].vector,
      function: (row) => functions[loops[row].function].short,
    },
    isPicked: () => false,
    pick: (row, selected) => change({ line: `${lineOfLoop(row, selected)}` }),
  },
};

/**
 * Sorts the rows, and returns the cells of the heading. Numbers start with the largest and names
 * with A. A `-` before the heading in `state.sort` reverses the order.
 * @param {Column[]} columns
 * @param {number[]} rows
 */
function sortAndHead(columns, rows) {
  const isReversed = state.sort.startsWith("-");
  const sorted =
    columns.find(({ heading }) => heading === state.sort.replace(/^-/, "")) ?? columns[0];
  const sign =
    rows.length > 0 && (typeof sorted.value(rows[0]) === "string") !== isReversed ? 1 : -1;
  const values = new Map(rows.map((row) => [row, sorted.value(row)]));
  rows.sort((a, b) => {
    const [one, other] = [values.get(a) ?? 0, values.get(b) ?? 0];
    return sign * (Number(one > other) - Number(one < other));
  });
  return columns.map((column) => {
    const sort = (column === sorted && !isReversed ? "-" : "") + column.heading;
    const cell = make(
      "th",
      {},
      make("button", { onclick: () => change({ sort }, true) }, column.heading),
    );
    if (column === sorted) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.classList.toggle("text", column.isText === true);
    return cell;
  });
}

/** @param {import("page/query.js").Selected} selected */
export function drawTable(selected) {
  const by = Object.hasOwn(KINDS, state.by) ? state.by : "lines";
  const kind = KINDS[by];
  const sums = profile.metrics.map((_, metric) => kind.sum(selected, metric));
  const { own, total } = sums[selected.metric];
  const isListed = (/** @type {number} */ row) =>
    own[row] > 0 || (total[row] > 0 && !kind.needsOwnCost(row));
  const rows = [...own.keys()].filter(isListed).sort((a, b) => total[b] - total[a]);
  const columns = [
    ...profile.metrics[selected.metric].columns.map((figure) =>
      figureColumn(figure, selected, sums),
    ),
    ...profile.nameColumns[by].map((column) => nameColumn(column, kind)),
  ];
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
  more.hidden = rows.length <= limit;
  more.textContent = `Show more of ${rows.length}`;
  more.onclick = () => {
    limit *= 4;
    drawTable(selected);
  };
}
