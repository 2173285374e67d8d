"""One server's names as they appear among many: `label__tool`, `scheme://label/rest` and `label/task`.

Only members that the protocol defines as names are rewritten. Everything else, unknown fields included, is kept.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from briskmcp.extensions.apps import visible_to_model
from briskmcp.protocol.handler import JSON, Result
from briskmcp.protocol.methods import PROMPT, RESOURCE, TASK, TOOL
from briskmcp.runtime.rounds import digest

SEPARATOR = "__"
# The strictest of the model APIs' rules for a tool's name.
_MAX_NAME = 64
_MAX_LABEL = 32
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_SHORTENED = re.compile(r"_[0-9a-f]{8}\Z")
_URI_START = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*:)?/*")
_WEB = ("http://", "https://")
_APP_URI_KEYS = ("ui/resourceUri", "openai/outputTemplate")


def label_for(server: str, taken: Container[str]) -> str:
    """A server's prefix. It never holds the separator, so every name splits in one way. `taken` is in lower case."""
    label = re.sub(r"_+", "_", _UNSAFE.sub("-", server)).strip("_-")
    if not label or len(label) > _MAX_LABEL or label.lower() in taken:
        return f"{label[: _MAX_LABEL - 7]}-{digest(server)[:6]}".lstrip("-")
    return label


def labels_for(servers: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """Labels for those servers that have none in `given`."""
    taken, labels = {label.lower() for label in given.values()}, {}
    # A name that is a label as it stands comes first, so that it is not taken by a look-alike.
    for server in sorted(set(servers) - given.keys(), key=lambda server: (label_for(server, ()) != server, server)):
        labels[server] = label_for(server, taken)
        taken.add(labels[server].lower())
    return labels


def public_name(label: str, name: str) -> str:
    """It depends on nothing but its arguments, so it is the same on every replica and after every restart."""
    whole = f"{label}{SEPARATOR}{name}"
    if len(whole) <= _MAX_NAME and not _UNSAFE.search(name):
        return whole
    return f"{_UNSAFE.sub('_', whole)[: _MAX_NAME - 9]}_{digest(name)[:8]}"


def may_be_shortened(name: str) -> bool:
    return _SHORTENED.search(name) is not None


def split_uri(uri: str) -> tuple[str, str]:
    start = _URI_START.match(uri)
    assert start is not None
    return start[0], uri[start.end() :]


def public_uri(label: str, uri: str) -> str:
    """The scheme and the last segments stay, since apps and skills go by them. So does a web address, to be fetched."""
    start, rest = split_uri(uri)
    return uri if start.lower() in _WEB else f"{start}{label}/{rest}"


def own_uri(uri: str) -> tuple[str, str]:
    """The label, empty if there can be none, and the URI without it."""
    start, rest = split_uri(uri)
    label, slash, rest = rest.partition("/")
    return (label, start + rest) if slash and start.lower() not in _WEB else ("", uri)


def is_app_only(tool: JSON) -> bool:
    return "_meta" in tool and not visible_to_model(tool)


def _with_uri(label: str, item: Any, member: str = "uri") -> Any:
    if type(item) is dict and type(item.get(member)) is str:
        return {**item, member: public_uri(label, item[member])}
    return item


def _each(label: str, holder: JSON, member: str, rename: Callable[[str, Any], Any]) -> JSON:
    items = holder.get(member)
    return {**holder, member: [rename(label, item) for item in items]} if type(items) is list else holder


def _named(label: str, item: JSON) -> JSON:
    return {**item, "name": public_name(label, item["name"])}


def _tool(label: str, tool: JSON) -> JSON:
    tool = _named(label, tool)
    if type(fields := tool.get("_meta")) is dict:
        for key in _APP_URI_KEYS:
            fields = _with_uri(label, fields, key)
        tool["_meta"] = {**fields, "ui": _with_uri(label, fields["ui"], "resourceUri")} if "ui" in fields else fields
    return tool


def _skill(label: str, skill: Any) -> Any:
    return _each(label, _with_uri(label, skill), "resources", _with_uri) if type(skill) is dict else skill


def _block(label: str, block: Any) -> Any:
    kind = block.get("type") if type(block) is dict else None
    if kind == "resource":
        return {**block, "resource": _with_uri(label, block.get("resource"))}
    return _with_uri(label, block) if kind == "resource_link" else block


def _message(label: str, message: Any) -> Any:
    return {**message, "content": _block(label, message.get("content"))} if type(message) is dict else message


def public_task_id(label: str, task_id: str) -> str:
    return f"{label}/{task_id}"


def public_task(label: str, task: JSON) -> JSON:
    if type(task.get("taskId")) is str:
        task = {**task, "taskId": public_task_id(label, task["taskId"])}
    if type(task.get("result")) is dict:
        task = {**task, "result": _each(label, task["result"], "content", _block)}
    return task


def _template(label: str, template: JSON) -> Any:
    return _with_uri(label, template, "uriTemplate")


# By list: what gives one of its items the public names.
PUBLIC_ITEM: dict[str, Callable[[str, JSON], JSON]] = {
    "tools/list": _tool,
    "prompts/list": _named,
    "resources/list": _with_uri,
    "resources/templates/list": _template,
    "skills/list": _skill,
}
# By method: the member of its result that may hold names, and what renames each item there.
_RESULTS: dict[str, tuple[str, Callable[[str, Any], Any]]] = {
    TOOL: ("content", _block),
    PROMPT: ("messages", _message),
    RESOURCE: ("contents", _with_uri),
    "resources/directory/read": ("resources", _with_uri),
}


def public_result(label: str, method: str, result: Result) -> Result:
    if result.get("resultType") == "task" or method == TASK:
        return public_task(label, result)
    if method == "skills/get":
        return {**result, "skill": _skill(label, result.get("skill"))}
    return _each(label, result, *_RESULTS[method]) if method in _RESULTS else result
