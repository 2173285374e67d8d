"""Changes to a signature's core schema, so that its validator takes what is listed, and what is strict stays so."""

import re
from types import NoneType
from typing import Any

from pydantic_core import PydanticSerializationError, core_schema, to_jsonable_python

from briskmcp.server.signature.core_schemas import (
    RECORDS,
    Node,
    alias_paths,
    listed_name,
    refusing,
    with_children,
    wrapped,
)
from briskmcp.server.signature.json_schemas import key_of

# The types for which a string would be decoded, by the name that a message gives them.
_DECODED = {
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), "array"),
}
_NUMBER = re.compile(r"\s*[+-]?(\d+)(?:\.\d*)?\s*")
_UNIX_TIME_DIGITS = (9, 10, 12, 13)  # in seconds or milliseconds, from 1973 on
_NO_BOOL = "Input should be one of the listed values, not a boolean"


def mended(node: Node, strict: bool = False) -> Node:
    """Equal to `node` for most types. `strict` is the setting of the model that holds it."""
    strict = node["config"].get("strict", False) if "config" in node else strict
    kind = node.get("type", "")
    if kind == "generator":
        # pydantic would take a string for its letters, and check the items only once the function is running.
        listed = mended({**node, "type": "list"}, strict)
        return wrapped(listed, lambda inner: core_schema.no_info_after_validator_function(iter, inner))
    changed = with_children(node, lambda child: mended(child, strict))
    if kind == "lax-or-strict" and not node.get("strict", strict):  # that half is not the author's wish
        changed["strict_schema"] = node["strict_schema"]
    if kind in _DECODED and node.get("strict", strict):
        return refusing(changed, lambda value: type(value) is str, f"Input should be a valid {_DECODED[kind]}")
    if kind == "datetime":
        return refusing(changed, _is_no_unix_time, "Input should be a date and time such as 2027-01-02T09:00:00Z")
    if kind in ("enum", "literal"):
        listed = _by_listed_value(changed)
        return refusing(listed, lambda value: type(value) is bool, _NO_BOOL) if _takes_true_for_one(node) else listed
    if "keys_schema" in node:
        changed["keys_schema"] = _by_listed_key(node["keys_schema"])
    if kind in RECORDS:
        changed["fields"] = _each_by_listed_name(changed["fields"])
    return changed


def _is_no_unix_time(value: Any) -> bool:
    """pydantic reads any number as one, so that `2027` and `"20270102"` would be moments of 1970."""
    found = _NUMBER.fullmatch(str(value)) if type(value) in (str, int, float) else None
    return found is not None and len(found[1]) not in _UNIX_TIME_DIGITS


def _takes_true_for_one(node: Node) -> bool:
    values = [getattr(member, "value", member) for member in node.get("members") or node["expected"]]
    return any(type(value) is int and value in (0, 1) for value in values) and bool not in map(type, values)


def _each_by_listed_name(fields: Any) -> Any:
    if isinstance(fields, dict):
        return {name: _by_listed_name(name, field) for name, field in fields.items()}
    return [_by_listed_name(field["name"], field) for field in fields]


def _by_listed_name(name: str, field: Node) -> Node:
    """A field whose only aliases are paths into other members is listed under its own name."""
    paths, listed = alias_paths(field.get("validation_alias", name)), [listed_name(name, field)]
    return field if listed in paths else {**field, "validation_alias": [*paths, listed]}


def _by_listed_value(node: Node) -> Node:
    """A value that is a tuple or a date, or an enum's member in a Literal, is listed as what JSON makes of it."""
    members = node.get("members") or node["expected"]
    values = [member.value for member in members] if node["type"] == "enum" else members
    scalars = (int, float, bool) if node["type"] == "enum" else (int, float, bool, NoneType)
    if all(isinstance(value, str) or type(value) in scalars for value in values):
        return node
    try:
        return _standing_for(node, to_jsonable_python(values), members)
    except PydanticSerializationError:
        return node


def _by_listed_key(keys: Node) -> Node:
    if keys["type"] != "literal" or all(isinstance(value, str) for value in keys["expected"]):
        return keys
    return _standing_for(keys, list(map(key_of, keys["expected"])), keys["expected"])


def _standing_for(node: Node, listed: list[Any], members: list[Any]) -> Node:
    def member_for(sent: Any) -> Any:
        for value, member in zip(listed, members, strict=True):
            if value == sent and (type(value) is bool) == (type(sent) is bool):
                return member
        return sent

    return wrapped(node, lambda inner: core_schema.no_info_before_validator_function(member_for, inner))
