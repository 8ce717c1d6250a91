// Draws every pane from the state, whenever that or the window changes.

import { connectBalance, drawBalance } from "page/balance.js";
import { connectControls, drawControls } from "page/controls.js";
import { find } from "page/dom.js";
import { connectFlame, drawFlame } from "page/flame.js";
import { drawCores, writeOverview } from "page/overview.js";
import { connectPlots, drawPlots } from "page/plots.js";
import { Selected } from "page/query.js";
import { drawSource } from "page/source.js";
import { onChange, state } from "page/state.js";
import { drawTable } from "page/table.js";
import { connectTimeline, drawTimeline } from "page/timeline.js";

/** @type {Selected} */
let selected;
let selectedBy = "";

function draw() {
  const picks = JSON.stringify([state.metric, state.rank, state.thread, state.time, state.focus]);
  if (picks !== selectedBy) [selected, selectedBy] = [new Selected(state), picks];
  for (const drawPane of [drawControls, drawTimeline, drawFlame, drawTable, drawBalance])
    drawPane(selected);
  drawSource(selected);
  drawCores();
  drawPlots();
}

find("loading", HTMLElement).remove();
document.querySelector("main")?.removeAttribute("hidden");
for (const connect of [
  writeOverview,
  connectControls,
  connectTimeline,
  connectPlots,
  connectFlame,
  connectBalance,
])
  connect();
onChange(draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
