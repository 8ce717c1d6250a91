// Clicks and types in the pages of the stored runs, with one check for each way in which a page can mislead.
// Usage: node usage.js chromium|firefox light|dark, in a folder that has NAME.html beside each run NAME.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { launch, visit } from "./browser.js";

const [browserName, scheme] = process.argv.slice(2);
const browser = await launch(browserName, scheme);
const opened = new Map();
let page;

/** Runs `check` on the page of this run, with nothing picked. */
function on(name, title, check) {
  return test(title, async () => {
    if (!opened.has(name))
      opened.set(name, await visit(browser, `${name}.html`, { colorScheme: scheme }));
    page = opened.get(name).page;
    page.setDefaultTimeout(20_000);
    await page.bringToFront();
    await page.evaluate(() => {
      document.activeElement.blur();
      location.hash = "";
    });
    await stateIs({});
    await check();
    assert.deepEqual(opened.get(name).faults, []);
  });
}

const json = (...words) => JSON.parse(execFileSync("hpcrun-rs", [...words, "--format", "json"]));
const text = (selector) => page.locator(selector).first().textContent();
const state = () =>
  page.evaluate(() => Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
const rows = (selector = "#rows tbody tr") =>
  page.$$eval(selector, (all) => all.map((row) => [...row.cells].map((cell) => cell.textContent)));
const row = (name) =>
  page
    .locator("#rows tbody tr")
    .filter({ has: page.getByText(name, { exact: true }) })
    .first();
const press = async (...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};
const steps = () => page.evaluate(() => history.length);
const near = (shown, truth, step = 0.011) =>
  assert.ok(Math.abs(Number.parseFloat(shown) - truth) < step, `${shown}, not ${truth}`);

/** The page handles a change of its address a moment later. */
async function stateIs(expected) {
  await page.waitForFunction(
    (hash) => location.hash.slice(1) === hash,
    `${new URLSearchParams(expected)}`,
  );
  await page.evaluate(() => new Promise((done) => setTimeout(done, 30)));
}

async function type(selector, value) {
  await page.fill(selector, value);
  await press("Enter");
}

/** A point in an element that is in view. `x` is a share of its width. */
async function at(selector, x, y) {
  await page.locator(selector).scrollIntoViewIfNeeded();
  const box = await page.locator(selector).boundingBox();
  return [box.x + x * box.width, box.y + y];
}

async function drag(from, to, beforeRelease = async () => {}) {
  await page.mouse.move(...from);
  await page.mouse.down();
  await page.mouse.move(...to, { steps: 3 });
  await beforeRelease();
  await page.mouse.up();
}

/** Firefox's driver counts each press as a first one, so there the second is sent as an event. */
async function doubleClick(point) {
  if (browserName === "chromium") return page.mouse.dblclick(...point);
  await page.mouse.click(...point);
  await page.evaluate(([clientX, clientY]) => {
    const second = new MouseEvent("click", { clientX, clientY, detail: 2, bubbles: true });
    document.elementFromPoint(clientX, clientY).dispatchEvent(second);
  }, point);
}

/** For each of so many bands of a canvas, how many pixels have a solid colour. */
const solid = (selector, bands) =>
  page.$eval(
    selector,
    (canvas, count) =>
      Array.from({ length: count }, (_, band) => {
        const { data } = canvas.getContext("2d").getImageData(80, 26 * band, canvas.width - 80, 25);
        return data.filter((value, place) => place % 4 === 3 && value === 255).length;
      }),
    bands,
  );

/** Where every pane is, and how far each has been scrolled. */
const layout = () =>
  page.$$eval("section, canvas:not(#flame), .scroller, #selection button, #rows tr", (all) =>
    all.map((one) =>
      [one.getBoundingClientRect().top, one.getBoundingClientRect().height, one.scrollTop].join(),
    ),
  );

await on("heat", "the page has the colours that were asked for", async () => {
  const paper = await page.$eval("body", (body) => getComputedStyle(body).backgroundColor);
  assert.equal(paper === "rgb(255, 255, 255)", scheme === "light");
});

await on("heat", "the evidence of a loop has its finding's figure", async () => {
  const { seconds } = json("diagnose", "heat").findings.find(({ kind }) => kind === "scalar_loop");
  const finding = page.locator("#findings li", { hasText: "Not vectorised" });
  let sum = 0;
  for (const loop of ["heat.c:28-29", "heat.c:22-23"]) {
    await finding.getByRole("button", { name: loop }).click();
    const own = Number((await rows('#rows [aria-current="true"]'))[0][1]);
    near(/sum (\S+)/.exec(await text("#spread"))[1], own);
    sum += own;
  }
  near(sum, seconds);
  assert.deepEqual(
    (await rows('#source [aria-current="true"]')).map((own) => own[3]),
    ["22", "23"],
  );
});

await on("heat", "a line has one Self in the table and in the source", async () => {
  await row("heat.c:29").click();
  const [[self, , total]] = await rows('#rows [aria-current="true"]');
  const [[inSource, calls, totalInSource]] = await rows('#source [aria-current="true"]');
  assert.deepEqual([inSource, totalInSource], [self, total]);
  near(calls, Number.parseFloat(total) - Number.parseFloat(self), 0.11);
});

await on("heat", "the bars have the sums of report --by rank", async () => {
  await page.selectOption("#metric", "page-faults");
  await page.selectOption("#by", "functions");
  await row("[unsampled]").click();
  const ranks = json(
    "report",
    "heat",
    "--by",
    "rank",
    "--metric",
    "page-faults",
    "--focus",
    "unsampled",
  ).rows;
  const [, least, most] = /min (\d+).*max (\d+)/.exec(await text("#spread"));
  assert.deepEqual(
    [Number(most), Number(least)],
    ranks.map(({ self }) => self),
  );
  assert.ok(most > 0);
});

await on("heat", "a double click picks what was clicked, and nothing moves", async () => {
  const targets = [
    [() => at("#flame", 0.92, 63), "the function heat"],
    [() => at("#rows tbody tr:nth-child(3)", 0.5, 8), "the line heat.c:29 > exp"],
    [() => at('#source [aria-current="true"]', 0.2, -8), "the line heat.c:28"],
    [() => at("#timeline", 0.5, 60), "the line heat.c:28"],
    [() => at("#balance", 0.3, 100), "the line heat.c:28"],
  ];
  for (const [number, [place, picked]] of targets.entries()) {
    const point = await place();
    // A selection of ranks changes the table's rows, and only those.
    const panes = async () => (await layout()).slice(0, number < 3 ? undefined : 11);
    const [before, count] = [await panes(), await steps()];
    await doubleClick(point);
    assert.equal(await text("#picked"), `Picked: ${picked}`);
    assert.deepEqual([await panes(), await steps()], [before, count + 1], `target ${number}`);
    const { rank, thread } = await state();
    assert.deepEqual([rank, thread], [{ 3: "1", 4: "0" }[number], undefined]);
  }
});

await on("heat", "a click picks that one thing", async () => {
  await page.selectOption("#by", "functions");
  const starts = page.locator("#rows tbody tr", { has: page.locator('[title="_start"]') });
  assert.equal(await starts.count(), 2);
  await starts.last().click();
  assert.equal((await rows('#rows [aria-current="true"]')).length, 1);
  assert.match(await text("#source"), /no source line/);
  const before = await state();
  await page.mouse.click(...(await at("#timeline", 0.5, 4 * 26 + 9)));
  assert.deepEqual(await state(), before);
});

await on("heat", "bottom-up has the picked function as its root", async () => {
  await page.selectOption("#by", "functions");
  await row("diffuse").click();
  const [[, , total]] = await rows('#rows [aria-current="true"]');
  await page.selectOption("#direction", "bottom-up");
  for (const [x, y, name] of [
    [0.02, 9, "diffuse"],
    [0.98, 9, "diffuse"],
    [0.5, 27, "main"],
  ]) {
    await page.mouse.click(...(await at("#flame", x, y)));
    assert.match(await text("#flame-status"), new RegExp(`^This box: ${total} .* ${name} `));
  }
});

await on("heat", "the search finds what the table shows, and clears", async () => {
  await page.fill("#search", "exp");
  await page.click("#clear");
  assert.deepEqual([await page.inputValue("#search"), await text("#matched")], ["", ""]);
  const all = await solid("#flame", 3);
  await page.fill("#search", "HEAT.c:23 ");
  const found = await rows();
  assert.deepEqual(
    found.map((own) => own[4]),
    ["heat.c:23", "heat.c:23 > [kernel]"],
  );
  near(
    /^Found 2 lines: (\S+)%/.exec(await text("#matched"))[1],
    Number.parseFloat(found[0][0]) + Number.parseFloat(found[1][0]),
    0.11,
  );
  assert.deepEqual(await solid("#flame", 3), all);
  await page.fill("#search", "mpi_final");
  assert.match(await text("#matched"), /^Found .*1 function: (under )?0\.[1-9]%/);
  await page.fill("#search", "no such name");
  assert.match(await text("#rows caption"), /No line matches/);
});

await on("threads", "each visible change is one step back", async () => {
  const seen = [await state()];
  const gestures = [
    () => page.locator("#search").pressSequentially("heat"),
    () => page.click("#zoom-in"),
    () =>
      page.focus("#timeline").then(() => press("ArrowRight", ...Array(4).fill("Shift+ArrowRight"))),
    () => press("Escape", "Escape"),
  ];
  for (const gesture of gestures) {
    await gesture();
    assert.notDeepEqual(await state(), seen.at(-1));
    seen.push(await state());
  }
  for (const expected of seen.reverse().slice(1)) {
    await page.evaluate(() => history.back());
    await stateIs(expected);
  }
});

await on("threads", "the time in which no core works is a bar of its own", async () => {
  const { seconds_by_busy_cores: seconds } = json("diagnose", "threads");
  const [, none] = /^0 cores: (\S+) s, 1-4 cores/.exec(
    await page.getAttribute("#cores", "aria-label"),
  );
  near(none, seconds[0]);
});

await on("heat", "keys do what they do elsewhere", async () => {
  await row("heat.c:23").click();
  const before = await state();
  const isSwallowed = (key) =>
    page.$eval(
      "#timeline",
      (canvas, own) =>
        !canvas.dispatchEvent(new KeyboardEvent("keydown", { ...own, cancelable: true })),
      key,
    );
  assert.ok(
    !(await isSwallowed({ key: "ArrowLeft", altKey: true })) &&
      !(await isSwallowed({ key: "+", ctrlKey: true })),
  );
  assert.ok(await isSwallowed({ key: "ArrowLeft" }));
  await page.locator("#ranks").pressSequentially("1");
  await press("Escape");
  assert.equal(await page.inputValue("#ranks"), "");
  await drag(await at("#timeline", 0.3, 9), await at("#timeline", 0.6, 9), () => press("Escape"));
  assert.deepEqual(await state(), before);
  await page.setViewportSize({ width: 1024, height: 640 });
  await row("heat.c:23").click();
  for (const keys of [
    Array(14).fill("ArrowDown"),
    ["Enter"],
    Array(13).fill("ArrowUp"),
    ["End", "ArrowDown"],
    ["Home"],
  ]) {
    await press(...keys);
    const isSeen = await page.evaluate(() => {
      const { left, top, height } = document.activeElement.getBoundingClientRect();
      return (
        document.elementFromPoint(left + 9, top + height / 2)?.closest("#rows tbody tr") ===
        document.activeElement
      );
    });
    assert.ok(isSeen, keys[0]);
  }
  await page.setViewportSize({ width: 1400, height: 1300 });
});

await on("heat", "zoom goes to the selected time, pans and resets", async () => {
  await type("#time", "1000MS..0m2s");
  near(
    (await text("#total")).split(": ")[1],
    json("report", "heat", "--time", "1000MS..0m2s").total,
  );
  await page.click("#zoom-in");
  const edges = async () => (await state()).view.split("..").map(Number);
  (await edges()).forEach((edge, number) => {
    near(edge, number + 1);
  });
  await page.mouse.click(...(await at("#pan", 0.9, 8)));
  const [start, end] = await edges();
  assert.ok(start > 1.5 && Math.abs(end - start - 1) < 0.01, `${start}..${end}`);
  await page.click("#zoom-reset");
  assert.equal((await state()).view, undefined);
});

await on("heat", "colours stay, and labels are true", async () => {
  await page.selectOption("#colouring", "function");
  const legend = () =>
    page.$$eval("#timeline-legend span", (all) =>
      all.map((own) => own.textContent + own.firstChild.style.background),
    );
  const before = await legend();
  await type("#ranks", "1");
  await type("#time", "2..");
  assert.deepEqual(await legend(), before);
  assert.match(await text("#spread"), /on all ranks: min .*\(rank \d\)/);
  await type("#ranks", "9");
  assert.match(await text("#rows caption"), /selection is empty/);
});

await on("part", "a page of a part names that part", async () => {
  assert.match(await text("#facts"), /Selection--rank 1 --time 1s\.\.2s\./);
  assert.equal(await page.inputValue("#across"), "threads");
});

await on("heat", "source text can be selected and copied", async () => {
  const before = await state();
  const line = '#source [aria-current="true"] .code';
  await drag(await at(line, 0.02, -9), await at(line, 0.5, 9));
  assert.match(
    await page.evaluate(() => getSelection().toString()),
    /for \(int j = 1; j < COLUMNS - 1; j\+\+\)\s+next\[i\]\[j\]/,
  );
  assert.deepEqual(await state(), before);
});

await on("ring", "the causes are there, each with its evidence", async () => {
  const [cause] = json("diagnose", "ring").causes;
  const [[seconds, name, ranks]] = await rows("#cause-rows tr");
  assert.deepEqual([name, ranks], [`extra (ring.cpp:${cause.line})`, "3"]);
  near(seconds, cause.seconds);
  await page.locator("#cause-rows button").first().click();
  assert.ok((await text("#picked")).includes(`causes ${seconds} s of waiting`));
  assert.match(await text("#spread"), /max \S+ s \(rank 3\)/);
  assert.match(await text('#source [aria-current="true"]'), /LINE extra/);
});

await on(
  "ring",
  "a finding's timeline marks its ranks and moments, and keeps the picks",
  async () => {
    await type("#threads", "0");
    const before = await solid("#timeline", 8);
    await page.locator("#findings li", { hasText: "Steady growth" }).getByText("Timeline").click();
    await page.mouse.move(0, 0);
    const marked = await solid("#timeline", 8);
    assert.deepEqual(
      marked.map((count) => count > 0),
      [0, 1, 2, 3, 4, 5, 6, 7].map((rank) => rank === 1),
    );
    assert.ok(marked[1] < before[1] / 2 && (await state()).thread === "0");
  },
);

await on("ring", "a function has one Self in the table and in the flame graph", async () => {
  await page.selectOption("#metric", "wall");
  await page.selectOption("#by", "functions");
  const [[self, , total, name]] = await rows();
  await row(name).click();
  await page.selectOption("#direction", "bottom-up");
  await page.mouse.move(...(await at("#flame", 0.5, 9)));
  assert.match(
    await text("#flame-status"),
    new RegExp(`^This box: ${total} .* Self ${self}, Total ${total}`),
  );
});

await on("ring", "tables sort by numbers, keep their order, and tell rows apart", async () => {
  await page.getByRole("button", { name: "Line", exact: true }).click();
  const numbers = async () =>
    (await rows()).flatMap((own) => /^ring.cpp:(\d+)/.exec(own[3])?.slice(1).map(Number) ?? []);
  assert.deepEqual(
    await numbers(),
    (await numbers()).toSorted((a, b) => a - b),
  );
  await page.getByRole("button", { name: "CPU s" }).dblclick();
  await page.selectOption("#metric", "wall");
  assert.equal(await text('#rows [aria-sort="ascending"]'), "Wall s");
  await page.selectOption("#by", "functions");
  await page.fill("#search", "relax");
  assert.deepEqual((await rows()).map((own) => /\[(\w+)\]$/.exec(own[3])[1]).sort(), [
    "Eight",
    "Sixteen",
  ]);
  await page.selectOption("#by", "loops");
  assert.ok(
    (await rows()).some((own) => /^(SSE|128)/i.test(own[4])),
    JSON.stringify(await rows()),
  );
});

await on("ring", "the memory plot has the rank that grows", async () => {
  await type("#ranks", "1");
  await page.mouse.move(...(await at("#plots canvas", 0.85, 30)));
  const [, level] = /rank 1 (\d+) MB/.exec(await text("#plots output"));
  const peak = json("summary", "ring").memory.peak_bytes / 2 ** 20;
  assert.ok(0.7 * peak < level && level <= peak + 1, `${level} of ${peak}`);
});

await on("ring", "the matrix has the messages, and is linked to the other panes", async () => {
  const cell = (from, to) => at("#matrix", (64 + 48 * to + 24) / 450, 30 + 48 * from + 24);
  await page.mouse.click(...(await cell(3, 4)));
  assert.equal(
    await text("#matrix-status"),
    "From rank 3 on node1 to rank 4 on node1: 150 messages, 600 KB",
  );
  assert.equal(await page.inputValue("#ranks"), "3,4");
  await page.mouse.move(...(await cell(4, 3)));
  assert.match(await text("#matrix-status"), /none seen$/);
  await page.locator("#site-rows tr", { hasText: "MPI_Sendrecv" }).click();
  assert.match(await text('#source [aria-current="true"]'), /MPI_Sendrecv/);
});

await on("python", "a Python job has its lines and its source", async () => {
  await page
    .locator("#findings li", { hasText: "Pure Python" })
    .getByRole("button")
    .first()
    .click();
  assert.match(await text('#source [aria-current="true"]'), /total \+= number/);
  assert.match(await text("#facts"), /Samplerptrace/);
});

if (browserName === "chromium") {
  await test("a brief report is one sheet, without scripts or source text", async () => {
    for (const name of ["heat", "ring"]) {
      const brief = await visit(browser, `${name}-brief.html`);
      const sheets = (await brief.page.pdf({ format: "Letter" }))
        .toString("latin1")
        .match(/\/Type \/Page\b/g);
      assert.deepEqual([sheets.length, brief.faults], [1, []]);
      assert.doesNotMatch(await brief.page.content(), /<script|COLUMNS|LINE extra/);
    }
  });
}
await browser.close();
