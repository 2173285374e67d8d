"""Unions of classes that ignore unknown keys, where the member that fits as sent may be one that drops a value.

For `A | B`, `{"b": "1"}` is a valid `A` that has lost its `b`, and would be a `B` once the string is decoded.
"""

from typing import Any, NamedTuple

from briskmcp.server.signature.core_schemas import (
    RECORDS,
    Node,
    alias_paths,
    choice_schema,
    extra_settings,
    layers_of,
    refusing,
    with_children,
)


class _Keys(NamedTuple):
    known: frozenset[str | int]
    required: frozenset[str | int]
    ignores_others: bool


def preferring_fullest(schema: Node) -> Node:
    """`schema`, in which a union's member declines an object of which another member knows more. Mostly it is equal."""
    definitions = schema.get("definitions", ())

    def change(node: Node) -> Node:
        changed = with_children(node, change)
        if node.get("type") == "union" and node.get("mode", "smart") == "smart":
            keys = [_keys_of({**choice_schema(choice), "definitions": definitions}) for choice in node["choices"]]
            members = list(filter(None, keys))
            changed["choices"] = [_yielding(*pair, members) for pair in zip(changed["choices"], keys, strict=True)]
        return changed

    return change(schema)


def _keys_of(member: Node) -> _Keys | None:
    layers = list(layers_of(member))
    fields = next((node["fields"] for node in layers if node["type"] in RECORDS), None)
    if fields is None:
        return None
    known: set[str | int] = set()
    required = set()
    for name, field in fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields):
        keys = [path[0] for path in alias_paths(field.get("validation_alias", name))]
        known.update(keys)
        if len(keys) == 1 and field.get("required", True) and field["schema"]["type"] != "default":
            required.add(keys[0])
    ignores_others = all(setting in (None, "ignore") for node in layers for setting in extra_settings(node))
    return _Keys(frozenset(known), frozenset(required), ignores_others)


def _yielding(choice: Any, own: _Keys | None, members: list[_Keys]) -> Any:
    if own is None or not own.ignores_others:
        return choice
    rivals = [
        (other.known - own.known, own.known - other.known, other.required)
        for other in members
        if own.required <= other.known and other.known - own.known
    ]

    def suits_a_rival(value: Any) -> bool:
        if type(value) is dict:
            for gained, lost, required in rivals:
                if not gained.isdisjoint(value) and lost.isdisjoint(value) and required <= value.keys():
                    return True
        return False

    return refusing(choice_schema(choice), suits_a_rival, "Input suits another of the types") if rivals else choice
