// Reading a JSON Schema, as far as a form needs it.

import { isObject, listOf, memberOf, objectOf, textOf } from "./json.js";

const MAX_STEPS = 100; // a few references can describe millions of schemas

/** Follows local references, joins the parts of `allOf`, and takes `T | null` for a T that is `nullable`. */
export function simplify(schema, root, steps = { left: MAX_STEPS }) {
  if (!isObject(schema) || --steps.left < 0) return {};
  const inner = (part) => simplify(part, root, steps);
  const { $ref, allOf, anyOf, oneOf, ...own } = schema;
  // Zod writes "may be left out" as an alternative that nothing fits.
  const options = listOf(anyOf ?? oneOf).filter((option) => textOf(option) !== '{"not":{}}');
  const others = options.filter((option) => option?.type !== "null");
  const parts = [...listOf(allOf), ...(others.length === 1 ? others : [])].map(inner);
  if (typeof $ref === "string" && $ref.startsWith("#")) parts.unshift(inner(pointedAt($ref, root)));
  const joined = [...parts, own, others.length > 1 ? { anyOf: others } : {}].reduce(join);
  const types = [joined.type].flat();
  const [type, ...otherTypes] = types.filter((type) => type !== "null");
  const nullable = types.includes("null") || others.length < options.length || parts.some((part) => part.nullable);
  return { ...joined, type: otherTypes.length ? undefined : type, nullable };
}

function pointedAt(reference, root) {
  const step = (node, key) => node?.[key.replaceAll("~1", "/").replaceAll("~0", "~")];
  try {
    return decodeURIComponent(reference).split("/").slice(1).reduce(step, root);
  } catch {
    return undefined;
  }
}

export const propertiesOf = (schema) => Object.entries(isObject(schema.properties) ? schema.properties : {});

/** The schema for what fits both. */
function join(first, second) {
  const both = ([name, schema]) => {
    const earlier = memberOf(first.properties, name);
    return [name, earlier === undefined ? schema : { allOf: [earlier, schema] }];
  };
  const properties = objectOf([...propertiesOf(first), ...propertiesOf(second).map(both)]);
  const required = [...listOf(first.required), ...listOf(second.required)];
  return { ...first, ...second, type: second.type ?? first.type, properties, required };
}

/** The shapes of a simplified schema for an object: its own, or one for each alternative. None for any other value. */
export function shapesOf(schema, root) {
  const { anyOf, ...shared } = schema;
  const options = listOf(anyOf).map((option) => ({ ...simplify(option, root), $ref: option?.$ref }));
  const shapes = options.some((option) => propertiesOf(option).length)
    ? options.map((option) => ({ ...join(shared, option), title: option.title ?? nameOf(option) }))
    : [shared];
  const areObjects = shapes.every(({ type }) => [undefined, "object"].includes(type));
  return areObjects && shapes.some((shape) => propertiesOf(shape).length) ? shapes : [];
}

/** For an alternative with no title: the name of its definition, the value that tells it apart, or its members. */
function nameOf(option) {
  if (typeof option.$ref === "string") return option.$ref.split("/").pop();
  const members = propertiesOf(option);
  return members.find(([, member]) => member?.const !== undefined)?.[1].const ?? members.map(([name]) => name).join(", ");
}

/** Such as "integer or Address or null". */
export function typeName(schema) {
  const options = listOf(schema?.anyOf ?? schema?.oneOf);
  const own = schema?.format ?? schema?.type ?? (schema?.$ref && textOf(schema.$ref).split("/").pop());
  return [...new Set(own ? [own].flat() : options.map(typeName))].filter(Boolean).map(textOf).join(" or ");
}

/** Such as ["1 to 13"] or ["3 or more characters"]. */
export function limitsOf(schema) {
  const range = (least, most, unit = "") => {
    const [from, to] = [least, most].map((limit) => (limit === undefined ? "" : textOf(limit)));
    return from && to ? `${from} to ${to}${unit}` : (from && `${from} or more${unit}`) || (to && `up to ${to}${unit}`);
  };
  return [
    range(schema.minimum, schema.maximum),
    schema.exclusiveMinimum !== undefined && `above ${textOf(schema.exclusiveMinimum)}`,
    schema.exclusiveMaximum !== undefined && `below ${textOf(schema.exclusiveMaximum)}`,
    range(schema.minLength, schema.maxLength, " characters"),
    range(schema.minItems, schema.maxItems, " items"),
  ].filter(Boolean);
}

export function choicesOf(schema) {
  if (Array.isArray(schema.enum)) return schema.enum.map((value, n) => ({ value, title: schema.enumNames?.[n] }));
  const options = "const" in schema ? [{ const: schema.const }] : listOf(schema.anyOf);
  if (options.length && options.every((option) => isObject(option) && "const" in option)) {
    return options.map((option) => ({ value: option.const, title: option.title }));
  }
  return schema.type === "boolean" ? [{ value: true }, { value: false }] : null;
}
