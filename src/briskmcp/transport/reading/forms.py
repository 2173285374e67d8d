"""Reading a question's form. Its fields have a few flat shapes, and a strict host refuses a form with any other."""

from typing import Any

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import alternatives, shapes_of
from briskmcp.transport.reading import values
from briskmcp.transport.reading.oddities import Notes
from briskmcp.transport.reading.schemas import read_input_schema, steps_to
from briskmcp.transport.reading.values import Reader, UnfitError

_DEFAULTS_BY_TYPE: dict[str, Reader] = {
    "string": values.read_text,
    "number": values.read_number,
    "integer": values.read_number,
    "boolean": values.read_boolean,
    "array": values.array_of(values.read_text),
}
_FORMATS = ("date", "date-time", "email", "uri")
_INDIRECT = ("$ref", "anyOf", "oneOf")


def read_form(value: Any, notes: Notes) -> JSON:
    """What pydantic and zod write for an optional or an enum is flattened."""
    form = read_input_schema(value, notes)
    fields = form.setdefault("properties", {})
    for name, field in fields.items():
        # One that has no flat form stays, for the hosts that can show it.
        if type(field) is dict and (flat := _flattened(field, form)) is not None:
            noted = len(notes)
            if flat != field:
                notes.repaired("is not one of the fields that a form may have, and was taken as one")
            _read_default(flat, notes)
            fields[name] = flat
            notes.place(noted, steps_to((name,)))
    return form


def _flattened(field: JSON, form: JSON) -> JSON | None:
    flat = _with_one_type(field, form)
    if type(flat.get("type")) is not str or flat["type"] not in _DEFAULTS_BY_TYPE:
        return None
    if type(items := flat.get("items")) is dict:
        flat["items"] = _flat_items(items, form)
    if flat.get("default", ...) is None:
        del flat["default"]
    if flat.get("format", "uri") not in _FORMATS:
        del flat["format"]
    return flat


def _with_one_type(field: JSON, form: JSON) -> JSON:
    flat = dict(field)
    if choices := _choices(field):
        return {"type": "string", **_own(field), "oneOf": choices}
    if "type" not in flat:
        typed = [shape for shape in shapes_of(field, form) if shape.get("type", "null") != "null"]
        if len(typed) == 1:
            flat = {**typed[0], **_own(field)}
        elif not typed and "$ref" not in flat and all(type(choice) is str for choice in flat.get("enum", ())):
            flat["type"] = "string"
    if type(flat.get("type")) is list and len(names := [name for name in flat["type"] if name != "null"]) == 1:
        flat["type"] = names[0]
    return flat


def _flat_items(items: JSON, form: JSON) -> JSON:
    if choices := _choices(items):
        return {**_own(items), "anyOf": choices}
    flat = _with_one_type(items, form)
    return flat if "enum" in flat else items


def _own(schema: JSON) -> JSON:
    return {key: part for key, part in schema.items() if key not in _INDIRECT}


def _choices(schema: JSON) -> list[JSON]:
    """Its alternatives with a title each, if every one is a fixed text."""
    found = [shape for shape in alternatives(schema) if shape.get("type") != "null"]
    if schema.get("type", "string") != "string" or not all(type(shape.get("const")) is str for shape in found):
        return []
    return [{**shape, "title": shape.get("title", shape["const"])} for shape in found]


def _read_default(field: JSON, notes: Notes) -> None:
    if "default" in field:
        noted = len(notes)
        try:
            field["default"] = _DEFAULTS_BY_TYPE[field["type"]](field["default"], notes)
        except UnfitError as error:
            del field["default"], notes[noted:]
            notes.lost(f"was left out: {error}")
        notes.place(noted, ".default")
