// Rough clients beside a well-behaved one, to see that nothing is left behind: node soak.mjs [MINUTES...]
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import WebSocket from "ws";
import { client, quantile, start, startMock } from "./driver.mjs";

const mock = await startMock();
const server = start("graphwire", {
  GRAPHWIRE_LIMITS__RETENTION_MS: "30000",
  GRAPHWIRE_LIMITS__REQUEST_TIMEOUT_MS: "5000",
});
await server.ready;

const request = (graph, more) => JSON.stringify({ graph, input: { messages: "hello" }, ...more });
// Sends a POST, reads nothing, and drops the connection after `holdMs`.
async function post(body, holdMs, length = Buffer.byteLength(body)) {
  const socket = net
    .connect(server.port, "127.0.0.1")
    .on("error", () => {})
    .pause();
  socket.write(`POST /v1/runs/stream HTTP/1.1\r\nhost: localhost\r\ncontent-length: ${length}\r\n\r\n${body}`);
  await sleep(holdMs);
  socket.destroy();
}
async function send(frames, holdMs) {
  const socket = new WebSocket(`ws://127.0.0.1:${server.port}/v1/ws`).on("error", () => {});
  await once(socket, "open");
  frames.forEach((frame) => socket.send(frame));
  socket.pause();
  await sleep(holdMs);
  socket.terminate();
}
const ROUGH = [
  () => post(request("paced"), 300),
  () => post(request("idle", { on_disconnect: "cancel" }), 200),
  () => post(request("steps", { input: { messages: "x".repeat(4 << 20) } }), 40000),
  () => post(request("steps", { input: { messages: "x".repeat(9 << 20) } }), 5000),
  () => post(`{"input": {"messages": [${"[[[[0]]]],".repeat(800000)}0]}}`, 5000),
  () => post("[".repeat(100000), 500),
  () => post("{", 7000, 1000),
  () => send([request("burst", { type: "run" }), "{", request("paced", { type: "run" })], 500),
  () => send(Array(40).fill(request("burst", { type: "run" })), 40000),
  () => send(["x".repeat(9 << 20)], 5000),
];

const mib = (field) =>
  +(parseInt(fs.readFileSync(`/proc/${server.pid}/status`, "utf8").split(`${field}:`)[1]) / 1024).toFixed(1);

async function levels() {
  const metrics = await (await fetch(`http://127.0.0.1:${server.port}/metrics`)).text();
  const total = (name) =>
    [...metrics.matchAll(new RegExp(`^graphwire_${name}\\S* (\\d+)`, "gm"))].reduce((sum, [, n]) => sum + +n, 0);
  return {
    heapMiB: mib("RssAnon"),
    codeMiB: mib("RssFile"),
    descriptors: fs.readdirSync(`/proc/${server.pid}/fd`).length,
    tasks: total("tasks"),
    runs: total("live_runs"),
    connections: total("open_connections"),
  };
}

async function phase(label, others, minutes) {
  const until = Date.now() + minutes * 60000,
    times = [],
    run = await client(server, "steps", "sse");
  await Promise.all(
    [
      ...others,
      async () => {
        const began = performance.now();
        await run();
        times.push(performance.now() - began);
        await sleep(50);
      },
    ].map(async (behave) => {
      while (Date.now() < until) await behave();
    }),
  );
  server.agent.destroy();
  await sleep(190000); // for runs to end, their logs to expire and the pool of model connections to empty
  const served = { peakMiB: mib("VmHWM"), goodRuns: times.length, p99Ms: Math.round(quantile(times, 0.99)) };
  console.log(label, JSON.stringify({ ...(await levels()), ...served }));
}

try {
  server.agent.destroy();
  await sleep(1000);
  console.log("at start", JSON.stringify(await levels()));
  const polite = ["steps", "burst", "paced"].map((graph) => client(server, graph, "sse"));
  await phase("after a minute of well-behaved clients", await Promise.all(polite), 1);
  await phase("after a minute of rough ones", ROUGH, 1);
  for (const minutes of process.argv.length > 2 ? process.argv.slice(2) : [15])
    await phase(`after ${minutes} minutes more`, ROUGH, Number(minutes));
} finally {
  await server.stop();
  mock.kill();
}
process.exit();
