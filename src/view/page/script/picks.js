// The kinds of code that can be picked, and which costs belong to one of them.

import { NONE, profile } from "page/load.js";
import { underNodes } from "page/query.js";
import { change, state } from "page/state.js";

/**
 * @typedef {"line" | "function" | "loop"} Kind
 * @typedef {{kind: Kind, row: number}} Pick
 */

const { frame, functionRow, lineRow, leafNode, leafNest, leafIsLoops, loopRow, nestParent } =
  profile;
export const ROWS = { line: profile.lines, function: profile.functions, loop: profile.loops };

/**
 * @param {string} text
 * @returns {Pick | null}
 */
export function parsePick(text) {
  const [kind, row] = text.split(":");
  const isKind = kind === "line" || kind === "function" || kind === "loop";
  return isKind && row && ROWS[kind][Number(row)] ? { kind, row: Number(row) } : null;
}

export const picked = () => parsePick(state.pick);

/**
 * @param {Kind} kind
 * @param {number} row
 */
export function pick(kind, row, root = "") {
  change({ pick: `${kind}:${row}`, evidence: "", mark: "", root });
}

/**
 * The function that is picked, or that holds what is.
 * @param {Pick | null} code
 */
export function functionOf(code) {
  if (!code || code.kind === "function") return code?.row ?? NONE;
  return ROWS[code.kind][code.row].function ?? NONE;
}

/**
 * For each leaf, whether it is in the code's self cost, or in its total.
 * @param {Pick} code
 * @param {boolean} isSelf
 */
export function leavesOf({ kind, row }, isSelf) {
  if (kind === "loop") {
    const inside = underNodes((nest) => loopRow[nest] === row, nestParent);
    return leafNest.map((nest, leaf) =>
      isSelf ? Number(loopRow[nest] === row) & leafIsLoops[leaf] : (inside[nest] ?? 0),
    );
  }
  const rows = kind === "line" ? lineRow : functionRow;
  if (isSelf) return leafNode.map((node) => Number(rows[node] === row));
  const under = underNodes((node) => (kind === "line" ? lineRow : frame)[node] === row);
  return leafNode.map((node) => under[node]);
}
