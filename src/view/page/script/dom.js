// Making elements and canvases. Text only ever goes in as text.

import { rgb } from "page/format.js";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {(Node | string)[]} children
 */
export function fill(id, ...children) {
  find(id, HTMLElement).replaceChildren(...children);
}

/**
 * @param {string} id
 * @param {import("page/load.js").Swatch[]} swatches
 */
export function fillLegend(id, swatches) {
  const entries = swatches.map(({ name, colour }) => {
    const square = make("i");
    square.style.background = rgb(colour);
    return make("span", {}, square, name);
  });
  fill(id, ...entries);
}

/**
 * A cell with a bar behind its text.
 * @param {string} text
 * @param {number} share
 */
export function shareCell(text, share) {
  const cell = make("td", { className: "share" }, text);
  cell.style.setProperty("--share", `${100 * share}%`);
  return cell;
}

/**
 * Lets rows be chosen by a click, and by the arrows and Enter. The table is one stop for Tab.
 * @param {HTMLTableRowElement} row
 * @param {boolean} isStop
 * @param {() => void} choose
 */
export function makeChoosable(row, isStop, choose) {
  row.tabIndex = isStop ? 0 : -1;
  row.onclick = choose;
  row.onkeydown = (event) => {
    if (event.key === "Enter") return choose();
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    const rows = [...(row.parentElement?.querySelectorAll("tr") ?? [])].filter(
      (other) => other.onclick,
    );
    rows[rows.indexOf(row) + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
  };
}

/**
 * Clears a canvas and gives it this height. Its units are then CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
export function prepare(canvas, height) {
  canvas.style.height = `${height}px`;
  const [width, context] = [canvas.clientWidth, canvas.getContext("2d")];
  if (!context) throw new Error("this browser cannot draw");
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  const { color: foreground, backgroundColor: background } = getComputedStyle(document.body);
  context.fillStyle = context.strokeStyle = foreground;
  return { context, width, foreground, background };
}
