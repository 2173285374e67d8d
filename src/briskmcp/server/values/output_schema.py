"""The output schema. pydantic's says what a type was validated to be; this one promises only what is written."""

import enum
import re
from typing import Any

from pydantic_core import PydanticOmit

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import alternatives
from briskmcp.server.signature.core_schemas import TEMPORAL, is_authors, is_base
from briskmcp.server.signature.defaults import MISFIT
from briskmcp.server.signature.json_schemas import SchemaGenerator
from briskmcp.server.values.arrays import converter_for

# Notes from a type's own schema to `finish`, which sees it once references are inlined and the author's keywords added.
_OPEN = "x-briskmcp-open"
_SURE_FORMAT = "x-briskmcp-format"
# Clients check these, by stricter rules than pydantic's: no duration has a fraction, and no URI a `|`.
_CHECKED_FORMATS = frozenset(
    "byte date date-time duration email hostname idn-email idn-hostname int32 ipv4 ipv6 iri iri-reference iso-time "
    "iso-date-time json-pointer regex relative-json-pointer time uri uri-reference uri-template url uuid".split()
)
# What is written is not the text that was measured.
_ENCODED_FORMATS = ("binary", "base64", "base64url", "password")
_OF_TEXT = ("minLength", "maxLength", "pattern")
_OF_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OF_LISTS = ("minItems", "maxItems", "uniqueItems")
_WRITTEN_APART = ("str", "int", "uuid", "date")  # no two values of these types are written alike


class OutputSchemaGenerator(SchemaGenerator):
    mode = "serialization"  # whatever a model's `json_schema_mode_override` says

    def generate_inner(self, schema: Any) -> JSON:
        kind = schema["type"]
        try:
            generated = super().generate_inner(schema)
        except PydanticOmit:  # what `SkipJsonSchema` hides is still written
            return {"type": "null"} if kind == "none" else {}
        if kind in TEMPORAL and "serialization" not in schema and self._writes_times_as_numbers():
            kept = {key: value for key, value in generated.items() if key not in ("format", _SURE_FORMAT, "pattern")}
            return kept | {"type": "number"}
        if kind in ("function-after", "function-wrap") and is_authors(schema["function"]["function"]):
            return _unconstrained(generated)  # it may change the value after those were checked
        if kind in ("set", "frozenset") and schema.get("items_schema", {}).get("type") not in _WRITTEN_APART:
            generated.pop("uniqueItems", None)
        return {**generated, _OPEN: True} if schema.get("serialization", {}).get("type") == "any" else generated

    def _writes_times_as_numbers(self) -> bool:
        return self.settings.get("ser_json_temporal") in ("seconds", "milliseconds")

    def ser_schema(self, schema: Any) -> JSON | None:
        """A serializer with no return type may return anything, where pydantic assumes the field's own type."""
        if "function" in schema and "return_schema" not in schema and is_authors(schema["function"]):
            return {"type": "string"} if schema["function"] is str else {}
        if getattr(schema.get("function"), "__name__", None) == "_serialize_secret":
            return {"type": "string"}  # a `Secret[int]` is written as stars
        return super().ser_schema(schema)

    def default_schema(self, schema: Any) -> JSON:
        if (default := self.fitted_default(schema)) is not MISFIT:
            return super().default_schema(schema | {"default": default})
        generated = super().default_schema(schema)
        if "default" not in generated or not _is_finite(generated["default"]):
            return generated
        written = generated.pop("default")
        return {"anyOf": [generated, {"type": "null"} if written is None else {"const": written}], "default": written}

    def model_schema(self, schema: Any) -> JSON:
        return super().model_schema(schema) | ({_OPEN: True} if is_base(schema) else {})

    def dataclass_schema(self, schema: Any) -> JSON:
        return super().dataclass_schema(schema) | ({_OPEN: True} if is_base(schema) else {})

    def is_instance_schema(self, schema: Any) -> JSON:
        is_array = isinstance(schema["cls"], type) and converter_for(schema["cls"]) is not None
        return {} if is_array else super().is_instance_schema(schema)

    def enum_schema(self, schema: Any) -> JSON:
        generated = super().enum_schema(schema)
        if issubclass(schema["cls"], enum.Flag):  # its members combine
            del generated["enum"]
        return generated

    def str_schema(self, schema: Any) -> JSON:
        generated = super().str_schema(schema)
        # Python's own `$` also matches before a last line break, and flags are not in the text.
        if isinstance(schema.get("pattern"), re.Pattern) or schema.get("to_lower") or schema.get("to_upper"):
            generated.pop("pattern", None)
        return generated

    def decimal_schema(self, schema: Any) -> JSON:
        return {"type": "string"}  # some versions add a pattern that 1E+3 does not match

    def date_schema(self, schema: Any) -> JSON:
        return _surely("date", super().date_schema(schema))

    def uuid_schema(self, schema: Any) -> JSON:
        return _surely("uuid", super().uuid_schema(schema))

    def time_schema(self, schema: Any) -> JSON:
        return _surely("iso-time", super().time_schema(schema))

    def datetime_schema(self, schema: Any) -> JSON:
        """`date-time` demands a zone. `iso-date-time` is Ajv's name for the same without that demand."""
        generated = super().datetime_schema(schema)
        if schema.get("tz_constraint") != "aware" or "format" not in generated:
            return _surely("iso-date-time", generated)
        return _surely("date-time", generated) | {"pattern": "(Z|[+-][0-9:]{5})$"}  # which our own check reads

    @staticmethod
    def finish(schema: JSON) -> None:
        SchemaGenerator.finish(schema)
        if schema.pop(_OPEN, False) and schema.get("additionalProperties") is False:  # a subclass has more fields
            del schema["additionalProperties"]
        if "oneOf" in schema and "anyOf" not in schema:  # what tells the members apart may not be written
            schema["anyOf"] = schema.pop("oneOf")
        if schema.get("propertyNames", {}).get("type", "string") != "string":
            del schema["propertyNames"]
        if type(schema.get("multipleOf")) is float and not schema["multipleOf"].is_integer():
            del schema["multipleOf"]  # in JavaScript, 19.99 is no multiple of 0.01
        _finish_format(schema)
        _finish_patterns(schema)


def _surely(name: str, generated: JSON) -> JSON:
    """A model's settings may have made it a number."""
    return {**generated, _SURE_FORMAT: name} if "format" in generated else generated


def _finish_format(schema: JSON) -> None:
    if _SURE_FORMAT in schema:
        schema["format"] = schema.pop(_SURE_FORMAT)
    elif schema.get("format") in _CHECKED_FORMATS:
        del schema["format"]
    elif schema.get("format") in _ENCODED_FORMATS:
        for keyword in _OF_TEXT:
            schema.pop(keyword, None)


def _finish_patterns(schema: JSON) -> None:
    def portable(pattern: str) -> str | None:
        from briskmcp.server.signature.patterns import in_javascript, matches_as_much

        translated = in_javascript(pattern)
        return translated if translated is not None and matches_as_much(translated) else None

    if "pattern" in schema and (pattern := portable(schema.pop("pattern"))) is not None:
        schema["pattern"] = pattern
    if len(schema.get("patternProperties", ())) == 1 and "additionalProperties" not in schema:  # a dict's keys
        (schema["additionalProperties"],) = schema.pop("patternProperties").values()


def _unconstrained(schema: JSON) -> JSON:
    dropped = (*_OF_TEXT, *_OF_NUMBERS, *([] if "prefixItems" in schema else _OF_LISTS))
    kept = {key: value for key, value in schema.items() if key not in dropped}
    if kept.get(_SURE_FORMAT) == "date-time":
        kept[_SURE_FORMAT] = "iso-date-time"
    return kept | {"anyOf": list(map(_unconstrained, alternatives(schema)))} if "anyOf" in schema else kept


def _is_finite(value: Any) -> bool:
    return type(value) is not float or value - value == 0
