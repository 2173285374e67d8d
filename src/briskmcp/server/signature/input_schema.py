"""The input schema. Where pydantic's would allow what its validator refuses, this one says more."""

import re
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import alternatives
from briskmcp.server.signature.core_schemas import Node, choice_schema
from briskmcp.server.signature.defaults import MISFIT
from briskmcp.server.signature.json_schemas import BOUNDS, SchemaGenerator, key_of
from briskmcp.server.signature.patterns import in_javascript

_NUMBER = r"-?[0-9]+(\.[0-9]+)?"
# Formats of pydantic's own, which no client knows, in terms that all do.
_FORMATS: dict[str, JSON] = {
    "fraction": {"pattern": rf"^({_NUMBER}|-?[0-9]+/[1-9][0-9]*)$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    **{f"uuid{n}": {"format": "uuid", "pattern": f"^.{{14}}{n}.{{4}}[89abAB]"} for n in range(1, 9)},
}
_KEYS: dict[str, JSON] = {
    "int": {"pattern": "^-?[0-9]+$"},
    "float": {"pattern": f"^{_NUMBER}$"},
    "decimal": {"pattern": f"^{_NUMBER}$"},
    "bool": {"enum": ["true", "false"]},
}


class InputSchemaGenerator(SchemaGenerator):
    mode = "validation"  # whatever a model's `json_schema_mode_override` says

    def generate_inner(self, schema: Any) -> JSON:
        generated = super().generate_inner(schema)
        if "keys_schema" in schema and generated.get("type") == "object":
            self._name_keys(schema["keys_schema"], generated)
        return generated

    def _name_keys(self, keys: Node, generated: JSON) -> None:
        """pydantic leaves the keys of a dict open, unless they are declared as text with no pattern."""
        for pattern, values in generated.pop("patternProperties", {}).items():
            generated["additionalProperties"] = values
            generated["propertyNames"] = {**generated.get("propertyNames", {}), "pattern": pattern}
        if (names := self._as_keys(keys)) is not None:
            generated["propertyNames"] = names

    def _as_keys(self, keys: Node) -> JSON | None:
        keys = self.core_definitions.get(keys.get("schema_ref", ""), keys)
        if keys["type"] == "union":
            choices = [self._as_keys(choice_schema(choice)) for choice in keys["choices"]]
            return None if None in choices else {"anyOf": choices}
        values = keys.get("members") or keys.get("expected") or []
        if any(type(value) is not str for value in to_jsonable_python(values)):
            return {"enum": list(map(key_of, values))}
        return _KEYS.get(keys["type"])

    def default_schema(self, schema: Any) -> JSON:
        # A form would fill it in, and a model may send it.
        if (default := self.fitted_default(schema)) is MISFIT:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema | {"default": default})

    def decimal_schema(self, schema: Any) -> JSON:
        """A number can say its bounds, and a string its digits. Each is listed where it says all."""
        bounds = {keyword: float(schema[name]) for name, keyword in BOUNDS.items() if schema.get(name) is not None}
        if schema.get("multiple_of") is not None:
            bounds["multipleOf"] = float(schema["multiple_of"])
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        number = {"type": "number", **bounds}
        if digits is not None:
            limit = int(Decimal(10) ** (digits - (places or 0)))
            lower = {} if bounds.keys() & {"minimum", "exclusiveMinimum"} else {"exclusiveMinimum": -limit}
            upper = {} if bounds.keys() & {"maximum", "exclusiveMaximum"} else {"exclusiveMaximum": limit}
            number |= lower | upper if limit < 2**53 else {}
        if bounds not in ({}, {"minimum": 0}, {"exclusiveMinimum": 0}):
            return number
        if digits is not None or places is not None:
            number["type"] = "integer"
        return {"anyOf": [number, _decimal_text(bounds, digits, places)]}

    def complex_schema(self, schema: Any) -> JSON:
        return {"type": "string", "pattern": rf"^{_NUMBER}([+-][0-9]+(\.[0-9]+)?j)?$"}

    def datetime_schema(self, schema: Any) -> JSON:
        if schema.get("tz_constraint") == "naive":  # the standard format demands a zone
            return {"type": "string", "format": "iso-date-time", "pattern": "T[0-9:.]+$"}
        return super().datetime_schema(schema)

    def url_schema(self, schema: Any) -> JSON:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
        return super().url_schema(schema) | ({"pattern": f"^({schemes})://"} if schemes else {})

    def bytes_schema(self, schema: Any) -> JSON:
        # The limit counts bytes, and `maxLength` characters.
        return super().bytes_schema(schema) | ({"pattern": r"^[\x00-\x7f]*$"} if "max_length" in schema else {})

    @staticmethod
    def finish(schema: JSON) -> None:
        if isinstance(tag := schema.get("discriminator"), dict):  # a tag's default does not help to choose a member
            _require(schema, tag["propertyName"])
        SchemaGenerator.finish(schema)
        if type(schema.get("format")) is str and schema["format"] in _FORMATS:
            schema.update(_FORMATS[schema.pop("format")])
        if type(pattern := schema.get("pattern")) is str:
            # A host that cannot compile it refuses every call of the tool.
            if (translated := in_javascript(pattern)) is not None:
                schema["pattern"] = translated
            else:
                rule = f"Must match the regular expression {schema.pop('pattern')}"
                schema["description"] = f"{schema.get('description', '')}\n{rule}".lstrip()


def _decimal_text(bounds: JSON, digits: int | None, places: int | None) -> JSON:
    def some(digit: str, least: int, most: int | None) -> str:
        return digit + ("*+"[least] if most is None else f"{{{least},{most}}}")

    whole = None if digits is None else digits - (places or 0)
    fraction = "" if places == 0 else rf"(\.{some('[0-9]', 1, places)})?"
    from_one = [f"[1-9]{some('[0-9]', 0, whole and whole - 1)}{fraction}"] if whole != 0 else []
    below_one = [f"0{fraction}"]
    if "exclusiveMinimum" in bounds:
        below_one = [rf"0\.{some('[0-9]', 0, places and places - 1)}[1-9]0*"] if places != 0 else []
    text = {"type": "string", "pattern": f"^{'' if bounds else '-?'}({'|'.join(below_one + from_one)})$"}
    return text | {"maxLength": digits + 1} if digits is not None and places is None else text


def _require(union: JSON, tag: str) -> None:
    for member in alternatives(union):
        if alternatives(member):
            _require(member, tag)
        elif tag not in member.get("required", ()):
            member["required"] = [tag, *member.get("required", ())]
