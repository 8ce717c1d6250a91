// Draws every pane from the state, whenever that or the window changes.

import { connectBalance, drawBalance } from "page/balance.js";
import { connectControls, drawControls } from "page/controls.js";
import { find } from "page/dom.js";
import { connectFlame, drawFlame } from "page/flame.js";
import { connectMatrix, drawMatrix } from "page/matrix.js";
import { drawOverview, writeOverview } from "page/overview.js";
import { connectPlots, drawPlots } from "page/plots.js";
import { Selected } from "page/query.js";
import { drawSearch } from "page/search.js";
import { drawSource } from "page/source.js";
import { onChange, state } from "page/state.js";
import { drawTable } from "page/table.js";
import { connectTimeline, drawTimeline } from "page/timeline.js";
import { connectZoom, drawZoom } from "page/zoom.js";

/** @type {Selected} */
let selected;

function draw() {
  if (selected?.key !== Selected.keyOf(state)) selected = new Selected(state);
  for (const drawPane of [
    drawControls,
    drawSearch,
    drawOverview,
    drawZoom,
    drawTimeline,
    drawPlots,
    drawFlame,
    drawTable,
    drawSource,
    drawBalance,
    drawMatrix,
  ])
    drawPane(selected);
}

find("loading", HTMLElement).remove();
document.querySelector("main")?.removeAttribute("hidden");
for (const connect of [
  writeOverview,
  connectControls,
  connectZoom,
  connectTimeline,
  connectPlots,
  connectFlame,
  connectBalance,
  connectMatrix,
])
  connect();
onChange(draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
