"""JSON Schemas from type hints, in the plain shape that hosts and model APIs accept."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import properties_of, resolve, rewrite, shapes_of, walk

_NULL = {"type": "null"}


class SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        # A title that repeats the name only costs the model tokens.
        return False


def generate(
    adapter: TypeAdapter[Any], mode: JsonSchemaMode = "validation", generator: type[SchemaGenerator] = SchemaGenerator
) -> JSON:
    """The schema with every `$ref` inlined, unless it is recursive."""
    generated = adapter.json_schema(mode=mode, schema_generator=generator)
    definitions = generated.pop("$defs", {})
    root = {"$defs": definitions}
    recursive = {name: schema for name, schema in definitions.items() if _refers_to_itself(schema, root)}
    kept = set(map(id, recursive.values()))

    def inline(schema: JSON) -> None:
        while (target := resolve(schema.get("$ref"), root)) is not None and id(target) not in kept:
            _replace_reference(schema, target)
        schema.pop("discriminator", None)  # OpenAPI's keyword, which points at definitions that are gone

    if (target := resolve(generated.get("$ref"), root)) is not None:  # the root says what it is, recursive or not
        _replace_reference(generated, target)
    return rewrite({**generated, "$defs": recursive} if recursive else generated, before=inline)


def _replace_reference(schema: JSON, target: JSON) -> None:
    del schema["$ref"]
    merged = {**target, **schema}
    schema.clear()  # so that the target's keywords come first
    schema.update(merged)


def _refers_to_itself(definition: JSON, root: JSON) -> bool:
    waiting, reached = [definition], set()
    while waiting:
        for _, schema in walk(waiting.pop()):
            target = resolve(schema.get("$ref"), root)
            if target is not None and id(target) not in reached:
                reached.add(id(target))
                waiting.append(target)
    return id(definition) in reached


def input_schema(generated: JSON, docstring: str) -> JSON:
    schema = simplify(generated)
    del schema["title"]
    if "\n" in docstring:
        import docstring_parser

        for parameter in docstring_parser.parse(docstring).params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    return schema


def simplify(schema: JSON) -> JSON:
    """A copy in which optional fields have their plain type (null is still accepted), and every array has `items`."""
    return rewrite(schema, after=_simplify)


def _simplify(schema: JSON) -> None:
    for name, field in properties_of(schema).items():
        if name in schema.get("required", ()):
            continue
        if field.get("default", ...) is None:
            del field["default"]
        if _NULL in field.get("anyOf", ()):
            choices = [choice for choice in field.pop("anyOf") if choice != _NULL]
            schema["properties"][name] = {**_any_of(choices), **field}
    if schema.get("type") == "array" and "items" not in schema:
        members = schema.get("prefixItems", [])
        distinct = [member for position, member in enumerate(members) if member not in members[:position]]
        schema["items"] = _any_of(distinct) if distinct else {}


def _any_of(choices: list[JSON]) -> JSON:
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def property_names(root: JSON, place: list[str | int]) -> list[str]:
    """The names that the object at `place` in a value may have."""
    shapes = list(shapes_of(root, root))
    for key in place:
        members = [shape.get("items") if isinstance(key, int) else properties_of(shape).get(key) for shape in shapes]
        shapes = list(shapes_of({"anyOf": members}, root))
    return list(dict.fromkeys(name for shape in shapes for name in properties_of(shape)))
