// From a JSON Schema to fields. A field is a control that also gives its `draft`: what the user did to it, if anything.
// A draft outlives its schema. It has the field's `value`, and what no value holds: `text`, `members` or `items`.
//
// A `place` has the field's name, path, depth and draft, whether it is required, and its `form`: the root schema, the
// source of completions and a count of `groups`. In a place that is `exact`, no default is filled in.

import { button, el, fill, notice } from "./dom.js";
import { checkboxesControl, jsonControl, listOrNothing } from "./controls.js";
import { numberControl, selectControl, stringControl } from "./controls.js";
import { isObject, listOf, memberOf, objectOf, same, textOf } from "./json.js";
import { choicesOf, limitsOf, propertiesOf, shapesOf, simplify, typeName } from "./schema.js";

const MAX_DEPTH = 7;
const MAX_GROUPS = 300; // a few references can describe millions
const FOCUSABLE = "input, textarea, select, button";
let lastId = 0;

const inside = (place, name, facts) => ({
  ...place,
  name,
  path: `${place.path}/${name}`,
  id: `field-${++lastId}`,
  depth: place.depth + 1,
  ...facts,
});
const announceChange = (node) => node.dispatchEvent(new Event("input", { bubbles: true }));

/** The draft of a user who has made `value` of `base`. */
export function draftOf(value, base) {
  if (JSON.stringify(value) === JSON.stringify(base)) return undefined;
  if (!isObject(value) || !isObject(base)) return { value };
  const names = [...new Set([...Object.keys(base), ...Object.keys(value)])];
  return { value, members: new Map(names.map((name) => [name, draftOf(memberOf(value, name), memberOf(base, name))])) };
}

export function rootField(schema, draft, form) {
  const place = { path: "", depth: 0, required: true, draft, form: { ...form, root: schema, groups: 0 } };
  const simple = simplify(schema, schema);
  const shapes = shapesOf(simple, schema);
  const control = objectControl(shapes.length ? shapes : [simple], undefined, place);
  control.node.className = "members";
  return { ...control, draft: () => ({ value: control.read(), ...control.parts() }) };
}

/** The function that makes a schema's control, and its first argument. */
function controlFor(schema, { depth, form }) {
  const choices = choicesOf(schema);
  if (choices) return [selectControl, choices];
  if (schema.type === "string") return [stringControl, schema];
  if (schema.type === "integer" || schema.type === "number") return [numberControl, schema];
  if (depth >= MAX_DEPTH || ++form.groups > MAX_GROUPS) return [jsonControl];
  const shapes = shapesOf(schema, form.root);
  if (shapes.length) return [objectControl, shapes];
  if (schema.type !== "array" || !isObject(schema.items) || schema.prefixItems) return [jsonControl];
  const items = simplify(schema.items, form.root);
  const several = items.type !== "boolean" && choicesOf(items);
  return several ? [checkboxesControl, several] : [arrayControl, items];
}

/** A value that its control would change is shown as JSON: a text field would change "\r\n", for one. */
function field(schema, initial, place) {
  let [make, argument] = controlFor(schema, place);
  // Leaving an emptied list out would bring its default back.
  if (listOf(schema.default).length && make !== jsonControl) place = { ...place, required: true };
  const { draft } = place;
  const hasParts = make === objectControl ? draft?.members : make === arrayControl && draft?.items;
  const value = draft && !hasParts ? draft.value : initial;
  const text = textFor(make, draft);
  place = { ...place, text, draft: hasParts ? draft : undefined, exact: place.exact || Boolean(draft && !hasParts) };
  let control = make(argument, value, place);
  if (!hasParts && text === undefined && !holds(control.read(), value, schema, place)) {
    control = (make = jsonControl)(schema, value, place);
  }
  (control.node.matches("span") ? control.node.firstChild : control.node).dataset.path = place.path;
  let touched = draft !== undefined || place.exact;
  control.node.addEventListener("input", () => (touched = true));
  const drafted = () => ({ make, value: control.read(), text: control.text?.(), ...control.parts?.() });
  return { ...control, draft: () => (touched ? drafted() : undefined) };
}

/** What was typed stays as it is in a control of its kind, and in any that is typed into if it was no value yet. */
function textFor(make, draft) {
  if (draft?.text === undefined || ![stringControl, numberControl, jsonControl].includes(make)) return undefined;
  const arePlain = make !== jsonControl && draft.make !== jsonControl;
  return make === draft.make || arePlain || draft.value === undefined ? draft.text : undefined;
}

/** Whether the server gets `value` from a control that gives `read`. */
function holds(read, value, schema, { required, orNull }) {
  if (value === undefined) return true;
  if (read !== undefined) return (isObject(read) && isObject(value)) || same(read, value); // members check themselves
  return orNull ? value === null : !required && same(schema.default ?? null, value);
}

function memberField(name, raw, shape, value, parent) {
  const schema = simplify(raw, parent.form.root);
  const needed = listOf(shape.required).includes(name);
  const orNull = needed && schema.nullable; // it cannot be left out, so empty stands for null
  const place = inside(parent, name, { required: needed && !orNull, orNull, draft: parent.draft?.members.get(name) });
  const fallback = place.exact ? undefined : (schema.default ?? (needed ? schema.const : undefined));
  const given = memberOf(value, name);
  const { node, read, draft } = field(schema, given === undefined ? fallback : given, place);
  return { name, draft, read: () => (orNull ? (read() ?? null) : read()), node: labelled(node, schema, raw, place) };
}

function labelled(node, schema, raw, { name, id, required, form }) {
  if (node.matches("input, textarea") && (schema.default ?? null) !== null) node.placeholder = textOf(schema.default);
  const label = el("label", { htmlFor: id, id: `${id}-label` }, (form.titles && schema.title) || name);
  const traits = [typeName(raw) || typeName(schema), ...limitsOf(schema), required && "required"].filter(Boolean);
  const caption = el("div.caption", {}, label, el("span.traits", { id: `${id}-traits` }, traits.join(" · ")));
  const hint = schema.description && el("p.hint", { id: `${id}-hint` }, schema.description);
  node.setAttribute("aria-describedby", `${id}-traits ${id}-hint`);
  if (node.matches("div")) {
    node.setAttribute("role", "group");
    node.setAttribute("aria-labelledby", label.id);
  }
  return el("div.field", {}, caption, node, hint);
}

/** The members of one shape. Drafts of members that it lacks are kept, since the next shape may have them again. */
function membersField(shape, value, place) {
  const members = propertiesOf(shape).map(([name, raw]) => memberField(name, raw, shape, value, place));
  const spare = [...(place.draft?.members ?? [])].filter(([name]) => !members.some((member) => member.name === name));
  const unsent = spare.filter(([, draft]) => draft?.value !== undefined).map(([name, draft]) => [name, draft.value]);
  const note = unsent.length > 0 && notice(`Not in this form, so not sent: ${textOf(objectOf(unsent))}`, "warn");
  return {
    nodes: [members.map(({ node }) => node), note],
    read: () => objectOf(members.map(({ name, read }) => [name, read()]).filter(([, item]) => item !== undefined)),
    drafts: () => new Map([...spare, ...members.map(({ name, draft }) => [name, draft()])]),
  };
}

/** The place of the first shape that has each of the value's members, and allows it if it has choices. */
function shapeFor(shapes, value, root) {
  const allows = (shape, [name, item]) => {
    const member = memberOf(shape.properties, name);
    const choices = choicesOf(simplify(member, root));
    return member !== undefined && (choices?.some((choice) => same(choice.value, item)) ?? true);
  };
  const entries = Object.entries(isObject(value) ? value : {});
  return Math.max(0, shapes.findIndex((shape) => entries.every((entry) => allows(shape, entry))));
}

/** An optional object is built only on request, which also ends a schema that refers to itself. */
function objectControl(shapes, value, place) {
  const node = el("div.nested");
  const options = shapes.map((shape) => el("option", {}, shape.title));
  const choice = el("select", { "aria-label": `Kind of ${place.name ?? "arguments"}` }, options);
  const chosen = shapes.findIndex((shape) => place.draft?.shape === textOf(shape.title));
  choice.selectedIndex = chosen < 0 ? shapeFor(shapes, place.draft?.value ?? value, place.form.root) : chosen;
  let members;
  const show = (present, given, where) => {
    members = present ? membersField(shapes[choice.selectedIndex], given, where) : null;
    const toggler = !place.required && button(present ? "Leave out" : "Fill in", toggle);
    fill(node, present && shapes.length > 1 && choice, ...(members?.nodes ?? []), toggler);
  };
  const toggle = () => {
    show(!members, value, { ...place, draft: undefined, exact: false });
    node.querySelector(FOCUSABLE).focus();
    announceChange(node);
  };
  choice.onchange = () => {
    show(true, (value = undefined), { ...place, draft: { members: members.drafts() }, exact: false });
    choice.focus();
  };
  show(place.required || isObject(place.draft ? place.draft.value : value), value, place);
  const parts = () => ({ members: members?.drafts(), shape: textOf(shapes[choice.selectedIndex].title) });
  return { node, read: () => members?.read(), parts };
}

function arrayControl(schema, value, place) {
  const items = new Set();
  const more = button("Add item", () => {
    add(undefined, undefined, false).querySelector(FOCUSABLE).focus();
    announceChange(node);
  });
  const node = el("div.nested", {}, more);
  const add = (initial, draft, exact = place.exact) => {
    const where = inside(place, items.size, { required: true, orNull: false, draft, exact });
    const item = { initial, ...field(schema, initial, { ...where, name: `${place.name} item` }) };
    item.node.setAttribute("aria-label", `${place.name} item`);
    const remove = () => {
      items.delete(item);
      row.remove();
      more.focus();
      announceChange(node);
    };
    const row = el("div.item", {}, item.node, button("Remove", remove));
    items.add(item);
    more.before(row);
    return row;
  };
  for (const [initial, draft] of place.draft?.items ?? listOf(value).map((item) => [item])) add(initial, draft);
  const values = () => [...items].map((item) => item.read()).filter((item) => item !== undefined);
  const parts = () => ({ items: [...items].map((item) => [item.initial, item.draft()]) });
  return { node, read: () => listOrNothing(values(), place.required), parts };
}
