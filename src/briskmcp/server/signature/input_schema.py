"""The input schema. Where pydantic's would allow what its validator refuses, this one says more.

Our own patterns are anchored at both ends, since some model runners make a grammar of them and take no other kind.
"""

import re
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import alternatives
from briskmcp.server.signature.core_schemas import TEMPORAL, Node, choice_schema, extra_settings
from briskmcp.server.signature.defaults import MISFIT
from briskmcp.server.signature.json_schemas import BOUNDS, SchemaGenerator, key_of

_NUMBER = r"-?[0-9]+(\.[0-9]+)?"
_UUID = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-V[0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}$"
# Formats of pydantic's own, which no client knows, in terms that all do.
_FORMATS: dict[str, JSON] = {
    "fraction": {"pattern": rf"^({_NUMBER}|-?[0-9]+/[1-9][0-9]*)$"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    **{f"uuid{n}": {"format": "uuid", "pattern": _UUID.replace("V", str(n))} for n in range(1, 9)},
}
_BOUNDS_IN_WORDS = {"ge": "at least", "gt": "greater than", "le": "at most", "lt": "less than"}
_LENGTHS = {"array": "Items", "object": "Properties"}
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
        if schema["type"] in TEMPORAL:
            generated |= {name: to_jsonable_python(schema[name]) for name in BOUNDS if name in schema}
            if "now_op" in schema:
                generated["lt" if schema["now_op"] == "past" else "gt"] = "today" if schema["type"] == "date" else "now"
        return generated

    def nullable_schema(self, schema: Any) -> JSON:
        """A rule that will be put into words goes outside, where the field's description is."""
        generated = super().nullable_schema(schema)
        for member in alternatives(generated):
            generated |= {name: member.pop(name) for name in BOUNDS if type(member.get(name)) is str}
            if type(member.get("pattern")) is str and _translated(member["pattern"]) is None:
                generated["pattern"] = member.pop("pattern")
        return generated

    def str_schema(self, schema: Any) -> JSON:
        lengths = {f"{end}_length": self.settings.get(f"str_{end}_length") for end in ("min", "max")}
        generated = super().str_schema({name: n for name, n in lengths.items() if n is not None} | schema)
        return generated | ({"pattern": _with_flags(schema["pattern"])} if "pattern" in schema else {})

    def dataclass_schema(self, schema: Any) -> JSON:
        is_closed = "forbid" in extra_settings(schema)
        return super().dataclass_schema(schema) | ({"additionalProperties": False} if is_closed else {})

    def field_is_present(self, field: Any) -> bool:
        return field.get("init") is not False and super().field_is_present(field)

    def chain_schema(self, schema: Any) -> JSON:
        """A pattern that comes after a validator is a later step, which pydantic leaves out."""
        later = [step.get("schema", {}).get("pattern") for step in schema["steps"][1:]]
        pattern = next(map(_with_flags, filter(None, later)), None)
        return super().chain_schema(schema) | ({"pattern": pattern} if pattern else {})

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
        if keys["type"] == "int" and (keys.get("gt") == 0 or keys.get("ge") in (0, 1)):
            return {"pattern": "^[0-9]+$" if keys.get("ge") == 0 else "^[1-9][0-9]*$"}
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
            return {"type": "string", "format": "iso-date-time", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+$"}
        return super().datetime_schema(schema)

    def url_schema(self, schema: Any) -> JSON:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
        return super().url_schema(schema) | ({"pattern": f"^({schemes})://.*$"} if schemes else {})

    def bytes_schema(self, schema: Any) -> JSON:
        # The limit counts bytes, and `maxLength` characters.
        return super().bytes_schema(schema) | ({"pattern": r"^[\x00-\x7f]*$"} if "max_length" in schema else {})

    @staticmethod
    def finish(schema: JSON) -> None:
        if isinstance(tag := schema.get("discriminator"), dict):  # a tag's default does not help to choose a member
            _require(schema, tag["propertyName"])
        for name, words in _BOUNDS_IN_WORDS.items():
            if type(schema.get(name)) is str:  # only numbers have keywords for it
                _add_rule(schema, f"Must be {words} {schema[name]}")
        SchemaGenerator.finish(schema)
        _spread_lengths(schema)
        if any(shape.get("writeOnly") for shape in (schema, *alternatives(schema))):
            schema.pop("default", None)  # a secret's is a row of stars, which a form would send
        if type(schema.get("format")) is str and schema["format"] in _FORMATS:
            schema.update(_FORMATS[schema.pop("format")])
        if type(pattern := schema.get("pattern")) is str:
            # A host that cannot compile it refuses every call of the tool.
            if (translated := _translated(pattern)) is not None:
                schema["pattern"] = translated
            else:
                _add_rule(schema, f"Must match the regular expression {schema.pop('pattern')}")


def _translated(pattern: str) -> str | None:
    from briskmcp.server.signature.patterns import in_javascript  # few servers have any

    return in_javascript(pattern)


def _with_flags(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, str):
        return pattern
    flags = "".join(letter for letter in "imsx" if pattern.flags & getattr(re, letter.upper()))
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


def _add_rule(schema: JSON, rule: str) -> None:
    schema["description"] = f"{schema.get('description', '')}\n{rule}".lstrip()


def _spread_lengths(schema: JSON) -> None:
    """On a union, or after a validator, pydantic lists any length as that of a string."""
    for end in ("min", "max"):
        if f"{end}Length" in schema:
            kinds = [shape.get("type") for shape in (schema, *alternatives(schema))]
            schema |= {end + name: schema[f"{end}Length"] for kind, name in _LENGTHS.items() if kind in kinds}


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
