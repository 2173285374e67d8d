// The host's side of MCP Apps: a sandbox on another origin, and the bridge to the app inside it.

import { badge, button, el, fill, notice, webAddress } from "./dom.js";
import { log, on, request, start, state } from "./api.js";
import { isObject, listOf, textOf } from "./json.js";
import { isAsking, linkDialog } from "./questions.js";
import { blockView, dataView } from "./results.js";
import { currentTheme } from "./theme.js";

const APPS_REVISION = "2026-01-26";
const MODES = ["inline", "fullscreen"];
const MAX_HEIGHT = 1200;
const TEARDOWN_MS = 5000;
const FORWARDED = ["resources/read", "resources/list", "resources/templates/list", "prompts/list"];
const STYLE_VARIABLES = {
  "--color-background-primary": "--surface",
  "--color-background-secondary": "--page",
  "--color-background-tertiary": "--sunken",
  "--color-text-primary": "--text",
  "--color-text-secondary": "--muted",
  "--color-border-primary": "--line",
  "--color-ring-primary": "--accent",
  "--font-sans": "--sans",
  "--font-mono": "--mono",
};

const refuse = (message, code = -32000) => ({ error: { code, message } });

/** The card for the app of one tool call. `close` resolves once the app has had its chance to save. */
export function appFrame(uri, tool, args, outcome) {
  const node = el("section.card.app", { "aria-label": "App" });
  const bridge = start("read_app", { uri }).outcome.then(({ result, error }) => {
    if (result) return new Bridge(node, result, { tool, args, outcome });
    fill(node, notice(`The app ${uri} cannot be shown: ${error.message}`));
  });
  const close = async () => {
    node.hidden = true;
    await (await bridge)?.close();
    node.remove();
  };
  return { node, close };
}

class Bridge {
  origin = `http://${location.hostname}:${state.sandboxPort}`;
  life = new AbortController();
  initialized = false;
  mode = "inline";
  modes = [];

  constructor(node, resource, call) {
    Object.assign(this, { node, resource, call });
    const csp = resource.csp ?? {};
    this.granted = { csp, permissions: resource.permissions?.clipboardWrite ? { clipboardWrite: {} } : {} };
    this.frame = el("iframe", {
      title: `App ${textOf(resource.uri)}`,
      sandbox: "allow-scripts allow-same-origin allow-forms",
      allow: this.granted.permissions.clipboardWrite ? "clipboard-write" : "",
      src: `${this.origin}/?${new URLSearchParams({ csp: JSON.stringify(csp) })}`,
    });
    this.resizer = button("Full screen", () => this.setMode(this.mode === "inline" ? "fullscreen" : "inline"));
    this.resizer.hidden = true;
    this.said = el("div.body.said");
    const domains = [...new Set(Object.values(csp).flatMap(listOf))].map(textOf).join(", ");
    const reach = domains ? badge(`may reach ${domains}`, "warn") : badge("no network");
    const head = el(
      "header",
      {},
      el("h2", {}, "App"),
      el("code.muted", {}, resource.uri),
      reach,
      el("span.end", {}, this.resizer),
    );
    fill(node, head, this.frame, this.said);
    log("app", `${textOf(resource.uri)} opens with the CSP domains ${textOf(csp)}`);
    addEventListener("message", (event) => this.receive(event), { signal: this.life.signal });
    on("theme", () => this.contextChanged(), this.life.signal);
    this.observer = new ResizeObserver(() => this.frame.clientWidth && this.contextChanged());
    this.observer.observe(this.frame);
  }

  send(message) {
    this.frame.contentWindow?.postMessage(JSON.parse(JSON.stringify({ jsonrpc: "2.0", ...message })), this.origin);
  }

  async receive({ source, origin, data }) {
    if (source !== this.frame.contentWindow || origin !== this.origin || data?.jsonrpc !== "2.0") return;
    const { id, method } = data;
    const params = isObject(data.params) ? data.params : {};
    if (typeof method !== "string") return id === "teardown" && this.tornDown?.();
    if (id === undefined) return this.notified(method, params);
    log("app", `${method} ${textOf(params)}`);
    const { result, error } = await this.answer(method, params);
    this.send(result ? { id, result } : { id, error: { code: -32603, message: "The call was cancelled", ...error } });
  }

  notified(method, params) {
    if (method === "ui/notifications/sandbox-proxy-ready") {
      this.send({
        method: "ui/notifications/sandbox-resource-ready",
        params: { html: this.resource.html, ...this.granted },
      });
    } else if (method === "ui/notifications/initialized" && !this.initialized) {
      this.initialized = true;
      this.deliver();
    } else if (method === "ui/notifications/size-changed" && params.height > 0 && this.mode === "inline") {
      this.frame.style.height = `${Math.min(params.height, MAX_HEIGHT)}px`;
    } else if (method === "notifications/message") {
      log("app", textOf(params.data), textOf(params.level));
    }
  }

  async deliver() {
    this.send({ method: "ui/notifications/tool-input", params: { arguments: this.call.args } });
    const { result, error } = await this.call.outcome;
    if (result) this.send({ method: "ui/notifications/tool-result", params: result });
    else
      this.send({
        method: "ui/notifications/tool-cancelled",
        params: { reason: error?.message ?? "The user cancelled" },
      });
  }

  async answer(method, params) {
    if (FORWARDED.includes(method)) return request(method, params);
    switch (method) {
      case "ping":
        return { result: {} };
      case "ui/initialize":
        return { result: this.initialize(params) };
      case "tools/call":
        return this.callTool(params);
      case "ui/open-link":
        return this.openLink(params);
      case "ui/request-display-mode":
        return { result: { mode: this.setMode(params.mode) } };
      case "ui/message":
      case "ui/update-model-context": {
        const caption = el(
          "p.hint",
          {},
          method === "ui/message" ? "The app says to the chat:" : "The app tells the model:",
        );
        const blocks = [params.content ?? []].flat().map(blockView);
        fill(this.said, caption, blocks, params.structuredContent && dataView(params.structuredContent));
        return { result: {} };
      }
      default:
        return refuse(`Method not found: ${method}`, -32601);
    }
  }

  initialize({ appCapabilities }) {
    this.initialized = false;
    this.modes = MODES.filter((mode) => listOf(appCapabilities?.availableDisplayModes ?? MODES).includes(mode));
    this.resizer.hidden = !this.modes.includes("fullscreen");
    const content = { text: {}, image: {}, audio: {}, resource: {}, resourceLink: {} };
    const hostCapabilities = {
      openLinks: {},
      serverTools: {},
      serverResources: {},
      logging: {},
      message: content,
      updateModelContext: { ...content, structuredContent: {} },
      sandbox: this.granted,
    };
    const { locale, timeZone } = Intl.DateTimeFormat().resolvedOptions();
    const fixed = {
      toolInfo: { tool: this.call.tool },
      availableDisplayModes: MODES,
      platform: "web",
      locale,
      timeZone,
    };
    const hostInfo = { name: "briskmcp dev", version: state.version };
    return { protocolVersion: APPS_REVISION, hostInfo, hostCapabilities, hostContext: { ...fixed, ...this.context() } };
  }

  callTool({ name, arguments: args }) {
    if (!state.catalog.ui[name]?.forApps) {
      return refuse(`The server has no tool ${textOf(name)} that apps may call`, -32602);
    }
    return request("tools/call", { name, arguments: args ?? {} });
  }

  async openLink({ url }) {
    if (!webAddress(url)) return refuse("Invalid URL");
    if (isAsking()) return refuse("The user is answering another question");
    const { action } = await new Promise((resolve) => {
      this.withdrawLink = linkDialog("The app asks", { message: "Open this link?", url }, resolve);
    });
    return action === "accept" ? { result: {} } : refuse("The user did not open the link");
  }

  setMode(mode) {
    if (this.modes.includes(mode) || mode === "inline") this.mode = mode;
    this.node.classList.toggle("fullscreen", this.mode === "fullscreen");
    this.resizer.textContent = this.mode === "inline" ? "Full screen" : "Leave full screen";
    this.contextChanged();
    return this.mode;
  }

  context() {
    const style = getComputedStyle(document.documentElement);
    const variables = Object.entries(STYLE_VARIABLES).map(([theirs, ours]) => [theirs, style.getPropertyValue(ours)]);
    const height = this.mode === "inline" ? { maxHeight: MAX_HEIGHT } : { height: this.frame.clientHeight };
    const containerDimensions = { width: this.frame.clientWidth, ...height };
    return {
      theme: currentTheme(),
      displayMode: this.mode,
      styles: { variables: Object.fromEntries(variables) },
      containerDimensions,
    };
  }

  contextChanged() {
    const params = this.context();
    if (!this.initialized || textOf(params) === this.lastContext) return;
    this.lastContext = textOf(params);
    this.send({ method: "ui/notifications/host-context-changed", params });
  }

  async close() {
    this.observer.disconnect();
    if (this.initialized) {
      this.send({ id: "teardown", method: "ui/resource-teardown", params: { reason: "The app is being replaced" } });
      await new Promise((resolve) => setTimeout((this.tornDown = resolve), TEARDOWN_MS));
    }
    this.withdrawLink?.();
    this.life.abort();
  }
}
