"""Reading the JSON Schemas in a tool's definition and in a form."""

from typing import Any

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import HOLDS_BY_NAME, HOLDS_ONE_OR_LIST, SchemaPath, resolve, walk
from briskmcp.transport.reading import values
from briskmcp.transport.reading.oddities import Notes
from briskmcp.transport.reading.values import Reader, UnfitError, read_object

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_LANGUAGES_TYPES = {
    **dict.fromkeys(("dict", "map"), "object"),
    **dict.fromkeys(("list", "tuple"), "array"),
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("int", "long"), "integer"),
    "bool": "boolean",
}
_HOLDS_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
_COUNTS = "maxItems maxLength maxProperties minItems minLength minProperties".split()

_read_type_name = values.one_of(_TYPES, _LANGUAGES_TYPES)
_read_texts = values.array_of(values.read_text)


def _read_type(value: Any, notes: Notes) -> Any:
    if type(value) is list and value:
        return list(dict.fromkeys(_read_type_name(name, notes) for name in value))
    return _read_type_name(value, notes)


def _read_subschema(value: Any, notes: Notes) -> Any:
    """Its own keywords are read when the walk reaches it."""
    if type(value) is dict or type(value) is bool:
        return value
    if type(value) is str:
        schema = {"type": _read_type_name(value, notes)}
        notes.repaired("is the name of a type, and was taken as a schema of that type")
        return schema
    if value is None:
        notes.repaired("is null, and was taken as a schema that allows anything")
        return {}
    return read_object(value, notes)


_read_subschemas = values.array_of(_read_subschema)


def _read_alternatives(value: Any, notes: Notes) -> Any:
    if not (schemas := _read_subschemas(value, notes)):
        raise UnfitError("is empty")
    return schemas


def _read_items(value: Any, notes: Notes) -> Any:
    return _read_alternatives(value, notes) if type(value) is list and value else _read_subschema(value, notes)


def _read_required(value: Any, notes: Notes) -> Any:
    return list(dict.fromkeys(_read_texts(value, notes)))


def _read_bound(value: Any, notes: Notes) -> Any:
    return value if type(value) is bool else values.read_number(value, notes)  # draft 4 has a boolean here


_KEYWORDS: dict[str, Reader] = {
    **dict.fromkeys(HOLDS_ONE_OR_LIST, _read_subschema),
    **dict.fromkeys(_HOLDS_LIST, _read_alternatives),
    **dict.fromkeys(HOLDS_BY_NAME - {"dependencies"}, values.object_of(_read_subschema)),
    **dict.fromkeys(("$id", "$ref", "$schema", "description", "format", "pattern", "title"), values.read_text),
    **dict.fromkeys(("maximum", "minimum", "multipleOf"), values.read_number),
    **dict.fromkeys(("exclusiveMaximum", "exclusiveMinimum"), _read_bound),
    **dict.fromkeys(_COUNTS, values.within(0, float("inf"), values.read_integer)),
    **dict.fromkeys(("deprecated", "readOnly", "uniqueItems", "writeOnly"), values.read_boolean),
    **dict.fromkeys(("enum", "examples"), values.array_of(values.read_anything)),
    "items": _read_items,
    "required": _read_required,
    "type": _read_type,
}


def _read_keywords(schema: JSON, notes: Notes) -> None:
    if type(properties := schema.get("properties")) is dict:
        _gather_required(schema, properties, notes)
    noted = len(notes)
    for keyword, value in list(schema.items()):
        if (read := _KEYWORDS.get(keyword)) is None:
            continue
        try:
            if value is None or (keyword == "required" and type(value) is bool):
                del schema[keyword]
                notes.repaired(f"is {values.kind_of(value)}, and was taken as absent")
            else:
                schema[keyword] = read(value, notes)
        except UnfitError as error:
            del schema[keyword], notes[noted:]
            notes.lost(f"was left out: {error}")
        if len(notes) != noted:
            noted = notes.place(noted, f".{keyword}")


def _gather_required(schema: JSON, properties: JSON, notes: Notes) -> None:
    """Draft 3 and OpenAPI's parameters mark a required property in its own schema."""
    marked = [name for name, field in properties.items() if type(field) is dict and field.get("required") is True]
    if marked:
        schema["required"] = [*(listed if type(listed := schema.get("required")) is list else ()), *marked]
        for name in marked:
            del properties[name]["required"]
        notes.repaired("marks a property with required: true, which was moved to its list of required ones")


def steps_to(path: SchemaPath) -> str:
    return "".join(f".{step}" if str(step).isidentifier() else f"[{clip(step, 80)}]" for step in path)[-300:]


def _read_schema(value: Any, notes: Notes) -> tuple[JSON, list[str]]:
    """The schema, and each `$ref` in it."""
    root, references = read_object(value, notes), []
    noted = len(notes)
    try:
        for path, schema in walk(root):
            _read_keywords(schema, notes)
            if "$ref" in schema:
                references.append(schema["$ref"])
            if len(notes) != noted:
                noted = notes.place(noted, steps_to(path))
    except ValueError:
        raise UnfitError("is nested too deeply") from None
    return root, references


def read_input_schema(value: Any, notes: Notes) -> JSON:
    schema, _ = _read_schema(value, notes)
    if (declared := schema.get("type")) != "object":
        if declared is not None and not (type(declared) is list and "object" in declared):
            raise UnfitError(f"has the type {clip(declared)}, and arguments are an object")
        schema["type"] = "object"
        notes.repaired('lacks "type": "object", which was added')
    return schema


def read_output_schema(value: Any, notes: Notes) -> JSON:
    if value == []:
        raise UnfitError("is an empty array")  # which says nothing, while `{}` would promise structured content
    schema, references = _read_schema(value, notes)
    # Below an `$id`, a pointer starts from there.
    if references and not any("$id" in part for path, part in walk(schema) if path):
        for reference in references:
            if reference.startswith("#/") and not _leads_to_a_schema(reference, schema):
                raise UnfitError(f"has a $ref that leads nowhere, {clip(reference)}")
    return schema


def _leads_to_a_schema(reference: str, root: JSON) -> bool:
    holder, _, name = reference.rpartition("/")
    return resolve(reference, root) is not None or type((resolve(holder, root) or {}).get(name)) is bool
