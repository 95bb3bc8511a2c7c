import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { expectTexts, messageField, openPage } from "./support/browser.js";
import { KEY, stage, until, words } from "./support/index.js";
import { serve } from "./support/server.js";

const thrice = (text) => [text, text, text];
const button = (page, name) => page.getByRole("button", { name, exact: true });

/** The playground of a staged server, unlocked from the keyboard. */
async function playground(t, options) {
  const staged = await stage(t);
  const page = await openPage(t, staged.proxy.url, options);
  await page.getByLabel("Key").fill(KEY);
  await page.keyboard.press("Enter");
  const send = async (text) => {
    await messageField(page).fill(text);
    await page.keyboard.press("Enter");
  };
  await expectTexts(page, ".status", thrice("ready"));
  return { ...staged, page, send };
}

test("with no settings, the bundled graph answers alike in all three lanes, and nothing else is loaded", async (t) => {
  const { url } = await serve(t, []);
  const page = await openPage(t, "about:blank");
  const hosts = new Set();
  page.on("request", (request) => hosts.add(new URL(request.url()).origin));
  await page.goto(url);
  await page.locator("textarea:focus").waitFor();
  await page.keyboard.type("I walked by the river today.\n");
  await expectTexts(page, ".status", thrice("completed"));

  const answers = await page.locator(".answer").allTextContents();
  assert.ok(answers[0].length > 20);
  assert.deepEqual(answers, thrice(answers[0]));
  assert.deepEqual([...hosts], [url]);
});

test("the streams show tokens and steps while REST waits, and the graph runs once", async (t) => {
  const { page, model, send } = await playground(t);
  await send("Hello");
  const reply = await model.next();
  reply.say(["Good "]);
  await expectTexts(page, ".answer", ["", "Good ", "Good "]);
  await expectTexts(page, "[data-state=done] text:not(:empty)", ["listen", "listen"]);
  await expectTexts(page, "[data-state=active] text", ["reply", "reply"]);
  await expectTexts(page, "[data-ticking] dt", thrice("Connection open"));

  reply.finish(["morning"]);
  await expectTexts(page, ".answer", thrice("Good morning"));
  await expectTexts(page, ".counts :first-child", ["4 events", "6 events", "6 events"]);
  await expectTexts(page, "[data-ticking] dt", []);
  assert.equal(model.calls, 1);
});

test("the cut button, a real cut and a reload in mid-answer lose and repeat nothing", async (t) => {
  const { page, model, proxy, send } = await playground(t);
  await send("Hello");
  const reply = await model.next();
  reply.say(words(0, 10));
  await expectTexts(page, ".status", ["waiting", "streaming", "streaming"]);

  const mishaps = [() => button(page, "Cut the connection").click(), proxy.cut, () => page.reload()];
  for (const [index, mishap] of mishaps.entries()) {
    await mishap();
    reply.say(words(10 * index + 10, 10 * index + 20));
    const text = words(0, 10 * index + 20).join("");
    await expectTexts(page, ".answer", ["", text, text]);
    await expectTexts(page, ".status", ["waiting", "streaming", "streaming"]);
    if (index === 0) await expectTexts(page, ".counts :last-child", thrice("1 reconnect"));
  }
  reply.finish();
  await expectTexts(page, ".answer", thrice(words(0, 40).join("")));
  await expectTexts(page, ".counts :first-child", ["4 events", "44 events", "44 events"]);
  assert.equal(model.calls, 1);
});

test("a cut can be asked for beforehand, and happens once", async (t) => {
  const { page, model, send } = await playground(t);
  await button(page, "Cut the connection").click();
  await send("Hello");
  const reply = await model.next();
  await expectTexts(page, ".status", ["waiting", "streaming", "streaming"]);
  reply.say(words(0, 20));
  await expectTexts(page, ".counts :last-child", thrice("1 reconnect"));
  reply.finish(words(20, 40));
  await expectTexts(page, ".answer", thrice(words(0, 40).join("")));
  await expectTexts(page, ".counts :last-child", thrice("1 reconnect"));
});

test("a Python graph's breakpoint offers only to go on", async (t) => {
  const at = (path) => fileURLToPath(new URL(path, import.meta.url));
  const env = { GRAPHWIRE_PYTHON: at("../../.venv/bin/python"), PYTHONDONTWRITEBYTECODE: "1" };
  const { url } = await serve(t, [`${at("graphs/gated.py")}:graph`], { ...env, LANGSMITH_TRACING: "false" });
  const page = await openPage(t, url);
  await page.locator("textarea:focus").waitFor();
  await page.keyboard.type("Send it\n");
  await expectTexts(page, ".approval button", ["Go on"]);
  await button(page, "Go on").click();
  await expectTexts(page, ".answer", thrice("Sent"));
});

test("an approval survives a reload, and decides the path", async (t) => {
  const { page, send } = await playground(t);
  await page.getByLabel("Graph", { exact: false }).first().selectOption("review");
  await page.getByPlaceholder("review").waitFor();
  for (const [choice, path] of [
    ["Approve", ["review", "save"]],
    ["Reject", ["review"]],
  ]) {
    await send(choice);
    await expectTexts(page, ".approval p", [`Save ${choice}?`]);
    await page.reload();
    await expectTexts(page, "[data-state=waiting] text", thrice("review"));
    await button(page, choice).press("Enter");
    await expectTexts(page, ".status", thrice("completed"));
    await expectTexts(page, "[data-state=done] text:not(:empty)", thrice(path).flat());
  }
});

test("cancel stops the model and ends every lane", async (t) => {
  const { page, model, send } = await playground(t);
  await send("Hello");
  const reply = await model.next();
  reply.say(["half"]);
  await expectTexts(page, ".answer", ["", "half", "half"]);
  await button(page, "Cancel").click();
  await reply.closed;
  await expectTexts(page, ".status", thrice("cancelled"));
  await expectTexts(page, ".answer", thrice("half"));
});

test("HTML from the model or the user stays text", async (t) => {
  const { page, model, send } = await playground(t);
  const html = '<img src=x onerror="document.title=1"><script>document.title=1</script></p><h3>&amp;';
  await send(html);
  (await model.next()).finish([html.slice(0, 9), html.slice(9)]);
  await expectTexts(page, ".answer", thrice(html));
  await expectTexts(page, ".turn p", [`You ${html}`]);
  await page.locator("summary").first().click();
  await page.locator("pre", { hasText: "<script>" }).waitFor();
  assert.equal(await page.locator("#app :is(img, script, h3)").count(), 0);
});

test("the Enter that confirms Japanese input does not send", async (t) => {
  const { page } = await playground(t);
  const devtools = await page.context().newCDPSession(page);
  const field = messageField(page);
  await field.focus();
  await devtools.send("Input.imeSetComposition", { text: "日記", selectionStart: 2, selectionEnd: 2 });
  await devtools.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await devtools.send("Input.insertText", { text: "日記" });
  // As Safari does it: after the composition has ended.
  await devtools.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 229 });
  assert.equal(await field.inputValue(), "日記");

  await page.keyboard.press("Enter");
  await expectTexts(page, ".turn p", ["You 日記"]);
});

test("a wrong key is explained, and the right one never goes in a URL", async (t) => {
  const { proxy } = await stage(t);
  const page = await openPage(t, proxy.url);
  const urls = [];
  page.on("request", (request) => urls.push(request.url())).on("websocket", (socket) => urls.push(socket.url()));
  await page.getByLabel("Key").fill("wrong");
  await button(page, "Connect").click();
  await page.getByRole("alert").getByText("Check the key").waitFor();
  await page.getByLabel("Key").fill(KEY);
  await button(page, "Connect").click();
  await messageField(page).fill("Hello");
  await button(page, "Send").click();
  await expectTexts(page, ".status", ["waiting", "streaming", "streaming"]);
  assert.deepEqual(
    [...urls, page.url()].filter((url) => url.includes(KEY)),
    [],
  );
});

test("under a path, the page calls nothing outside it", async (t) => {
  const { page, model, proxy, send } = await playground(t);
  const paths = [];
  const record = (call) => paths.push(new URL(call.url()).pathname);
  proxy.prefix = "/agent";
  await page.on("request", record).on("websocket", record).goto(`${proxy.url}/agent/`);
  await send("Hello");
  (await model.next()).finish(["Hi"]);
  await expectTexts(page, ".answer", thrice("Hi"));
  assert.deepEqual(
    paths.filter((path) => !path.startsWith("/agent/")),
    [],
  );
  assert.ok(paths.includes("/agent/v1/ws"));
});

test("a WebSocket that is kept open goes on being metered", async (t) => {
  const { page, model, send } = await playground(t);
  await page.getByLabel("Keep the WebSocket open").check();
  await send("Hello");
  (await model.next()).finish(["Hi"]);
  await expectTexts(page, ".status", thrice("completed"));
  const meter = page.locator(".ws dd").last();
  const seconds = async () => Number((await meter.textContent()).match(/^([\d.]+) s/)?.[1] ?? 0);
  const atEnd = await seconds();
  await until(async () => (await seconds()) > atEnd + 2.5);
  await page.getByLabel("Keep the WebSocket open").uncheck();
  await expectTexts(page, "[data-ticking] dt", []);
});

test("on a phone nothing runs off the side", async (t) => {
  const { page, model, send } = await playground(t, { viewport: { width: 320, height: 640 }, hasTouch: true });
  const unbroken = "w".repeat(500);
  await send(unbroken);
  (await model.next()).finish([unbroken]);
  await expectTexts(page, ".answer", thrice(unbroken));
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
});
