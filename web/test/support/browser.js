import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";
import { chromium } from "playwright-core";

import { listen } from "./server.js";

const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
after(() => browser.close());

/** A fresh tab. An uncaught error or a breach of the page's content policy fails the test. */
export async function openPage(t, url, options) {
  const page = await browser.newPage(options);
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
  t.after(async () => {
    await page.context().close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

export const messageField = (page) => page.getByRole("textbox", { name: "Message" });

/** Serves an app's page, whose script is `source` bundled with the packages that the module `beside` can import. */
export async function serveApp(t, source, beside = import.meta.url) {
  const stdin = { contents: source, loader: "tsx", resolveDir: fileURLToPath(new URL(".", beside)) };
  const options = { stdin, format: "esm", jsx: "automatic", bundle: true, write: false, tsconfigRaw: {} };
  const { outputFiles } = await build(options);
  const server = createServer(({ url }, response) => {
    const script = url === "/app.js";
    response.writeHead(200, { "content-type": script ? "text/javascript" : "text/html; charset=utf-8" });
    response.end(
      script ? outputFiles[0].text : '<!doctype html><main></main><script type="module" src="/app.js"></script>',
    );
  });
  return listen(t, server);
}

/** Waits until the elements that `selector` finds hold exactly these texts. */
export async function expectTexts(page, selector, expected) {
  const read = (selector) => Array.from(document.querySelectorAll(selector), (element) => element.textContent);
  for (const deadline = Date.now() + 60_000; ; await page.waitForTimeout(20)) {
    try {
      return assert.deepEqual(await page.evaluate(read, selector), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}
