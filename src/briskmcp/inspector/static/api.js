// The back end. All that comes from it comes on one stream, since a browser opens only six connections to a host.

import { parse } from "./json.js";

// These carry a server's own JSON. In the others, numbers are ours to calculate with.
const VERBATIM = /^\{"kind":"(catalog|outcome|question|server)"/;
const bus = new EventTarget();
const calls = new Map();
const page = crypto.randomUUID();
let lastCall = 0;
let token;

/** The latest `server`, `catalog` and `faults` events. */
export const state = { server: { status: "connecting" }, catalog: {}, faults: [] };

export function on(kind, listener, signal) {
  bus.addEventListener(kind, (event) => listener(event.detail), { signal });
}

export const emit = (kind, detail) => bus.dispatchEvent(new CustomEvent(kind, { detail }));
export const log = (source, text, level = "info") => emit("log", { source, text, level, at: Date.now() });

export async function post(action, body = {}) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify({ page, ...body }) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

/** Starts an operation. `outcome` always resolves: to {result}, {error} or {cancelled}. */
export function start(operation, args, onUpdate = () => {}) {
  const call = ++lastCall;
  const outcome = new Promise((resolve) => calls.set(call, { resolve, onUpdate }));
  const fail = (error) => finish({ call, error: { message: error.message } });
  const started = post("start", { call, operation, args }).catch(fail);
  return { outcome, cancel: () => started.then(() => post("cancel", { call })).catch(fail) };
}

export const request = (method, params) => start("request", { method, params }).outcome;

function finish(event) {
  calls.get(event.call)?.resolve(event);
  calls.delete(event.call);
}

on("outcome", finish);
on("update", (event) => calls.get(event.call)?.onUpdate(event));
on("server", (event) => (state.server = event));
on("faults", (event) => (state.faults = event.found));
on("catalog", (event) => (state.catalog = event));

/** Reads events for as long as the back end lives, and then throws. */
export async function connect() {
  // The fragment is sent to no server and in no Referer. No cookie is used: every port of this host would get it.
  token = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.getItem("token");
  history.replaceState(null, "", location.pathname);
  ({ token, sandboxPort: state.sandboxPort, version: state.version } = await (await post("enter")).json());
  sessionStorage.setItem("token", token);
  const reader = (await post("events")).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = ""; ;) {
      const { value, done } = await reader.read();
      if (done) throw new Error("The stream of events ended");
      const lines = value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      const events = lines.map((line) => (VERBATIM.test(line) ? parse(line) : JSON.parse(line)));
      for (const event of events) emit(event.kind, event);
    }
  } finally {
    for (const call of calls.keys()) finish({ call, error: { message: "briskmcp dev has stopped" } });
  }
}
