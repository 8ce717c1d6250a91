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
 * A double click is one choice.
 * @param {HTMLElement} element
 * @param {(event: MouseEvent) => unknown} choose
 */
export function onChoice(element, choose) {
  element.onclick = (event) => {
    if (event.detail < 2) choose(event);
  };
}

/**
 * Keys with Ctrl, Alt or Meta stay the browser's, and so does one whose action returns false.
 * @param {HTMLElement} element
 * @param {Record<string, (event: KeyboardEvent) => unknown>} actions
 */
export function onKeys(element, actions) {
  element.onkeydown = (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey || !Object.hasOwn(actions, event.key))
      return;
    if (actions[event.key](event) !== false) event.preventDefault();
  };
}

/**
 * Lets a row be chosen by a click, and by the arrows and Enter. Selecting its text is no click.
 * @param {HTMLTableRowElement} row
 * @param {() => void} choose
 */
export function makeChoosable(row, choose) {
  row.tabIndex = -1;
  onChoice(row, () => {
    const selection = getSelection();
    if (selection?.isCollapsed || !selection?.containsNode(row, true)) choose();
  });
  const moveTo = (/** @type {(place: number, count: number) => number} */ next) => () => {
    const rows = [...(row.parentElement?.querySelectorAll("tr") ?? [])].filter(
      (own) => own.onclick,
    );
    const other = rows[next(rows.indexOf(row), rows.length)] ?? row;
    [row.tabIndex, other.tabIndex] = [-1, 0];
    other.focus({ preventScroll: true });
    other.cells[0].scrollIntoView({ block: "nearest" });
  };
  onKeys(row, {
    Enter: choose,
    ArrowUp: moveTo((place) => place - 1),
    ArrowDown: moveTo((place) => place + 1),
    Home: moveTo(() => 0),
    End: moveTo((_, count) => count - 1),
  });
}

/**
 * Marks the picked rows. One row of the table is a stop for Tab.
 * @template Key
 * @param {Map<Key, HTMLTableRowElement>} rows
 * @param {(key: Key) => boolean} isPicked
 */
export function markRows(rows, isPicked) {
  for (const [key, row] of rows) {
    if (isPicked(key) !== (row.ariaCurrent === "true")) row.ariaCurrent = `${isPicked(key)}`;
  }
  const choosable = [...rows.values()].filter((row) => row.onclick);
  const stop = choosable.find((row) => row.ariaCurrent === "true") ?? choosable[0];
  for (const row of choosable) row.tabIndex = row === stop ? 0 : -1;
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
