// The source pane: the picked line, or else the hottest, with the cost of those around it.

import { fill, find, make, makeChoosable, shareCell } from "page/dom.js";
import { percent } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { sumBy } from "page/query.js";
import { change, state } from "page/state.js";

const { lines, lineRow, files } = profile;
/** Lines shown on each side. More would slow every click. */
const AROUND = 150;
const ABSENCE = lines.some(({ line }) => line !== null)
  ? "What is picked has no source line."
  : "Nothing here has a source line. Build the program with -g to see its source.";

/**
 * The position among the rows of lines that the pane opens at.
 * @param {Float64Array} own
 */
function rowToShow(own) {
  if (state.line && lines[Number(state.line)]) return Number(state.line);
  const rank = (/** @type {number} */ row) =>
    Number(profile.functions[lines[row].function ?? NONE]?.name === state.focus);
  const rows = [...lines.keys()].filter((row) => lines[row].line !== null && own[row] > 0);
  return rows.reduce(
    (best, row) =>
      rank(row) > rank(best) || (rank(row) === rank(best) && own[row] > own[best]) ? row : best,
    rows[0] ?? NONE,
  );
}

/**
 * @param {import("page/query.js").Selected} selected
 * @param {number} [centre] The line to show, if not the picked one.
 */
export function drawSource(selected, centre) {
  const byRow = sumBy(selected.main, lineRow, lines.length).own;
  const { file = null, line = null } = lines[rowToShow(byRow)] ?? {};
  if (file === null || line === null) {
    fill("source-path");
    return fill("source", make("tr", {}, make("td", { className: "code faint" }, ABSENCE)));
  }
  const [{ path, lines: text }, rowOfLine] = [files[file], new Map()];
  lines.forEach((row, index) => {
    if (row.file === file && byRow[index] >= (byRow[rowOfLine.get(row.line)] ?? 0))
      rowOfLine.set(row.line, index);
  });
  const known = [...rowOfLine.keys()].sort((a, b) => a - b);
  const places = new Map(known.map((number, place) => [number, place]));
  const keys = lineRow.map((row) =>
    row !== NONE && lines[row].file === file ? (places.get(lines[row].line) ?? NONE) : NONE,
  );
  const { own, total } = sumBy(selected.main, keys, known.length);
  const [middle, last] = [centre ?? line, Math.max(text?.length ?? 0, line)];
  const [first, end] = [Math.max(1, middle - AROUND), Math.min(last, middle + AROUND)];
  const numbers = text ? Array.from({ length: end - first + 1 }, (_, step) => first + step) : known;
  const shown = (/** @type {number} */ cost) => (cost > 0 ? percent(cost, selected.total) : "");
  const rows = numbers.map((number) => {
    const place = places.get(number) ?? NONE;
    const row = make(
      "tr",
      { ariaCurrent: `${number === line}` },
      shareCell(shown(own[place]), (own[place] ?? 0) / selected.total),
      make("td", { className: "faint" }, shown(total[place])),
      make("td", { className: "faint" }, `${number}`),
      make("td", { className: "code" }, text?.[number - 1] ?? ""),
    );
    if (place !== NONE)
      makeChoosable(row, number === line, () => change({ line: `${rowOfLine.get(number)}` }));
    return row;
  });
  const onward = (/** @type {string} */ label, /** @type {number} */ to) =>
    make(
      "tr",
      {},
      make(
        "td",
        { colSpan: 4, className: "text" },
        make("button", { onclick: () => drawSource(selected, to) }, label),
      ),
    );
  const head = make(
    "tr",
    {},
    ...["Self", "Total", "Line", ""].map((heading) => make("th", {}, heading)),
  );
  const [before, after] = [
    text && first > 1 ? [onward("Earlier lines", first)] : [],
    text && end < last ? [onward("Later lines", end)] : [],
  ];
  const scroller = find("source-scroller", HTMLElement);
  const hadFocus = scroller.contains(document.activeElement);
  fill("source-path", path, text ? "" : " (its text is not in this profile)");
  fill("source", make("thead", {}, head), make("tbody", {}, ...before, ...rows, ...after));
  const target = rows[numbers.indexOf(middle)];
  scroller.scrollTop = (target?.offsetTop ?? 0) - scroller.clientHeight / 2;
  if (hadFocus) (target?.onclick ? target : scroller).focus({ preventScroll: true });
}
