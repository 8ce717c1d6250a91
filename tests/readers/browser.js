// Opens a page from a file in headless Chromium, and notes all that it must not do.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export async function open(file, options = {}) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], {
    encoding: "utf8",
  }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 1400, height: 1300 }, ...options });
  const [url, faults] = [pathToFileURL(file).href, []];
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => {
    if (!request.url().startsWith(url) && !request.url().startsWith("data:"))
      faults.push(request.url());
  });
  const began = performance.now();
  await page.goto(url);
  await page.waitForSelector("#rows th").catch((error) => {
    throw new Error(faults.join("\n"), { cause: error });
  });
  return { browser, page, faults, openingMillis: performance.now() - began };
}
