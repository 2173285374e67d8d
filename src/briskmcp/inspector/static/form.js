// A form for a schema, which can also be written as JSON.

import { button, el, fill, notice, switcher } from "./dom.js";
import { jsonControl } from "./controls.js";
import { draftOf, rootField } from "./fields.js";
import { isObject, memberOf, objectOf, parsedOr, same } from "./json.js";

/** `value` with the members that it shares with `before` as they are `now`. */
function rebased(value, before, now) {
  if (same(value, before)) return now;
  if (![value, before, now].every(isObject)) return value;
  const member = (name) => [name, rebased(...[value, before, now].map((object) => memberOf(object, name)))];
  const names = [...new Set([...Object.keys(value), ...Object.keys(now)])];
  return objectOf(names.map(member).filter(([, item]) => item !== undefined));
}

/**
 * `submit` gets the values. `options` may have `complete(name, text)`, `titles`, and either the `value` to start from
 * or an earlier form's `edits`. Of those, what the user did stays, and the rest follows this schema.
 */
export function schemaForm(schema, heading, actions, submit, { edits, value, ...options } = {}) {
  const body = el("div.body");
  const message = el("div", { role: "alert" });
  const fields = (draft) => rootField(schema, draft, options);
  const defaults = fields().read();
  let current;

  const show = (field, mode) => {
    current = { ...field, mode };
    fill(body, mode === "Form" && !field.node.children.length ? el("p.muted", {}, "Nothing to fill in.") : field.node);
    fill(message);
    modes.press(mode);
  };
  const showJson = (json, text) => {
    const control = jsonControl(schema, json, { required: true, text });
    Object.assign(control.node, { ariaLabel: `${heading} as JSON`, rows: 6 }).dataset.path = "";
    show(control, "JSON");
  };
  // Fields cannot hold every null, an empty string or an unknown member, and must not drop one in silence.
  const showInFields = (json = defaults) => {
    const field = isObject(json) && fields(draftOf(json, defaults));
    const fits = field && same(field.read(), json);
    if (fits) show(field, "Form");
    return fits;
  };
  const modes = switcher(["Form", "JSON"], (mode) => {
    if (mode === current.mode) return true;
    const unread = [...body.querySelectorAll("input, textarea")].find((input) => input.isUnreadable);
    if (unread) return unread.reportValidity();
    if (mode === "JSON") return showJson(current.read());
    if (showInFields(current.read())) return true;
    const restart = button("Start over", () => showInFields());
    fill(message, notice(["The form cannot hold all of this JSON. ", restart], "warn"));
    return false;
  });

  const onsubmit = (event) => {
    event.preventDefault();
    const values = current.read();
    fill(message, !isObject(values) && notice('Write a JSON object, such as {"name": "value"}.'));
    if (isObject(values)) submit(values);
  };
  const onkeydown = (event) => {
    const oneLine = event.target.matches(".line") && !event.shiftKey;
    if (event.key !== "Enter" || event.isComposing || !(oneLine || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    node.requestSubmit();
  };
  const head = el("header", {}, el("h2", {}, heading), modes);
  const node = el("form.card", { onsubmit, onkeydown }, head, body, message, el("footer", {}, actions));

  if (edits?.text !== undefined) {
    const typed = parsedOr(edits.text);
    const now = isObject(typed) ? rebased(typed, edits.defaults, defaults) : typed;
    showJson(now, same(now, typed) ? edits.text : undefined);
  } else if (edits) show(fields(edits.draft), "Form");
  else if (!showInFields(value)) showJson(value);
  const edited = () => ({ defaults, text: current.text?.(), draft: current.draft?.() });
  return { node, read: () => current.read(), edits: edited };
}
