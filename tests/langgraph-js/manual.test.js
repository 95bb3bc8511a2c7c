import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { expectTexts } from "../../web/test/support/browser.js";
import { RENDER_CHAT, readersApp, snippets } from "../../web/test/support/manual.js";

test("the component in docs/langgraph.md streams an answer over a WebSocket, with a ticket", async (t) => {
  const [component, ...untested] = snippets("docs/langgraph.md", "js", "jsx", "ts", "tsx");
  assert.deepEqual(untested, []);
  const { model, page, open } = await readersApp(t, {
    source: component + RENDER_CHAT,
    address: "http://127.0.0.1:2024",
    graph: fileURLToPath(new URL("agent.yaml", import.meta.url)),
    beside: import.meta.url,
  });
  const socket = page.waitForEvent("websocket");
  await open();
  await page.getByText("Send").click();
  const reply = await model.next();
  reply.say(["Good "]);
  await expectTexts(page, "p", ["Hello", "Good "]);
  reply.finish(["day."]);
  await expectTexts(page, "p", ["Hello", "Good day."]);
  assert.match((await socket).url(), /\?ticket=gwt_/);
});
