// Unpacks what `data.rs` and `columns.rs` wrote.

import { tellApart } from "page/names.js";

/**
 * @typedef {[number, number]} Extent The first position in a column, and the one after the last.
 * @typedef {{name: string, colour: number[]}} Swatch
 * @typedef {{file: number | null, line: number | null, callee: number | null, function: number | null}} Place
 * @typedef {{metric: number, least: number}} RatioPart
 * @typedef {{kind: "ratio", isShare: boolean, factor: number, above: RatioPart, below: RatioPart}} Ratio
 * @typedef {{heading: string, key: string} & (Ratio | {kind: "share", part: "own" | "total"} | {kind: "amount", metric: number})} Figure
 *
 * @typedef {object} Evidence Some code, and how to show its part in a finding.
 * @property {string} name
 * @property {string} note
 * @property {string} pick
 * @property {string} metric
 * @property {string} part
 * @property {string} across
 * @property {string} ranks
 *
 * @typedef {object} Verdict
 * @property {{text: string, ranks: string, evidence: Evidence[]}[]} findings
 * @property {{seconds: number, ranks: string, evidence: Evidence}[]} causes
 * @property {number[]} efficiency
 * @property {number[]} busyCores
 *
 * @typedef {object} Messages
 * @property {{ranks: [number, number], host: string}[]} groups The rows and the columns.
 * @property {{from: number, to: number, messages: number, bytes: number, mark: string}[]} cells
 * @property {{name: string, pick: string, figures: string[]}[]} sites
 * @property {string[]} notes
 *
 * @typedef {object} Lane One thread, or in a large job several.
 * @property {[number, number]} ranks The first and the last rank.
 * @property {[number, number]} numbers The first and the last thread number.
 * @property {number} rankCount
 * @property {number} threadCount
 * @property {string} host
 * @property {boolean} isHelper
 * @property {Extent[]} costs The costs of time, and then those of each counter.
 * @property {number} firstTick
 * @property {Extent} cells
 * @property {Extent[]} bursts Each counter's amounts over time.
 *
 * @typedef {object} Plot
 * @property {string} title
 * @property {"bytes" | "rate" | "percent"} unit
 * @property {{group: string, name: string, rank: number | null, points: [number, number][]}[]} lines A level holds until the next point.
 * @property {{name: string, level: number} | null} [limit]
 *
 * @typedef {object} Metadata
 * @property {{facts: [string, string][], notes: string[], verdict: Verdict | null}} overview
 * @property {{name: string, title: string, unit: string, columns: Figure[]}[]} metrics CPU, wall, then counters and memory.
 * @property {number} firstMetric
 * @property {Record<string, {heading: string, field: string}[]>} nameColumns For each kind of row.
 * @property {Swatch[]} origins
 * @property {Swatch[]} categories
 * @property {{name: string, short: string, module: string, origin: number}[]} functions
 * @property {{path: string, lines: string[] | null}[]} files
 * @property {(Place & {name: string, short: string})[]} lines The rows of the table of lines.
 * @property {{name: string, short: string, function: number, file: number | null, line: number | null, last: number | null, vector: string, isDecoded: boolean}[]} loops
 * @property {Lane[]} lanes
 * @property {Plot[]} plots
 * @property {Messages | null} messages
 * @property {boolean} hasHelpers
 * @property {Extent} window The ticks that the page has.
 * @property {number} tickNanos
 * @property {number} ticks
 *
 * @typedef {"parent" | "frame" | "functionRow" | "lineRow"} OfNodes Each node is before its children.
 * @typedef {"leafNode" | "leafParent" | "leafCategory" | "leafOnCpu"} OfLeaves A leaf is an unfolded path.
 * @typedef {"nestParent" | "loopRow" | "leafNest" | "leafIsLoops"} OfNests A nest is a path of loops.
 * @typedef {Record<OfNodes | OfLeaves | OfNests | "costLeaf" | "cells" | "burstTick" | "burstLeaf", Int32Array>} Indexes
 * @typedef {Metadata & Indexes & Record<"costAmount" | "burstAmount", Float64Array>} Profile
 */

/** Marks a missing value in a column of indexes. */
export const NONE = -1;
export const CPU = 0;
export const WALL = 1;
export const FIRST_COUNTER = 2;

/** @param {string} text */
function unpacked(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

/** @returns {Promise<Profile>} */
async function load() {
  /** @type {Record<string, string>} */
  const parts = JSON.parse(document.getElementById("data")?.textContent ?? "").parts;
  const pieces = Object.entries(parts).map(async ([name, text]) => {
    const bytes = await unpacked(text);
    if (name === "metadata") return JSON.parse(new TextDecoder().decode(bytes));
    return { [name]: name.endsWith("Amount") ? new Float64Array(bytes) : new Int32Array(bytes) };
  });
  return Object.assign({}, ...(await Promise.all(pieces)));
}

export const profile = await load();
for (const rows of [profile.functions, profile.lines, profile.loops]) tellApart(rows);
