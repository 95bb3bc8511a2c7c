import { readFileSync } from "node:fs";

import { Client } from "graphwire-client";

import { openPage, serveApp } from "./browser.js";
import { mockModel } from "./model.js";
import { faultyProxy } from "./proxy.js";
import { KEY, serve } from "./server.js";

/** The fenced blocks of a page of the repository that are in one of these languages. */
export function snippets(page, ...languages) {
  const text = readFileSync(new URL(`../../../${page}`, import.meta.url), "utf8");
  const blocks = [...text.matchAll(/^```(\w+)\n(.*?)^```/gms)];
  return blocks.filter(([, language]) => languages.includes(language)).map(([, , code]) => code);
}

/** Follows a snippet that defines `Chat`. */
export const RENDER_CHAT = `
  import { createRoot } from "react-dom/client";
  createRoot(document.querySelector("main")).render(<Chat />);
`;

/** A tab that runs `source` once it is opened, with a real server in place of `address` and a back end for tickets. */
export async function readersApp(t, { source, address, graph, beside }) {
  const [model, proxy] = await Promise.all([mockModel(t), faultyProxy(t)]);
  const origin = await serveApp(t, source.replaceAll(address, proxy.url), beside);
  const env = { OPENAI_BASE_URL: model.url, GRAPHWIRE_API_KEYS: KEY, GRAPHWIRE_CORS_ORIGINS: origin };
  const { url } = await serve(t, [graph], env);
  proxy.target = url;
  const page = await openPage(t, "about:blank");
  await page.route("**/api/ticket", async (route) =>
    route.fulfill({ json: await new Client({ url, token: KEY }).ticket("ann") }),
  );
  return { model, proxy, url, page, open: () => page.goto(origin) };
}
