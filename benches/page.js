// Prints the milliseconds that a page takes to open, and from each kind of click to its next frame.
// Usage: node page.js PAGE

import assert from "node:assert/strict";
import { open } from "../tests/readers/browser.js";

const times = { opening: [] };
for (let run = 0; run < 5; run++) {
  const { browser, page, faults, openingMillis } = await open(process.argv[2]);
  times.opening.push(openingMillis);
  await page.evaluate(() => {
    const time = ({ timeStamp }) => {
      window.answered = new Promise((done) =>
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - timeStamp))),
      );
    };
    for (const kind of ["pointerup", "click"]) addEventListener(kind, time, { capture: true });
  });
  const drag = async () => {
    const { x, y, width } = await page.locator("#timeline").boundingBox();
    await page.mouse.move(x + 0.2 * width, y + 50);
    await page.mouse.down();
    await page.mouse.move(x + 0.9 * width, y + 50);
    await page.mouse.up();
  };
  const actions = {
    "a time range": drag,
    "a line": () => page.locator("#rows tbody tr").first().click(),
    "a function": () => page.click("#flame", { position: { x: 700, y: 60 } }),
    "a rank": () => page.click("#timeline", { position: { x: 30, y: 100 } }),
    clearing: () => page.click("#clear"),
  };
  for (const [name, act] of Object.entries(actions)) {
    const before = page.url();
    await act();
    times[name] = [...(times[name] ?? []), await page.evaluate(() => window.answered)];
    assert.notEqual(page.url(), before, name);
  }
  assert.deepEqual(faults, []);
  await browser.close();
}
console.log(JSON.stringify(times));
