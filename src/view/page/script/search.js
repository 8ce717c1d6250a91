// What the search finds among the names that the tables show.

import { fill } from "page/dom.js";
import { counted, percent } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { ROWS } from "page/picks.js";
import { underNodes } from "page/query.js";
import { state } from "page/state.js";

/** @typedef {import("page/picks.js").Kind} Kind */

/** @type {Kind[]} */
const KINDS = ["line", "function", "loop"];
/** @type {{text: string, found: Record<string, boolean[]>}} */
let latest = { text: "", found: {} };

/** For each kind of code, whether each row matches. `null` without a search. */
export function found() {
  const text = state.search.trim().toLowerCase();
  if (!text) return null;
  if (text !== latest.text) {
    const has = (/** @type {{name: string, short: string}} */ { name, short }) =>
      name.toLowerCase().includes(text) || short.toLowerCase().includes(text);
    const functions = profile.functions.map(has);
    /** @type {(row: {name: string, short: string, function: number | null}) => boolean} */
    const matches = (row) => has(row) || functions[row.function ?? NONE] === true;
    const rows = {
      line: ROWS.line.map(matches),
      function: functions,
      loop: ROWS.loop.map(matches),
    };
    latest = { text, found: rows };
  }
  return latest.found;
}

/** For each node, whether its function or its line matches. */
export function foundNodes() {
  const all = found();
  const { frame, lineRow } = profile;
  return (
    all && frame.map((id, node) => Number(all.function[id] || all.line[lineRow[node]] === true))
  );
}

/** @param {import("page/query.js").Selected} selected */
export function drawSearch(selected) {
  const [all, nodes] = [found(), foundNodes()];
  if (!all || !nodes) return fill("matched");
  const counts = KINDS.flatMap((kind) => {
    const count = selected.listed(kind).filter((row) => all[kind][row]).length;
    return count > 0 ? [counted(count, kind)] : [];
  });
  const marks = underNodes((node) => nodes[node] === 1);
  const cost = selected.main.own.reduce((sum, own, node) => sum + own * marks[node], 0);
  const share = cost < selected.total / 2000 ? "under 0.1%" : percent(cost, selected.total);
  const text = `Found ${counts.join(", ")}${cost > 0 ? `: ${share} with all that they call` : ""}`;
  fill("matched", counts.length > 0 ? text : "Nothing in the selection matches");
}
