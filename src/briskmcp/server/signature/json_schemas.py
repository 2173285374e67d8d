"""JSON Schemas from type hints, in the plain shape that hosts and model APIs accept."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from briskmcp.protocol.handler import JSON
from briskmcp.server.signature.core_schemas import is_base
from briskmcp.server.values.arrays import converter_for

_PREFIX = "#/$defs/"
_ONE = ("items", "additionalProperties", "propertyNames", "not", "contains")
_MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "$defs")


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        # A title that repeats the name only costs the model tokens.
        return False

    def model_schema(self, schema: Any) -> JSON:
        return self._open_if_base(schema, super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JSON:
        return self._open_if_base(schema, super().dataclass_schema(schema))

    def _open_if_base(self, schema: Any, generated: JSON) -> JSON:
        if self.mode == "serialization" and is_base(schema) and generated.get("additionalProperties") is False:
            del generated["additionalProperties"]  # a subclass goes out with its own fields
        return generated

    def is_instance_schema(self, schema: Any) -> JSON:
        if self.mode == "serialization" and isinstance(schema["cls"], type) and converter_for(schema["cls"]):
            return {}
        return super().is_instance_schema(schema)


def generate(adapter: TypeAdapter[Any], mode: JsonSchemaMode = "validation") -> JSON:
    """The schema with every `$ref` inlined, unless it is recursive."""
    schema = adapter.json_schema(mode=mode, schema_generator=_Generator)
    definitions = schema.pop("$defs", {})
    recursive = {name for name in definitions if _reaches(name, definitions)}

    def inline(node: JSON, force: bool = False) -> JSON:
        name = node.get("$ref", "").removeprefix(_PREFIX)
        if name in definitions and (force or name not in recursive):
            node = {**definitions[name], **{key: value for key, value in node.items() if key != "$ref"}}
        node = _map_children(node, inline)
        node.pop("discriminator", None)  # OpenAPI's keyword, which points at definitions that are gone
        return node

    schema = inline(schema, force=True)
    if recursive:
        schema["$defs"] = {name: inline(definitions[name]) for name in definitions if name in recursive}
    return schema


def input_schema(generated: JSON, docstring: str) -> JSON:
    schema = simplify(generated)
    del schema["title"]
    if "\n" in docstring:
        import docstring_parser

        for parameter in docstring_parser.parse(docstring).params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    return schema


def simplify(node: JSON) -> JSON:
    """Optional fields get their plain type (null is still accepted), and every array gets `items`."""
    node = _map_children(node, simplify)
    for name, field in node.get("properties", {}).items():
        if name in node.get("required", ()):
            continue
        if field.get("default", ...) is None:
            del field["default"]
        if {"type": "null"} in field.get("anyOf", ()):
            choices = [choice for choice in field.pop("anyOf") if choice != {"type": "null"}]
            node["properties"][name] = {**(choices[0] if len(choices) == 1 else {"anyOf": choices}), **field}
    if node.get("type") == "array" and "items" not in node:
        members = node.get("prefixItems", [])
        kinds = [member for position, member in enumerate(members) if member not in members[:position]]
        node["items"] = {"anyOf": kinds} if len(kinds) > 1 else kinds[0] if kinds else {}
    return node


def property_names(schema: JSON, path: list[str | int]) -> list[str]:
    """The names that the object at `path` may have."""
    nodes = [schema]
    for key in [*path, None]:
        nodes = [choice for node in nodes for choice in _choices(node, schema)]
        if key is not None:
            found = (n.get("items") if isinstance(key, int) else n.get("properties", {}).get(key) for n in nodes)
            nodes = [node for node in found if isinstance(node, dict)]
    return list(dict.fromkeys(name for node in nodes for name in node.get("properties", ())))


def _choices(node: JSON, root: JSON) -> Iterator[JSON]:
    node = root.get("$defs", {}).get(node.get("$ref", "").removeprefix(_PREFIX), node)
    yield node
    for choice in (*node.get("anyOf", ()), *node.get("oneOf", ())):
        yield from _choices(choice, root)


def _map_children(node: JSON, change: Callable[[JSON], JSON]) -> JSON:
    node = dict(node)
    for keyword, value in node.items():
        if keyword in _ONE and isinstance(value, dict):
            node[keyword] = change(value)
        elif keyword in _MANY:
            node[keyword] = [change(item) for item in value]
        elif keyword in _NAMED:
            node[keyword] = {name: change(item) for name, item in value.items()}
    return node


def _reaches(start: str, definitions: JSON) -> bool:
    seen: set[str] = set()

    def visit(node: JSON) -> JSON:
        name = node.get("$ref", "").removeprefix(_PREFIX)
        if name in definitions and name not in seen:
            seen.add(name)
            visit(definitions[name])
        return _map_children(node, visit)

    visit(definitions[start])
    return start in seen
