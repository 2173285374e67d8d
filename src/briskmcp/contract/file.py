"""The contract file: a format number, and each kind of item by its name or URI. It is ASCII, with sorted keys."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from briskmcp import types
from briskmcp.contract.changes import Change, canonical, named
from briskmcp.contract.diff import changes_of
from briskmcp.protocol.codec import parse
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.subschemas import rewrite

FORMAT = 1
_FORMAT_MEMBER = "briskmcpContract"
_SAME_IF_EMPTY = frozenset("_meta annotations arguments description icons mimeType title".split())


class Kind(NamedTuple):
    method: str
    key: str
    model: type


KINDS = {
    "tools": Kind("tools/list", "name", types.Tool),
    "resources": Kind("resources/list", "uri", types.Resource),
    "templates": Kind("resources/templates/list", "uriTemplate", types.ResourceTemplate),
    "prompts": Kind("prompts/list", "name", types.Prompt),
}
# By kind, then by name or URI.
Contract = dict[str, dict[str, JSON]]


class ChangedItem(NamedTuple):
    kind: str
    name: str
    old: JSON | None
    new: JSON | None
    changes: list[Change]

    def __str__(self) -> str:
        return f"{self.kind.removesuffix('s')} {named(self.name)}"


def contract_of(listed: dict[str, list[JSON]]) -> Contract:
    """From the items of each kind, as a client has read them."""
    # Sorted, so that of two resources with one URI the same is kept whichever came first.
    return {
        name: {item[kind.key]: item for item in sorted(map(_stable, listed[name]), key=canonical)}
        for name, kind in KINDS.items()
    }


def _stable(listed: JSON) -> JSON:
    """Without what varies with the day, the revision or the order of a set."""
    item = {name: value for name, value in listed.items() if name not in ("size", "execution")}
    if isinstance(hints := item.get("annotations"), dict):
        item["annotations"] = {name: value for name, value in hints.items() if name != "lastModified"}
    for name in item.keys() & {"inputSchema", "outputSchema"}:
        if isinstance(item[name], dict):
            item[name] = rewrite(item[name], after=_sort_sets)
    return {name: value for name, value in item.items() if value or name not in _SAME_IF_EMPTY}


def _sort_sets(schema: JSON) -> None:
    for keyword in ("required", "type", "enum"):
        if isinstance(schema.get(keyword), list):
            schema[keyword] = sorted(schema[keyword], key=canonical)
    if isinstance(properties := schema.get("properties"), dict):  # older revisions have no booleans here
        spelled: dict[bool, JSON] = {True: {}, False: {"not": {}}}
        schema["properties"] = {name: spelled[one] if type(one) is bool else one for name, one in properties.items()}


def written(contract: Contract) -> bytes:
    return json.dumps({_FORMAT_MEMBER: FORMAT, **contract}, indent=2, sort_keys=True).encode() + b"\n"


def read(data: bytes) -> Contract:
    """In any encoding that a shell or an editor may have given it.

    Raises:
        ValueError: It is no contract, or one of a later format.
    """
    try:
        found = parse(data.decode(json.detect_encoding(data)).encode(), DEFAULT_LIMITS)
    except (MCPError, UnicodeError) as error:
        raise ValueError(f"it cannot be read as JSON ({error})" if data.strip() else "it is empty") from None
    if not isinstance(found, dict) or type(version := found.get(_FORMAT_MEMBER)) is not int:
        raise ValueError("it is not what `briskmcp contract` prints")
    if version != FORMAT:
        raise ValueError(f"it has format {version}, and this release of briskmcp reads format {FORMAT}")
    return contract_of({name: list(_items(name, found.get(name))) for name in KINDS})


def _items(kind: str, by_name: Any) -> Iterator[JSON]:
    if not isinstance(by_name, dict):
        raise ValueError(f'it has no object "{kind}"')
    for name, item in by_name.items():
        try:
            msgspec.convert(item, KINDS[kind].model)
        except msgspec.ValidationError as error:
            raise ValueError(f"{named(name)} in its {kind} is malformed ({error})") from None
        if item[KINDS[kind].key] != name:
            raise ValueError(f"{named(name)} in its {kind} has another {KINDS[kind].key} inside")
        yield item


def compare(old: Contract, new: Contract) -> list[ChangedItem]:
    """The items that differ by more than their spelling."""
    return [
        ChangedItem(kind, name, before, after, changes)
        for kind in KINDS
        for name in sorted(old[kind].keys() | new[kind].keys())
        if (before := old[kind].get(name)) is not (after := new[kind].get(name))
        and (changes := changes_of(before, after))
    ]
