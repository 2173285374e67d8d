// Finding an entry of the catalogue by its names or its description.

import { textOf } from "./json.js";

/** The words of `add_ticket`, `addTicket` and `Add ticket` are the same. */
const wordsOf = (text) =>
  text
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .toLowerCase()
    .match(/[\p{L}\p{N}]+/gu) ?? [];

/** Lower is better, and -1 is no match. */
function rankOf({ names, description }, query) {
  const wanted = wordsOf(query);
  const inNames = (test) => wanted.length > 0 && names.some((name) => test(wordsOf(name)));
  const holdsAll = (text) => query.toLowerCase().split(/\s+/).every((part) => text.toLowerCase().includes(part));
  return [
    names[0] === query,
    inNames((words) => words.join("") === wanted.join("")),
    inNames((words) => wanted.every((word, n) => words[n] === word)),
    inNames((words) => wanted.every((word) => words.includes(word))),
    inNames((words) => words.join("").startsWith(wanted.join(""))),
    inNames((words) => wanted.every((word) => words.some((own) => own.startsWith(word)))),
    holdsAll(names.join(" ")),
    holdsAll(`${names.join(" ")} ${textOf(description ?? "")}`),
  ].indexOf(true);
}

/** The [key, entry] pairs that match, best first. */
export function bestMatches(pairs, query) {
  return pairs
    .map((pair) => ({ pair, rank: pair[1].names ? rankOf(pair[1], query) : -1 }))
    .filter(({ rank }) => rank >= 0)
    .sort((a, b) => a.rank - b.rank)
    .map(({ pair }) => pair);
}
