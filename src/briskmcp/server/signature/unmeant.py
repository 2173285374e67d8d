"""What a host or a model sends without meaning it. It is dropped only from arguments that were refused."""

from collections.abc import Collection, Iterable
from typing import Any

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import properties_of, shapes_of
from briskmcp.server.signature.json_schemas import shapes_at
from briskmcp.server.signature.json_strings import own_parent

# n8n passes on the item that started its agent. Nobody else would send these two.
_ONLY_N8N = ("toolCallId", "chatInput")


def without_hosts_members(arguments: JSON, known: Collection[str]) -> JSON | None:
    """`arguments` without what known hosts add to every call. None if it has none of that."""
    added = list(_ONLY_N8N)
    from_n8n = any(name in arguments and name not in known for name in _ONLY_N8N)
    # From anyone else, these may be an order that the tool would ignore, or a misspelled parameter.
    if from_n8n or arguments.get("action") == "sendMessage":
        added.append("action")
    if from_n8n or not any("session" in name.lower() for name in known):
        added.append("sessionId")
    if not known:
        added.append("random_string")  # for model APIs that refuse a tool with no parameters
    dropped = {name for name in added if name in arguments and name not in known}
    return {name: value for name, value in arguments.items() if name not in dropped} if dropped else None


def without_blanks(arguments: JSON, places: Iterable[list[str | int]], schema: JSON) -> JSON | None:
    """`arguments` without the optional members at `places` that are null, or "" and no text. None if there are none."""
    changed, is_changed = dict(arguments), False
    for *parents, name in filter(None, places):
        holder: Any = arguments
        for key in parents:
            holder = holder[key]
        if type(holder) is dict and _is_left_blank(holder, str(name), shapes_at(schema, parents), schema):
            own_parent(changed, arguments, [*parents, name]).pop(name, None)
            is_changed = True
    return changed if is_changed else None


def is_blank(value: Any) -> bool:
    return value is None or (type(value) is str and not value)  # a validator's array has no plain answer to `==`


def _is_left_blank(holder: JSON, name: str, shapes: list[JSON], root: JSON) -> bool:
    if name not in holder or not is_blank(holder[name]):
        return False
    fields = [
        properties_of(shape)[name]
        for shape in shapes
        if name in properties_of(shape) and name not in shape.get("required", ())
    ]
    return any(holder[name] is None or not _is_text(field, root) for field in fields)


def _is_text(field: JSON, root: JSON) -> bool:
    """Unlike a date, a decimal or a choice, which only travel as strings."""
    shapes = [shape for shape in shapes_of(field, root) if shape.get("type", "null") != "null"]
    return bool(shapes) and all(
        shape["type"] == "string" and not shape.keys() & {"format", "enum", "const"} for shape in shapes
    )
