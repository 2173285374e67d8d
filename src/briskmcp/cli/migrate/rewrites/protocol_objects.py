"""Protocol objects: snake_case members, and URIs as plain strings."""

import functools

import libcst as cst

from briskmcp import types
from briskmcp.cli.migrate.libraries import is_staying_client, new_home
from briskmcp.cli.migrate.meanings import Defined, Instance
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.registrations import registrations
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, last_name, text_of
from briskmcp.protocol.model import Model

# Other libraries' objects have members of these names too.
_COMMON = ("mimeType", "nextCursor", "lastModified", "maxTokens", "systemPrompt", "stopReason", "stopSequences")
_SNAKE_CASE = {
    wire: name
    for kind in vars(types).values()
    if isinstance(kind, type) and issubclass(kind, Model)
    for name, wire in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True)
    if wire != name and wire != "_meta"
} | {"clientInfo": "client_info", "protocolVersion": "protocol_version"}
_HINTS = {*types.ToolAnnotations.__struct_fields__, *types.ToolAnnotations.__struct_encode_fields__}
_NO_HINT = "The annotation {!r} is not in the specification, and is left out: put it in the tool's meta="


def rewrite(project: Project, source: Source) -> None:
    has_types = any(map(_is_protocol_object, project.imports(source).values()))
    may_be_old = _is_near_an_old_client(project, source)

    def is_ours(name: str | None, owner: cst.BaseExpression) -> bool:
        if name not in _SNAKE_CASE or isinstance(project.meaning(source, owner), Instance):
            return False
        if (part := project.part(source, owner)) is not None:
            return not part.path.startswith("client")
        return not may_be_old and name not in _own_members(project) and (has_types or name not in _COMMON)

    for node in source.all(cst.Attribute):
        if is_ours(node.attr.value, node.value):
            source.rename(node, _SNAKE_CASE[node.attr.value])
    for call in source.all(cst.Call):
        if last_name(call.func) in ("getattr", "hasattr") and len(call.args) > 1:
            if is_ours(name := text_of(call.args[1].value), call.args[0].value):
                source.replace(call.args[1].value, expression(f'"{_SNAKE_CASE[name or ""]}"'))
        elif _is_protocol_object(project.path(source, call.func)):
            _uri_as_text(source, call)
            if last_name(call.func) == "ToolAnnotations":
                for name in set(source.arguments(call).keywords) - _HINTS:
                    source.arguments(call).pop(name)
                    source.advise(call, _NO_HINT.format(name))
    for item in registrations(project, source):
        if item.kind == "tool" and isinstance(hints := item.options.get("annotations"), cst.Dict):
            _drop_unknown_hints(source, hints)


def _drop_unknown_hints(source: Source, hints: cst.Dict) -> None:
    names = {entry: text_of(getattr(entry, "key", None)) for entry in hints.elements}
    if unknown := {entry: name for entry, name in names.items() if name and name not in _HINTS}:
        kept = [entry for entry in hints.elements if entry not in unknown]
        ending = [last.with_changes(comma=hints.elements[-1].comma) for last in kept[-1:]]
        source.change(hints, elements=[*kept[:-1], *ending])
        for entry, name in unknown.items():
            source.advise(entry, _NO_HINT.format(name))


def _is_protocol_object(path: str) -> bool:
    return (new_home(path) or "").startswith("briskmcp.types")


def _is_near_an_old_client(project: Project, source: Source) -> bool:
    """Its results are still the old library's objects."""
    imported = (project.meaning(source, alias) for alias in source.all(cst.ImportAlias))
    near = {source, *(found.source for found in imported if isinstance(found, Defined))}
    return any(is_staying_client(path) for each in near for path in project.imports(each).values())


@functools.lru_cache(maxsize=1)
def _own_members(project: Project) -> set[str]:
    scopes = (item for each in project.scopes.values() for item in each.bound.items())
    return {name.lstrip(".") for scope, names in scopes if isinstance(scope, cst.ClassDef) for name in names}


def _uri_as_text(source: Source, call: cst.Call) -> None:
    uri = source.arguments(call).get("uri")
    if isinstance(uri, cst.Call) and last_name(uri.func) in ("AnyUrl", "FileUrl") and len(uri.args) == 1:
        source.arguments(call).set("uri", uri.args[0].value)
    elif uri is not None and not isinstance(uri, cst.BaseString) and b"Url" in source.content:
        source.arguments(call).set("uri", expression("str(URI)", URI=uri))
