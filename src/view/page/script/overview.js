// The summary, the findings with their evidence, and the histogram of core use.

import { fill, find, make, prepare } from "page/dom.js";
import { percent, rgb } from "page/format.js";
import { profile, WALL } from "page/load.js";
import { change, NOTHING_PICKED } from "page/state.js";

const { facts, notes, verdict } = profile.overview;
const MOST_BARS = 16;

/**
 * Shows the place's source, and its wall time on each rank.
 * @param {import("page/load.js").Evidence} place
 */
function showEvidence(place) {
  const isThere = (/** @type {import("page/load.js").Place} */ row) =>
    place.file === null
      ? row.file === null && row.function === place.function
      : row.file === place.file && row.line === place.line;
  const exact = profile.lines.findIndex((row) => isThere(row) && row.callee === place.callee);
  const line = exact >= 0 ? exact : profile.lines.findIndex(isThere);
  const pick =
    line >= 0 ? { line: `${line}` } : { focus: profile.functions[place.function ?? 0].name };
  change({ ...NOTHING_PICKED, ...pick, metric: profile.metrics[WALL].name, by: "lines" });
  find("balance-status", HTMLElement).scrollIntoView({ block: "end" });
}

function showTimeline() {
  change({ ...NOTHING_PICKED, colouring: "category" });
  find("timeline", HTMLElement).focus();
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
  if (!verdict) return;
  const findings = verdict.findings.map(({ text, evidence }) => {
    const links = evidence.map((place) =>
      make("button", { onclick: () => showEvidence(place) }, place.name),
    );
    return make("li", {}, text, ...links, make("button", { onclick: showTimeline }, "Timeline"));
  });
  fill("findings", ...findings);
  const [parallel, balance, communication] = verdict.efficiency.map((share) => percent(share, 1));
  fill(
    "efficiency",
    `Parallel efficiency ${parallel}: load balance ${balance} × communication ${communication}`,
  );
}

export function drawCores() {
  if (!verdict) return;
  const { context, width, foreground } = prepare(find("cores", HTMLCanvasElement), 96);
  const each = Math.ceil(verdict.busyCores.length / MOST_BARS);
  const bars = new Float64Array(Math.ceil(verdict.busyCores.length / each));
  verdict.busyCores.forEach((seconds, cores) => {
    bars[Math.floor(cores / each)] += seconds;
  });
  const [step, highest] = [width / bars.length, Math.max(...bars)];
  context.textAlign = "center";
  bars.forEach((seconds, bar) => {
    const [middle, height] = [(bar + 0.5) * step, (64 * seconds) / highest];
    context.fillStyle = rgb(profile.categories[0].colour);
    context.fillRect(middle - 0.4 * step, 80 - height, 0.8 * step, height);
    context.fillStyle = foreground;
    if (step > 32 || bar % 2 === 0)
      context.fillText(`${bar * each}${each > 1 ? "+" : ""}`, middle, 89);
    if (step > 32 || seconds === highest)
      context.fillText(seconds.toFixed(highest < 100 ? 2 : 0), middle, 73 - height);
  });
}
