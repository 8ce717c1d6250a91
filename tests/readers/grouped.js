// Prints a page's notes, and the total that it shows for each of two ranks.
// Usage: node grouped.js PAGE

import assert from "node:assert/strict";
import { open } from "./browser.js";

const { browser, page, faults } = await open(process.argv[2]);
console.log(await page.textContent("#notes"));
for (const rank of ["0", "1"]) {
  await page.fill("#ranks", rank);
  await page.keyboard.press("Enter");
  console.log(`rank ${rank} ${await page.textContent("#total")}`);
}
assert.deepEqual(faults, []);
await browser.close();
