// Results as what they are: text, tables, images and audio.

import { badge, button, downloadButton, el, fill, notice } from "./dom.js";
import { request } from "./api.js";
import { isObject, listOf, memberOf, parsedOr, same, textOf } from "./json.js";

const MAX_TEXT = 200_000;
const MAX_ROWS = 300;
const MIN_ROWS = 10;
const MAX_COLUMNS = 12;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/**
 * Appends the nodes for the `first` of `total` things to `node`, and those for `step` more at each press of a button.
 * `slice(from, to)` makes the nodes. Returns the note that has the button, if there is more.
 */
function inParts(node, slice, { total, noun, first, step = first, getAll }) {
  const count = el("span");
  let shown = 0;
  const show = (more) => {
    const end = Math.min(shown + more, total);
    node.append(...slice(shown, end));
    fill(count, `This shows ${(shown = end)} of ${total} ${noun}.`);
  };
  const showMore = () => {
    show(step);
    if (shown === total) note.remove();
  };
  show(first);
  if (shown === total) return undefined;
  const download = getAll && downloadButton("Download all", "result.txt", getAll);
  const note = el("p.hint.more", {}, count, button("Show more", showMore), download);
  return note;
}

export function textView(text) {
  const node = el("pre.text", {}, !text && el("span.muted", {}, "(empty)"));
  const parts = { total: text.length, noun: "characters", first: MAX_TEXT, getAll: () => text };
  const note = inParts(node, (from, to) => [text.slice(from, to)], parts);
  return note ? el("div", {}, node, note) : node;
}

function listView(items, noun, view) {
  const node = el("div.stack");
  const parts = { total: items.length, noun, first: MAX_ROWS, getAll: () => textOf(items) };
  return [node, inParts(node, (from, to) => items.slice(from, to).map((item) => el("div", {}, view(item))), parts)];
}

export function jsonView(value) {
  const text = JSON.stringify(value, null, 2);
  if (text.length > MAX_TEXT / 4) return textView(text);
  const kindOf = (token) => (token.endsWith(":") ? "key" : token.startsWith('"') ? "string" : "literal");
  const parts = text.split(JSON_TOKEN).map((part, n) => (n % 2 ? el(`span.${kindOf(part)}`, {}, part) : part));
  return el("pre.json", {}, parts);
}

/**
 * A list of records is a table, and an object is a table of its members. `room` is the number of rows to show at first,
 * which the lists and objects inside it share.
 */
export function dataView(value, depth = 0, room = MAX_ROWS) {
  if (typeof value === "string") return value.length < MAX_TEXT ? value : textView(value);
  if (!Array.isArray(value) && !isObject(value)) return el("code.literal", {}, textOf(value));
  const entries = Object.entries(value);
  if (!entries.length || depth > 2) return jsonView(value);
  const nested = entries.filter(([, item]) => Array.isArray(item) || isObject(item)).length;
  const inner = (item) => item !== undefined && dataView(item, depth + 1, room / Math.max(nested, 1));
  const [node, rowOf] = layoutOf(value, inner);
  const first = Math.max(Math.floor(room), MIN_ROWS);
  const parts = { total: entries.length, noun: "rows", first, step: MAX_ROWS, getAll: !depth && (() => textOf(value)) };
  return el("div.data", {}, node, inParts(node, (from, to) => entries.slice(from, to).map(rowOf), parts));
}

/** The node for a list or an object, and the function that makes the row for one of its entries. */
function layoutOf(value, inner) {
  const cell = (item) => el("td", {}, inner(item));
  if (isObject(value)) {
    return [el("table.pairs"), ([name, item]) => el("tr", {}, el("th", { scope: "row" }, name), cell(item))];
  }
  const columns = value.every(isObject) ? [...new Set(value.flatMap((record) => Object.keys(record)))] : [];
  if (!columns.length || columns.length > MAX_COLUMNS) return [el("ul"), ([, item]) => el("li", {}, inner(item))];
  const head = el("tr", {}, columns.map((name) => el("th", { scope: "col" }, name)));
  return [el("table", {}, head), ([, record]) => el("tr", {}, columns.map((name) => cell(memberOf(record, name))))];
}

function textOrData(text) {
  const value = /^\s*[[{]/.test(text) ? parsedOr(text) : undefined;
  return value === undefined ? textView(text) : dataView(value);
}

function binaryView(base64, mimeType, uri = "") {
  const [type, kind] = /^(image|audio|video)\/[\w.+-]+/i.exec(textOf(mimeType)) ?? [];
  const src = `data:${type};base64,${base64}`;
  const onerror = (event) => event.target.replaceWith(notice(`The browser cannot read this as ${type}.`, "warn"));
  const tag = kind?.toLowerCase().replace("image", "img");
  const media =
    tag &&
    el(tag, tag === "img" ? { src, onerror, alt: "An image from the server" } : { src, onerror, controls: true });
  const size = Math.floor((base64.replace(/=?=$/, "").length * 3) / 4);
  const name = textOf(uri).split("/").pop() || `content.${type?.split(/[/+]/)[1] ?? "bin"}`;
  const save = downloadButton("Download", name, () => bytesOf(base64));
  return el("figure", {}, media, el("figcaption", {}, mimeType ?? "binary", ` · ${size} bytes `, save));
}

function contentsView(contents) {
  const { uri, mimeType, text, blob } = contents ?? {};
  const caption = el("p.source", {}, el("code", {}, uri), mimeType && typeof text === "string" && badge(mimeType));
  if (typeof blob === "string") return el("div", {}, caption, binaryView(blob, mimeType, uri));
  return el("div", {}, caption, typeof text === "string" ? textOrData(text) : jsonView(contents));
}

function linkView({ uri, name, description }) {
  const contents = el("div");
  const read = async () => {
    const { result, error } = await request("resources/read", { uri });
    fill(contents, result ? resourceResult(result) : notice(error?.message));
  };
  const line = el("p.source", {}, badge("link"), name, el("code", {}, uri), button("Read", read));
  return el("div", {}, line, description && el("p.hint", {}, description), contents);
}

export function blockView(block) {
  if (block?.type === "text" && typeof block.text === "string") return textOrData(block.text);
  if (["image", "audio"].includes(block?.type) && typeof block.data === "string")
    return binaryView(block.data, block.mimeType);
  if (block?.type === "resource") return contentsView(block.resource);
  return block?.type === "resource_link" ? linkView(block) : jsonView(block);
}

export function toolResult({ content, structuredContent: structured }) {
  if (structured === undefined) return listView(listOf(content), "blocks", blockView);
  // A value that is no object travels as {"result": value}, and text that only repeats it is for older clients.
  const wrapped = isObject(structured) && same(Object.keys(structured), ["result"]);
  const value = wrapped ? structured.result : structured;
  const forms = new Set([structured, value, ...listOf(value)].map(textOf));
  const repeats = (block) =>
    block?.type === "text" && (forms.has(block.text) || forms.has(textOf(parsedOr(block.text, block))));
  const others = listOf(content).filter((block) => !repeats(block));
  return [...listView(others, "blocks", blockView), typeof value === "string" ? textView(value) : dataView(value)];
}

export const resourceResult = ({ contents }) => listView(listOf(contents), "contents", contentsView);

export const messagesResult = ({ messages }) =>
  listView(listOf(messages), "messages", (message) =>
    el("div.message", {}, badge(message?.role), [message?.content].flat().map(blockView)),
  );
