// The timeline of the wire, and the log.

import { arrowKeys, badge, byId, clock, copyButton, duration, el, fill, markCurrent } from "./dom.js";
import { notice, warningsNotice } from "./dom.js";
import { on } from "./api.js";
import { parsedOr } from "./json.js";
import { jsonView, textView } from "./results.js";

const MAX_LINES = 1000;
const MAX_PARTS = 200;
const MAX_LOG_TEXT = 10_000;
const TONES = { ok: "good", input_required: "warn", task: "busy", open: "busy" };
const [rowList, exchange, logList, filter, dock] = ["rows", "exchange", "log", "filter", "dock"].map(byId);
const rows = new Map();
let chosen;
let drawing = false;

const filterOut = (line) => (line.hidden = !line.textContent.toLowerCase().includes(filter.value.toLowerCase()));

function append(list, line) {
  filterOut(line);
  list.append(line);
  if (list.childElementCount > MAX_LINES) {
    rows.delete(list.firstChild.row);
    list.firstChild.remove();
  }
  drawSoon();
}

/** Once a frame, however many events come: a list follows its end until the user scrolls up. */
function drawSoon() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    for (const list of [rowList, logList]) if (!list.scrolledUp) list.scrollTop = list.scrollHeight;
    byId("wire-count").textContent = rowList.childElementCount || "";
    byId("log-count").textContent = logList.childElementCount || "";
    if (!chosen?.node.isConnected) markCurrent(rowList);
  });
}

on("wire", (part) => {
  if (part.title !== undefined) {
    const node = el("button.row", { row: part.row, tabIndex: -1, onclick: () => choose(row) });
    const row = { ...part, node, parts: [], faults: [], outcome: part.awaits ? "open" : "" };
    rows.set(part.row, row);
  }
  const row = rows.get(part.row);
  if (!row) return;
  if (part.head || part.text) row.parts.push(part);
  if (row.parts.length > MAX_PARTS) row.parts.splice(MAX_PARTS / 2, 1);
  if (part.outcome) Object.assign(row, { outcome: part.outcome, cause: part.cause, took: part.at - row.at });
  if (part.fault) row.faults.push(part.fault);
  drawRow(row);
  if (part.title !== undefined) append(rowList, row.node);
  else filterOut(row.node);
  if (row !== chosen) return;
  if (part.cause || part.fault) choose(row);
  else if ((part.head || part.text) && exchange.childElementCount < MAX_PARTS) exchange.append(partView(row, part));
});

function drawRow({ node, at, direction, title, subject, outcome, cause, faults, took }) {
  const failed = cause || /^HTTP [45]/.test(outcome);
  const badges = [
    faults.length > 0 && badge(faults.length === 1 ? "1 fault" : `${faults.length} faults`, "warn"),
    outcome && badge(outcome, failed ? "bad" : TONES[outcome]),
  ];
  fill(
    node,
    el("time.muted", {}, clock(at)),
    el("span.muted", { title: direction }, direction === "sent" ? "→" : "←"),
    el("span.what", {}, title, " ", el("span.muted", {}, subject)),
    el("span.end", {}, badges),
    el("span.took.muted", {}, took !== undefined && duration(took)),
  );
}

/** What went wrong comes first, above the messages. */
function choose(row) {
  chosen = row;
  markCurrent(rowList, row.node);
  const notices = [row.cause && notice(row.cause), warningsNotice(row.faults)].filter(Boolean);
  fill(exchange, notices.length > 0 && el("section", {}, notices), row.parts.map((part) => partView(row, part)));
  exchange.scrollTop = 0;
}

function partView(row, { direction, at, head, headers, text, size, curl }) {
  const when = at === row.at ? clock(at) : `+${duration(at - row.at)}`;
  const title = el(
    "strong",
    {},
    direction === "sent" ? "→ " : "← ",
    head || (direction === "sent" ? "Sent" : "Received"),
  );
  const copies = el(
    "span.end",
    {},
    curl && copyButton("Copy as curl", curl),
    text && !size && copyButton("Copy", text),
  );
  const lines = Object.entries(headers ?? {}).map(([name, value]) => [el("span.key", {}, `${name}: `), `${value}\n`]);
  const message = parsedOr(text);
  return el(
    "section",
    {},
    el("header", {}, title, el("span.muted", {}, when), copies),
    lines.length > 0 && el("pre.json", {}, lines),
    text && (message === undefined ? textView(text) : jsonView(message)),
    size && el("p.hint", {}, `This is the beginning of ${size} bytes.`),
  );
}

on("log", ({ at, source, level, text }) => {
  const shown = text.length > MAX_LOG_TEXT ? `${text.slice(0, MAX_LOG_TEXT)}…` : text;
  const label = el("span.level", { "data-level": level }, source === "server" ? level : source);
  append(logList, el("div.line", {}, el("time.muted", {}, clock(at)), label, el("span", {}, shown)));
  if (level === "error" && logList.hidden) byId("log-count").classList.add("alarm");
});

function showTab(name) {
  for (const tab of ["wire", "log"]) {
    byId(tab).hidden = tab !== name;
    byId(`show-${tab}`).setAttribute("aria-pressed", tab === name);
  }
  if (name === "log") byId("log-count").classList.remove("alarm");
  drawSoon();
}

for (const tab of ["wire", "log"]) byId(`show-${tab}`).onclick = () => showTab(tab);
for (const list of [rowList, logList]) {
  let top = 0;
  list.onscroll = () => {
    const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 20;
    list.scrolledUp = !atEnd && (list.scrolledUp || list.scrollTop < top);
    top = list.scrollTop;
  };
}
filter.oninput = () => [...rowList.children, ...logList.children].forEach(filterOut);
byId("clear").onclick = () => {
  if (logList.hidden) rows.clear();
  for (const list of logList.hidden ? [rowList, exchange] : [logList]) fill(list);
  drawSoon();
};
arrowKeys(rowList);

const grip = byId("grip");
const resize = (height) => (dock.style.height = `${Math.max(38, Math.min(height, innerHeight - 160))}px`);
grip.onpointerdown = (event) => grip.setPointerCapture(event.pointerId);
grip.onpointermove = (event) => grip.hasPointerCapture(event.pointerId) && resize(innerHeight - event.clientY);
grip.onkeydown = (event) => void resize(dock.offsetHeight + ({ ArrowUp: 60, ArrowDown: -60 }[event.key] ?? 0));
