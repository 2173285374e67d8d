// The controls for single values. Each is {node, read}, and `read` gives undefined for what the user left out.
// One that is typed into also has `text`, and starts from `place.text` if there is one.

import { el, fill } from "./dom.js";
import { listOf, numberOf, parsedOr, same, textOf } from "./json.js";

// Not "email": that input rewrites a domain such as bücher.de, and refuses such letters before the @.
// Not "number": the wheel changes it, and it drops the letters that it is given.
const INPUT_TYPES = new Map([
  ["date", "date"],
  ["uri", "url"],
  ["password", "password"],
]);
const NUMBER = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;
const PLAIN = { autocomplete: "off", spellcheck: false };

export const listOrNothing = (items, required) => (items.length || required ? items : undefined);
const labelOf = (choice) => choice.title ?? textOf(choice.value);

/** A control whose text `read` makes a value of. The form is not sent while `fault` has words for the text. */
function typedControl(node, read, fault) {
  node.oninput = () => {
    const isEmpty = !node.value.trim();
    node.isUnreadable = !isEmpty && read(node.value) === undefined;
    node.setCustomValidity((!isEmpty && fault(node.value)) || "");
  };
  node.oninput();
  return { node, read: () => read(node.value), text: () => node.value };
}

export function selectControl(choices, value, { id, required }) {
  const options = choices.map((choice, n) => el("option", { value: n }, labelOf(choice)));
  const node = el("select", { id, required }, el("option", { value: "" }, required ? "Choose…" : "(not set)"), options);
  node.selectedIndex = choices.findIndex((choice) => same(choice.value, value)) + 1;
  return { node, read: () => choices[node.selectedIndex - 1]?.value };
}

/** A list has an order, which is that of the ticks. */
export function checkboxesControl(choices, value, { required }) {
  const given = listOf(value).map((item) => choices.find((choice) => same(choice.value, item)));
  const ticked = new Set(given.filter(Boolean));
  const places = choices.map(() => el("span.count", { "aria-hidden": true }));
  const number = () =>
    choices.forEach((choice, n) => fill(places[n], (ticked.size > 1 && [...ticked].indexOf(choice) + 1) || ""));
  const labels = choices.map((choice, n) => {
    const onchange = () => {
      if (!ticked.delete(choice)) ticked.add(choice);
      number();
    };
    const box = el("input", { type: "checkbox", checked: ticked.has(choice), onchange });
    return el("span.check", {}, el("label.check", {}, box, labelOf(choice)), places[n]);
  });
  number();
  const values = () => [...ticked].map((choice) => choice.value);
  return { node: el("div.checks", {}, labels), read: () => listOrNothing(values(), required) };
}

export function stringControl(schema, value, { id, name, required, form, text }) {
  text ??= typeof value === "string" ? value : "";
  const shared = { id, required, value: text, ...PLAIN };
  const lines = el("textarea.line", { rows: 1, ...shared });
  const type = INPUT_TYPES.get(schema.format) ?? (form.complete && !text.includes("\n") && "text");
  let input = type ? el("input", { type, ...shared }) : lines;
  const control = { node: input, read: () => input.value || undefined, text: () => input.value };
  if (type !== "text") return control;

  // Only an <input> offers completions, and it would make spaces of line breaks, so it gives way at the first one.
  const insertLines = (event, inserted) => {
    event.preventDefault();
    lines.value = input.value;
    lines.setRangeText(inserted, input.selectionStart, input.selectionEnd, "end");
    input.replaceWith(lines);
    (input = lines).focus();
    lines.dispatchEvent(new Event("input", { bubbles: true }));
  };
  input.onkeydown = (event) => void (event.key === "Enter" && event.shiftKey && insertLines(event, "\n"));
  input.onpaste = (event) => {
    const pasted = event.clipboardData.getData("text");
    if (pasted.includes("\n")) insertLines(event, pasted);
  };
  return { ...control, node: el("span", {}, input, completions(input, (typed) => form.complete(name, typed))) };
}

function completions(input, complete) {
  const list = el("datalist", { id: `${input.id}-choices` });
  input.setAttribute("list", list.id);
  const suggest = async () => {
    const typed = input.value;
    const options = (await complete(typed)).map((item) => el("option", { value: textOf(item) }));
    if (typed === input.value) fill(list, options);
  };
  let timer;
  input.onfocus = input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(suggest, 120);
  };
  return list;
}

/** The number with the digits that were typed, as JSON writes it: .5 is 0.5, and 1.50 stays. */
function numberIn(text) {
  const [found, minus = "", whole, fraction, exponent = ""] = NUMBER.exec(text.trim()) ?? [];
  return found && parsedOr(`${minus}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent}`);
}

export function numberControl(schema, value, { id, required, text }) {
  text ??= numberOf(value) === undefined ? "" : textOf(value);
  return typedControl(el("input", { id, required, value: text, ...PLAIN }), numberIn, (typed) => {
    const number = numberOf(numberIn(typed));
    if (number === undefined) return "Write a number, such as 12 or -0.5.";
    if (schema.type === "integer" && !Number.isInteger(number)) return "Write a whole number.";
    if (number < numberOf(schema.minimum)) return `The least is ${textOf(schema.minimum)}.`;
    return number > numberOf(schema.maximum) && `The most is ${textOf(schema.maximum)}.`;
  });
}

export function jsonControl(_, value, { id, required, text }) {
  text ??= JSON.stringify(value, null, 2) ?? "";
  const properties = { id, required, value: text, rows: 2, placeholder: "JSON", ...PLAIN };
  return typedControl(el("textarea.code", properties), parsedOr, (typed) => {
    try {
      JSON.parse(typed);
    } catch (error) {
      return `This is not JSON: ${error.message}`;
    }
  });
}
