// The inputs, each tied to one part of the state.

import { fill, find, make } from "page/dom.js";
import { withUnit } from "page/format.js";
import { profile } from "page/load.js";
import { change, NOTHING_PICKED, parseNumbers, parseTicks, state } from "page/state.js";

/** @type {[string, keyof typeof state][]} */
const BINDINGS = [
  ["metric", "metric"],
  ["ranks", "rank"],
  ["threads", "thread"],
  ["time", "time"],
  ["colouring", "colouring"],
  ["depth", "depth"],
  ["direction", "direction"],
  ["search", "search"],
  ["by", "by"],
  ["across", "across"],
];

/** @param {string} id */
function input(id) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ (find(id, HTMLElement));
}

/**
 * What is wrong with the text, or "" if it is valid.
 * @param {string} key
 * @param {string} text
 */
function fault(key, text) {
  if (key === "time" && text.trim() && !parseTicks(text))
    return "Write seconds within the run, such as 2..10 or 2..";
  if ((key === "rank" || key === "thread") && !parseNumbers(text))
    return "Write numbers and rising ranges, such as 0,4-7,12-";
  return "";
}

export function connectControls() {
  fill(
    "metric",
    ...profile.metrics.map(({ name, title }) => make("option", { value: name }, title)),
  );
  for (const [id, key] of BINDINGS) {
    const field = input(id);
    const isTyped = key === "search" || key === "depth";
    field.addEventListener(isTyped ? "input" : "change", () => {
      field.setCustomValidity(fault(key, field.value));
      if (field.reportValidity()) change({ [key]: field.value }, isTyped);
    });
  }
  find("selection", HTMLFormElement).onsubmit = (event) => event.preventDefault();
  find("focus", HTMLButtonElement).onclick = () => change({ focus: "" });
  find("clear", HTMLButtonElement).onclick = () => change(NOTHING_PICKED);
  addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape" && target !== input("search")) change(NOTHING_PICKED);
  });
}

/** @param {import("page/query.js").Selected} selected */
export function drawControls({ metric, total, lanes }) {
  for (const [id, key] of BINDINGS) {
    input(id).value = state[key];
    input(id).setCustomValidity(fault(key, state[key]));
  }
  const focused = profile.functions.find(({ name }) => name === state.focus);
  find("focus", HTMLButtonElement).hidden = !state.focus;
  fill("focus", `Stacks with ${(focused?.short ?? state.focus).slice(0, 60)} ×`);
  const picks = [state.rank, state.thread, state.time, state.focus, state.line, state.view];
  find("clear", HTMLButtonElement).disabled = picks.every((pick) => !pick);
  const ignored = ["rank", "thread", "time"].filter((key) =>
    fault(key, new Map(Object.entries(state)).get(key) ?? ""),
  );
  const figure = `${profile.metrics[metric].title}: ${withUnit(metric, total)}`;
  const caveat = ignored.length > 0 ? ` (ignoring an invalid ${ignored.join(" and ")})` : "";
  fill("total", lanes.length > 0 ? figure + caveat : "No thread matches");
}
