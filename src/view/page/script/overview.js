// The summary, the findings and the causes with their evidence, and the histogram of core use.

import { fill, find, make, prepare } from "page/dom.js";
import { percent, rgb } from "page/format.js";
import { profile } from "page/load.js";
import { parsePick } from "page/picks.js";
import { rangeText } from "page/ranges.js";
import { CLEARED, change, state } from "page/state.js";

/** @typedef {import("page/load.js").Evidence} Evidence */

const { facts, notes, verdict } = profile.overview;
const MOST_BARS = 12;
/** @type {Map<string, Evidence>} By what `state.evidence` calls it. */
const evidences = new Map();

/** What the picked evidence, or else the timeline's marks, are to show. */
export function evidenceNote() {
  if (markedFinding())
    return `The timeline marks the ranks and moments of finding ${Number(state.mark) + 1}.`;
  const isWhole = !state.rank && !state.thread && !state.time && !state.focus;
  return (isWhole && evidences.get(state.evidence)?.note) || "";
}

export const markedFinding = () => (state.mark && verdict?.findings[Number(state.mark)]) || null;

/**
 * Its figure is of the whole run, so a click drops the selection.
 * @param {Evidence} place
 * @param {string} evidence
 */
function evidenceButton(place, evidence) {
  const { name, pick, metric, part, across } = place;
  evidences.set(evidence, place);
  const onclick = () => {
    change({ ...CLEARED, pick, evidence, metric, part, across, by: `${parsePick(pick)?.kind}s` });
    find("balance-status", HTMLElement).scrollIntoView({ block: "end" });
  };
  return make("button", { onclick }, name);
}

/** @param {number} number */
function timelineButton(number) {
  const onclick = () => {
    change({ mark: `${number}`, view: "", rows: "" });
    find("timeline", HTMLElement).focus();
  };
  return make("button", { onclick }, "Timeline");
}

export function writeOverview() {
  const [[, command], ...others] = facts;
  document.title = `${command} - hpcrun-rs`;
  fill("command", command);
  fill(
    "facts",
    ...others.flatMap(([label, text]) => [make("dt", {}, label), make("dd", {}, text)]),
  );
  fill("notes", ...notes.map((note) => make("li", {}, note)));
  find("cores-figure", HTMLElement).hidden = !verdict;
  find("causes", HTMLElement).hidden = !verdict?.causes.length;
  if (!verdict) return;
  const findings = verdict.findings.map(({ text, evidence }, number) => {
    const links = evidence.map((place, at) => evidenceButton(place, `finding:${number}:${at}`));
    return make("li", {}, text, ...links, timelineButton(number));
  });
  fill("findings", ...findings);
  const causes = verdict.causes.map(({ seconds, ranks, evidence }, number) =>
    make(
      "tr",
      {},
      make("td", {}, seconds.toFixed(2)),
      make("td", { className: "text" }, evidenceButton(evidence, `cause:${number}`)),
      make("td", { className: "text" }, ranks),
    ),
  );
  fill("cause-rows", ...causes);
  const [parallel, balance, communication] = verdict.efficiency.map((share) => percent(share, 1));
  fill(
    "efficiency",
    `Parallel efficiency ${parallel}: load balance ${balance} × communication ${communication}`,
  );
}

export function drawOverview() {
  if (!verdict) return;
  const canvas = find("cores", HTMLCanvasElement);
  const { context, width, foreground } = prepare(canvas, 96);
  const most = verdict.busyCores.length - 1;
  const each = Math.max(1, Math.ceil(most / (most < 100 ? MOST_BARS : MOST_BARS / 2)));
  // The time in which no core works is a bar of its own.
  const groups = Map.groupBy(verdict.busyCores.keys(), (cores) => Math.ceil(cores / each));
  const bars = [...groups.values()].map((cores) => ({
    name: rangeText([cores[0], cores[cores.length - 1]]),
    seconds: cores.reduce((sum, own) => sum + verdict.busyCores[own], 0),
  }));
  const [step, highest] = [width / bars.length, Math.max(...bars.map(({ seconds }) => seconds))];
  const text = (/** @type {number} */ seconds) => seconds.toFixed(highest < 10 ? 2 : 0);
  canvas.ariaLabel = bars
    .map(({ name, seconds }) => `${name} cores: ${text(seconds)} s`)
    .join(", ");
  context.textAlign = "center";
  bars.forEach(({ name, seconds }, bar) => {
    const [middle, height] = [(bar + 0.5) * step, (64 * seconds) / highest];
    context.fillStyle = rgb(profile.categories[0].colour);
    context.fillRect(middle - 0.4 * step, 80 - height, 0.8 * step, height);
    context.fillStyle = foreground;
    context.fillText(name, middle, 89, step - 2);
    if (seconds > highest / 100) context.fillText(text(seconds), middle, 73 - height, step - 1);
  });
}
