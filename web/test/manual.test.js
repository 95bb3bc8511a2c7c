// The snippets of docs/browser.md and of the package's README, taken from those pages.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cp, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { expectTexts } from "./support/browser.js";
import { RENDER_CHAT, readersApp, snippets } from "./support/manual.js";
import { KEY, graphFile, serve } from "./support/server.js";

const [first, reload, react, noLibrary, ...untested] = snippets("docs/browser.md", "js", "jsx", "ts", "tsx");
assert.deepEqual(untested, []);
/** The later snippets use the first one's `client`. */
const [makeClient] = first.split("const run");

const app = (t, source) => readersApp(t, { source, address: "https://agent.example", graph: graphFile("reply") });

/** The page shows an answer as it grows, and carries on after `disturb`. */
async function expectAnswer({ model, page }, disturb) {
  const reply = await model.next();
  reply.say(["A fine "]);
  await expectTexts(page, "body", ["A fine "]);
  await disturb();
  reply.say(["walk"]);
  await expectTexts(page, "body", ["A fine walk"]);
  reply.finish(["."]);
  await expectTexts(page, "body", ["A fine walk."]);
  assert.equal(model.calls, 1);
}

test("a run shows its answer through a cut", async (t) => {
  const staged = await app(t, first);
  await staged.open();
  await expectAnswer(staged, staged.proxy.cut);
});

test("a remembered run shows its answer through a reload", async (t) => {
  const staged = await app(t, makeClient + reload);
  await staged.open();
  await expectAnswer(staged, () => staged.page.reload());
});

test("the component sends, approves and stops", async (t) => {
  const { model, page, open } = await app(t, makeClient + react + RENDER_CHAT);
  await open();
  await page.getByText("Send").click();
  (await model.next()).finish(["Hi."]);
  await expectTexts(page, "p, button", ["Hi.", "Send", "Approve"]);
  await page.getByText("Approve").click();
  const reply = await model.next();
  reply.say(["And"]);
  await expectTexts(page, "p, button", ["And", "Send", "Stop"]);
  await page.getByText("Stop").click();
  await reply.closed;
  await expectTexts(page, "button", ["Send"]);
});

test("an EventSource shows the answer through a cut", async (t) => {
  const staged = await app(t, noLibrary);
  const body = JSON.stringify({ input: { user_input: "I walked." } });
  const started = await fetch(`${staged.url}/v1/runs`, { method: "POST", headers: { "x-api-key": KEY }, body });
  await staged.page.addInitScript((url) => (window.events_url = url), (await started.json()).events_url);
  await staged.open();
  await expectAnswer(staged, staged.proxy.cut);
});

test("the client packs and installs, and the README's script prints the diary's reply", async (t) => {
  const top = await mkdtemp(join(tmpdir(), "graphwire-"));
  t.after(() => rm(top, { recursive: true }));
  const filter = (path) => !["node_modules", "dist"].includes(basename(path));
  for (const folder of ["web", "openapi"]) {
    await cp(fileURLToPath(new URL(`../../${folder}`, import.meta.url)), join(top, folder), {
      recursive: true,
      filter,
    });
  }
  const run = (cwd, program, ...args) => promisify(execFile)(program, args, { cwd });
  const [pack, install] = snippets("docs/browser.md", "sh")[0].split("\n");
  const yours = join(top, "app");
  await mkdir(yours);
  await writeFile(join(yours, "package.json"), "{}");
  await run(top, "sh", "-c", pack);
  await run(yours, "sh", "-c", install.replace("path/to", "../web"));

  const script = snippets("web/README.md", "js")[0].replace("http://127.0.0.1:8080", (await serve(t, [])).url);
  const { stdout } = await run(yours, process.execPath, "--input-type=module", "-e", script);
  assert.match(stdout, /^Thank you for writing "I walked by the river\.".*today\?$/s);
});
