// The inputs, each tied to one part of the state, and the line that says what is picked.

import { fill, find, make } from "page/dom.js";
import { withUnit } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { evidenceNote } from "page/overview.js";
import { functionOf, picked, ROWS } from "page/picks.js";
import { parseNumbers, parseTicks } from "page/ranges.js";
import { CLEARED, change, endGesture, state } from "page/state.js";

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
  ["part", "part"],
  ["weight", "weight"],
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
    return "Write times within the run, such as 2..10, 500ms.. or ..1m30s";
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
    const gesture = key === "search" || key === "depth" ? key : undefined;
    const apply = () => {
      field.setCustomValidity(fault(key, field.value));
      const root = key === "direction" ? "" : state.root;
      if (field.reportValidity()) change({ [key]: field.value, root }, gesture);
    };
    field.addEventListener(gesture ? "input" : "change", apply);
    field.addEventListener("blur", endGesture);
    // In a field, Esc only takes back what was typed.
    field.onkeydown = (event) => {
      if (event.key === "Enter") apply();
      if (event.key !== "Escape") return;
      event.stopPropagation();
      if (key === "search") change({ search: "" });
      field.value = state[key];
      field.setCustomValidity(fault(key, field.value));
    };
  }
  find("selection", HTMLFormElement).onsubmit = (event) => event.preventDefault();
  find("focus", HTMLButtonElement).onclick = () =>
    change({ focus: state.focus ? "" : `${functionOf(picked())}` });
  find("clear", HTMLButtonElement).onclick = () => change(CLEARED);
  addEventListener("keydown", ({ key, defaultPrevented }) => {
    if (key === "Escape" && !defaultPrevented) change(CLEARED);
  });
  const bar = find("selection", HTMLElement);
  new ResizeObserver(() => {
    document.documentElement.style.scrollPaddingTop = `${bar.offsetHeight + 4}px`;
  }).observe(bar);
}

/** @param {import("page/query.js").Selected} selected */
export function drawControls({ metric, total, lanes, focus }) {
  for (const [id, key] of BINDINGS) {
    input(id).value = state[key];
    input(id).setCustomValidity(fault(key, state[key]));
  }
  const code = picked();
  const { name = "", short = "" } =
    profile.functions[focus === NONE ? functionOf(code) : focus] ?? {};
  Object.assign(find("focus", HTMLButtonElement), {
    disabled: !name && !state.focus,
    title: name,
    ariaPressed: `${Boolean(state.focus)}`,
    textContent: `Only stacks with ${short || "the picked function"}`,
  });
  const note = evidenceNote();
  const what = code ? `Picked: the ${code.kind} ${ROWS[code.kind][code.row].short}` : "";
  Object.assign(find("picked", HTMLElement), { textContent: note || what, title: note || what });
  const now = new Map(Object.entries(state));
  find("clear", HTMLButtonElement).disabled = Object.keys(CLEARED).every((key) => !now.get(key));
  const ignored = ["rank", "thread", "time"].filter((key) => fault(key, now.get(key) ?? ""));
  const figure = `${profile.metrics[metric].title}: ${withUnit(metric, total)}`;
  const caveat = ignored.length > 0 ? ` (ignoring an invalid ${ignored.join(" and ")})` : "";
  fill("total", lanes.length > 0 ? figure + caveat : "No thread matches");
}
