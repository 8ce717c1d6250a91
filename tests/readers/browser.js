// Opens a page from a file in a headless browser, and notes all that it must not do.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

const pathOf = (name) =>
  execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();

/** `scheme` is light or dark. */
export function launch(name = "chromium", scheme = "light") {
  if (name === "chromium")
    return chromium.launch({ executablePath: pathOf(name), args: ["--disable-quic"] });
  const firefoxUserPrefs = {
    "layout.css.prefers-color-scheme.content-override": Number(scheme === "light"),
  };
  return firefox.launch({
    channel: "moz-firefox",
    executablePath: pathOf("firefox-esr"),
    firefoxUserPrefs,
  });
}

export async function visit(browser, file, options = {}) {
  // Firefox cannot be told its media features in this way, so `launch` sets its colours.
  const media = { colorScheme: null, reducedMotion: null, forcedColors: null, contrast: null };
  const forFirefox = browser.browserType() === firefox ? media : {};
  const page = await browser.newPage({
    viewport: { width: 1400, height: 1300 },
    ...options,
    ...forFirefox,
  });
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
  await page.waitForSelector("#loading", { state: "detached" }).catch((error) => {
    throw new Error(faults.join("\n"), { cause: error });
  });
  return { page, faults, openingMillis: performance.now() - began };
}

export async function open(file, options = {}) {
  const browser = await launch();
  return { browser, ...(await visit(browser, file, options)) };
}
