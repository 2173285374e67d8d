// JSON as it was written. JavaScript's own would make 1 of 1.0, round 2**63, and put a key such as "2026" first.

const WHOLE_NUMBER_KEY = /([{,]\s*")(\d+"\s*:)/g;
const MARK = crypto.randomUUID(); // before such a key while it is parsed, which keeps it in its place

const isVerbatim = (value) => JSON.isRawJSON?.(value) ?? false;
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isVerbatim(value);
export const listOf = (value) => (Array.isArray(value) ? value : []);
export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
export const memberOf = (value, name) => (isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined);

/** A parsed number as one to calculate with; undefined for any other value. */
export function numberOf(value) {
  if (isVerbatim(value)) return Number(value.rawJSON);
  return typeof value === "number" ? value : undefined;
}

/** Object.fromEntries, with the keys in the order given. No key may be added later. */
export function objectOf(entries) {
  const object = Object.fromEntries(entries);
  const keys = [...new Set(entries.map(([key]) => key))];
  return Object.keys(object).every((key, n) => key === keys[n]) ? object : new Proxy(object, { ownKeys: () => keys });
}

/** JSON.parse, except that each number keeps its spelling and each key its place. */
export function parse(text) {
  const marked = text.replace(WHOLE_NUMBER_KEY, `$1${MARK}$2`);
  const hasMarks = marked.length > text.length;
  return JSON.parse(marked, (_, value, { source } = {}) => {
    if (typeof value === "number") return source && `${value}` !== source ? JSON.rawJSON(source) : value;
    if (!hasMarks || !isObject(value)) return value;
    return objectOf(Object.entries(value).map(([key, item]) => [key.replace(MARK, ""), item]));
  });
}

export function parsedOr(text, otherwise) {
  try {
    return parse(text);
  } catch {
    return otherwise;
  }
}

function canonical(_, value) {
  if (isObject(value)) return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
  return isVerbatim(value) && Math.abs(numberOf(value)) <= Number.MAX_SAFE_INTEGER ? numberOf(value) : value;
}

/** Equal as JSON has it: 1 is 1.0, and keys have no order. */
export const same = (a, b) => JSON.stringify(a, canonical) === JSON.stringify(b, canonical);
