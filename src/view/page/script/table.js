// The sortable table of lines, functions or loops.

import { fill, find, make, makeChoosable, markRows, shareCell } from "page/dom.js";
import { amount, percent } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { pick, picked, ROWS } from "page/picks.js";
import { found } from "page/search.js";
import { change, state } from "page/state.js";

/**
 * @typedef {import("page/query.js").Sums} Sums
 * @typedef {import("page/query.js").Selected} Selected
 * @typedef {import("page/picks.js").Kind} Kind
 *
 * @typedef {object} Column
 * @property {string} key What `state.sort` calls it, whatever the metric is.
 * @property {string} heading
 * @property {boolean} [isText]
 * @property {(row: number) => number | string} value What the rows are sorted by.
 * @property {(row: number) => HTMLElement} cell
 */

const { lines, functions, loops } = profile;
const ROWS_AT_ONCE = 100;
/** The value of a ratio that has too few samples. It sorts last. */
const WITHHELD = -1;
const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** @type {Record<Kind, Record<string, (row: number) => string>>} The text for each column of names. */
const FIELDS = {
  line: {
    short: (row) => lines[row].short,
    function: (row) =>
      lines[row].line === null ? "" : (functions[lines[row].function ?? NONE]?.short ?? ""),
  },
  function: { short: (row) => functions[row].short, module: (row) => functions[row].module },
  loop: {
    short: (row) => loops[row].short,
    vector: (row) => loops[row].vector,
    function: (row) => functions[loops[row].function].short,
  },
};

const table = find("rows", HTMLElement);
/** @type {Map<number, HTMLTableRowElement>} */
let elements = new Map();
let [limit, writtenFor, shownPick] = [ROWS_AT_ONCE, "", ""];

/**
 * @param {{heading: string, field: string}} column
 * @param {Kind} kind
 * @returns {Column}
 */
function nameColumn({ heading, field }, kind) {
  const value = FIELDS[kind][field];
  /** @type {Column["cell"]} */
  const cell = (row) => {
    const title = field === "short" ? ROWS[kind][row].name : value(row);
    return make("td", { className: "text", title }, value(row));
  };
  return { key: field, heading, isText: true, value, cell };
}

/**
 * @param {import("page/load.js").Figure} figure
 * @param {Selected} selected
 * @param {Sums[]} sums The sums of each metric.
 * @returns {Column}
 */
function figureColumn(figure, { metric, total }, sums) {
  const { heading, key } = figure;
  /** @type {(value: (row: number) => number, text: (value: number) => string) => Column} */
  const column = (value, text) => ({
    key,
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
 * Sorts the rows, and returns the cells of the heading. Numbers start with the largest and names
 * with A. A `-` before the key in `state.sort` reverses the order.
 * @param {Column[]} columns
 * @param {number[]} rows
 */
function sortAndHead(columns, rows) {
  const wanted = columns.find(({ key }) => key === state.sort.replace(/^-/, ""));
  const [sorted, isReversed] = [
    wanted ?? columns[0],
    Boolean(wanted) && state.sort.startsWith("-"),
  ];
  const sign = Boolean(sorted.isText) !== isReversed ? 1 : -1;
  const values = new Map(rows.map((row) => [row, sorted.value(row)]));
  rows.sort((a, b) => {
    const [one, other] = [values.get(a), values.get(b)];
    return sign * (sorted.isText ? byNumbers(`${one}`, `${other}`) : Number(one) - Number(other));
  });
  return columns.map((column) => {
    const sort = (column === sorted && !isReversed ? "-" : "") + column.key;
    const cell = make(
      "th",
      {},
      make("button", { onclick: () => change({ sort }) }, column.heading),
    );
    if (column === sorted) cell.ariaSort = sign > 0 ? "ascending" : "descending";
    cell.classList.toggle("text", column.isText === true);
    return cell;
  });
}

/**
 * @param {Selected} selected
 * @param {Kind} kind
 */
function write(selected, kind) {
  const [sums, matches] = [
    profile.metrics.map((_, metric) => selected.by(kind, metric)),
    found()?.[kind],
  ];
  const { total } = sums[selected.metric];
  const rows = selected
    .listed(kind)
    .filter((row) => matches?.[row] ?? true)
    .sort((a, b) => total[b] - total[a]);
  const columns = [
    ...profile.metrics[selected.metric].columns.map((figure) =>
      figureColumn(figure, selected, sums),
    ),
    ...profile.nameColumns[`${kind}s`].map((column) => nameColumn(column, kind)),
  ];
  const headings = sortAndHead(columns, rows);
  elements = new Map();
  for (const row of rows.slice(0, limit)) {
    const element = make("tr", {}, ...columns.map(({ cell }) => cell(row)));
    makeChoosable(element, () => pick(kind, row));
    elements.set(row, element);
  }
  const absence =
    selected.emptiness() || `No ${kind} ${matches ? "matches the search" : "has any of this"}.`;
  const note = rows.length > 0 ? [] : [make("caption", { className: "faint" }, absence)];
  const active = table.contains(document.activeElement) ? document.activeElement : null;
  fill(
    "rows",
    ...note,
    make("thead", {}, make("tr", {}, ...headings)),
    make("tbody", {}, ...elements.values()),
  );
  const successor =
    active instanceof HTMLButtonElement
      ? table.querySelector("[aria-sort] button")
      : table.querySelector("tbody tr");
  if (active && successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  const more = find("more", HTMLButtonElement);
  more.hidden = rows.length <= limit;
  more.textContent = `Show more of ${rows.length}`;
  more.onclick = () => {
    limit *= 4;
    drawTable(selected);
  };
}

/** @param {Selected} selected */
export function drawTable(selected) {
  const kind = state.by === "functions" ? "function" : state.by === "loops" ? "loop" : "line";
  const [code, inputs] = [
    picked(),
    JSON.stringify([selected.key, kind, state.sort, state.search, limit]),
  ];
  if (inputs !== writtenFor) write(selected, kind);
  markRows(elements, (row) => code?.kind === kind && code.row === row);
  const [row, scroller] = [code?.kind === kind && elements.get(code.row), table.parentElement];
  if (row && scroller && state.pick !== shownPick) {
    const top = row.offsetTop - scroller.scrollTop;
    if (top + row.offsetHeight < 0 || top > scroller.clientHeight)
      scroller.scrollTop += top - scroller.clientHeight / 2;
  }
  [writtenFor, shownPick] = [inputs, state.pick];
}
