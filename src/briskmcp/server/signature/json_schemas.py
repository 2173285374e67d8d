"""JSON Schemas from type hints, in the plain shape that hosts and model APIs accept."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import to_json, to_jsonable_python

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import properties_of, resolve, rewrite, shapes_of, walk
from briskmcp.server.signature.core_schemas import Node, definitions_in
from briskmcp.server.signature.defaults import MISFIT, Fitter
from briskmcp.server.signature.type_hints import description_among, description_in, fields_of

BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NULL = {"type": "null"}
# pydantic lists a bound under its Python name when it comes after a validator.
_LEFT_IN_PYTHON = {**BOUNDS, "multiple_of": "multipleOf"}


class SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> JSON:
        self.core_definitions = definitions_in(schema)
        self.settings: Node = {}  # of the class that is being listed: pydantic 2.13 passes over several
        return super().generate(schema, mode)

    def generate_inner(self, schema: Any) -> JSON:
        outer = self.settings, self.by_alias
        self.settings = schema.get("config", self.settings)
        self.by_alias = self.mode != "validation" or self.settings.get("validate_by_alias") is not False
        try:
            return super().generate_inner(schema)
        finally:
            self.settings, self.by_alias = outer

    def field_title_should_be_set(self, schema: Any) -> bool:
        # A title that repeats the name only costs the model tokens.
        return False

    def fitted_default(self, schema: Node) -> Any:
        """The default as its field's type has it; `MISFIT` if it cannot be of that type, or comes from a factory."""
        if "default" not in schema or schema.get("validate_default"):
            return schema.get("default", MISFIT)
        if schema["schema"] == {"type": type(schema["default"]).__name__}:  # as in `limit: int = 10`
            return schema["default"]
        fitted = Fitter(schema["schema"], self.core_definitions)(schema["default"])
        return schema["default"] if type(fitted) is float and fitted == schema["default"] else fitted

    def model_schema(self, schema: Any) -> JSON:
        return _with_descriptions(schema["cls"], super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JSON:
        return _with_descriptions(schema["cls"], super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> JSON:
        return _with_descriptions(schema.get("cls"), super().typed_dict_schema(schema))

    @staticmethod
    def finish(schema: JSON) -> None:
        """The last edit of each subschema, when it has all its keywords and those that it holds are finished."""
        schema.pop("discriminator", None)  # OpenAPI's keyword, which points at definitions that are gone
        for name in _LEFT_IN_PYTHON.keys() & schema.keys():
            if type(bound := schema.pop(name)) in (int, float):
                schema[_LEFT_IN_PYTHON[name]] = bound
        for keyword, value in list(schema.items()):
            if type(value) is float and not math.isfinite(value):  # as in `limit: float = math.inf`
                del schema[keyword]


def _with_descriptions(kind: Any, generated: JSON) -> JSON:
    """pydantic passes over the text in `Annotated[T, "text"]`."""
    for name, hint, field in fields_of(kind) if isinstance(kind, type) else ():
        notes = field.metadata if isinstance(field, FieldInfo) else ()
        declared = field.annotation if isinstance(field, FieldInfo) and hint is None else hint
        alias = field.alias if isinstance(field, FieldInfo) else None
        text = description_among(notes) or description_in(declared)
        if text and (listed := properties_of(generated).get(alias or name)) is not None:
            listed.setdefault("description", text)
    return generated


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

    if (target := resolve(generated.get("$ref"), root)) is not None:  # the root says what it is, recursive or not
        _replace_reference(generated, target)
    whole = {**generated, "$defs": recursive} if recursive else generated
    return rewrite(whole, before=inline, after=generator.finish)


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


def key_of(value: Any) -> str:
    """A value as the key of a JSON object."""
    data = to_jsonable_python(value)
    return data if type(data) is str else to_json(data).decode()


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


def shapes_at(root: JSON, place: Sequence[str | int]) -> list[JSON]:
    """The schemas that the part at `place` in a value may fit."""
    shapes = list(shapes_of(root, root))
    for key in place:
        if isinstance(key, int):
            members = [shape.get("items") for shape in shapes]
        else:
            members = [properties_of(shape).get(key, shape.get("additionalProperties")) for shape in shapes]
        shapes = list(shapes_of({"anyOf": members}, root))
    return shapes


def property_names(root: JSON, place: list[str | int]) -> list[str]:
    """The names that the object at `place` in a value may have."""
    return list(dict.fromkeys(name for shape in shapes_at(root, place) for name in properties_of(shape)))
