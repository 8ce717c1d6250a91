// Uses the page of a profile as a person would, and compares its figures with those of `report`.
// Usage: node page.js PROFILE PAGE

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { open } from "./browser.js";

const [directory, file] = process.argv.slice(2);
const { browser, page, faults } = await open(file);

const picks = () => Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
const text = (selector) => page.locator(selector).first().textContent();

/** The name of the function whose stacks are selected. */
let focus = "";

function json(...command) {
  const others = picks();
  const options = ["rank", "thread", "time", "metric"].flatMap((key) =>
    others[key] ? [`--${key}`, others[key]] : [],
  );
  if (others.focus) options.push("--focus", `^${focus.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`);
  return JSON.parse(
    execFileSync("hpcrun-rs", [...command, directory, "--format", "json", ...options]),
  );
}

function assertShown(shown, truth, what) {
  const step = 10 ** -(/\.(\d+)/.exec(shown)?.[1].length ?? 0);
  assert.ok(
    Math.abs(Number.parseFloat(shown) - truth) <= 0.501 * step,
    `${what}: ${shown}, not ${truth}, at ${page.url()}`,
  );
}

/** Returns the rows of the page's table. */
async function assertEqualsReport() {
  const report = json("report", "-n", "0", "--by", (picks().by ?? "lines").slice(0, -1));
  while (await page.isVisible("#more")) await page.click("#more");
  const rows = await page.$$eval("#rows tbody tr", (all) =>
    all.map((row) => [
      row.querySelector(".text").title,
      ...[...row.cells].map((cell) => cell.textContent),
    ]),
  );
  const expected = report.rows.filter(
    (row) => row.total > 0 && (row.self > 0 || row.line || picks().by),
  );
  const names = (all) => all.map((row) => row.name ?? row[0]).sort();
  assert.ok(rows.length > 0);
  assert.deepEqual(names(rows), names(expected), page.url());
  for (const [name, share, own, total] of rows.filter(
    ([name]) => names(rows).indexOf(name) === names(rows).lastIndexOf(name),
  )) {
    const truth = expected.find((row) => row.name === name);
    assertShown(own, truth.self, name);
    assertShown(share, (100 * truth.self) / report.total, name);
    assertShown(total, (100 * truth.total) / report.total, name);
  }
  assertShown((await text("#total")).split(": ")[1], report.total, "the total");
  return rows;
}

const everything = await assertEqualsReport();

// A finding leads to its line, which is then compared across ranks.
await page
  .locator("#findings button", { hasText: /^extra/ })
  .first()
  .click();
assert.match(await text('#source [aria-current="true"]'), /LINE extra/);
const spread = json("balance", "-n", "0").rows.find(
  ({ name }) => name === everything.find((row) => row.at(-1) === "extra")[0],
);
const [, least, mean, most, holder] = /min (\S+) .* mean (\S+) .* max (\S+) s \(rank (\d+)/.exec(
  await text("#spread"),
);
for (const [shown, key] of [
  [least, "min"],
  [mean, "mean"],
  [most, "max"],
])
  assertShown(shown, spread[key], key);
assert.equal(holder, spread.max_at);
await assertEqualsReport();
await page.click("#clear");
await page.selectOption("#metric", "cpu");
assert.deepEqual([picks(), await assertEqualsReport()], [{}, everything]);

// Pick a rank, drag a time range, click the top line and see its source.
await page.locator("#timeline").scrollIntoViewIfNeeded();
const box = await page.locator("#timeline").boundingBox();
await page.mouse.click(box.x + 40, box.y + 39);
assert.equal(picks().rank, "1");
await assertEqualsReport();
const { width } = box;
await page.mouse.move(box.x + 0.6 * width, box.y + 10);
await page.mouse.down();
await page.mouse.move(box.x + 0.9 * width, box.y + 10, { steps: 3 });
await page.mouse.up();
assert.match(picks().time, /^[\d.]+\.\.[\d.]+$/);
const narrowed = await assertEqualsReport();
await page
  .locator("#rows tbody tr")
  .filter({ hasText: /\.c:\d/ })
  .first()
  .click();
const hottest = json("report").rows.find((row) => row.line);
assert.ok((await text('#source [aria-current="true"]')).includes(hottest.source));
assert.ok((await text("#source")).includes("</script><img src=x onerror=fail()>"));
await page.reload();
await page.waitForSelector("#rows th");
assert.deepEqual(await assertEqualsReport(), narrowed);
for (const metric of ["wall", "task-clock"]) {
  await page.selectOption("#metric", metric);
  if (metric === "wall") await assertEqualsReport();
  else
    assertShown(
      `${Number.parseFloat((await text("#total")).split(": ")[1])}`,
      json("report").total / ((await text("#total")).endsWith("G") ? 1e9 : 1e6),
      metric,
    );
}
await page.selectOption("#metric", "wall");

// Loops follow the picks too, and a click on one opens its hottest line.
await page.selectOption("#by", "loops");
const [[loop, , , , ...words]] = await assertEqualsReport();
const { first_line, last_line, vector } = json("report", "--by", "loop").rows.find(
  ({ name }) => name === loop,
);
assert.ok(words.at(-2).startsWith(vector));
await page.locator("#rows tbody tr").first().click();
const opened = Number(await text('#source [aria-current="true"] td:nth-child(4)'));
assert.ok(first_line <= opened && opened <= last_line);
await page.selectOption("#by", "lines");

// A helper thread has wall time only when it is picked.
await page.click("#clear");
await page.fill("#threads", "1");
await page.keyboard.press("Enter");
await assertEqualsReport();

// The keyboard alone picks a function, a time and a thread.
await page.click("#clear");
await page.selectOption("#by", "functions");
await page.selectOption("#direction", "bottom-up");
await page.focus("#flame");
for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
await page.click("#focus");
focus = await page.getAttribute("#focus", "title");
assert.ok(picks().focus);
await assertEqualsReport();
await page.click("#focus");
await page.focus("#timeline");
for (const key of [
  ...Array(30).fill("ArrowRight"),
  ...Array(9).fill("Shift+ArrowRight"),
  "+",
  "Enter",
  "Enter",
]) {
  await page.keyboard.press(key);
}
assert.deepEqual(
  [picks().rank, picks().thread, Boolean(picks().time && picks().view)],
  ["0", "0", true],
);
await assertEqualsReport();

await page.keyboard.press("Escape");
await page.getByRole("button", { name: "Function", exact: true }).click();
const sorted = (await assertEqualsReport()).map((row) => row.at(-2));
assert.deepEqual(sorted, sorted.toSorted(new Intl.Collator("en", { numeric: true }).compare));
await page.fill("#search", " EXTRA");
const { rows, total } = json("report", "--by", "function");
assertShown(
  (await text("#matched")).split(": ")[1],
  (100 * rows.find(({ name }) => name === "extra").total) / total,
  "the search",
);
await page.selectOption("#colouring", "function");
assert.match(await text("#timeline-legend"), /extra/);
await page.fill("#depth", "1");
assert.match(await text("#timeline-legend"), /^_start/);

await page.fill("#ranks", "7-2");
await page.keyboard.press("Enter");
assert.match(await page.$eval("#ranks", (input) => input.validationMessage), /rising ranges/);
await page.goto(
  `${page.url().split("#")[0]}#rank=99&time=x&pick=line:1e9&mark=7&root=x&rows=z&metric=%3Cb%3E&focus=nothing&view=5..1`,
);
await page.waitForFunction(
  () => document.getElementById("total").textContent === "No thread matches",
);
await page.emulateMedia({ colorScheme: "dark" });
assert.notEqual(
  await page.$eval("body", (body) => getComputedStyle(body).backgroundColor),
  "rgb(255, 255, 255)",
);

assert.deepEqual(faults, []);
await browser.close();
