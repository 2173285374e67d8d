"""Imports, and the names that they bind. This runs on what the other rewrites have written."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import libcst as cst

from briskmcp.cli.migrate.libraries import CLIENT_NAMES, OLD_PACKAGES, is_old, is_staying_client, new_home
from briskmcp.cli.migrate.modules import package_of
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.http_request import DEFINED_ANEW
from briskmcp.cli.migrate.rewrites.import_lists import listed
from briskmcp.cli.migrate.scopes import local_name
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dotted, expression, last_name, text_of


def name_in(project: Project, source: Source, module: str, name: str) -> tuple[str, bool]:
    """What the file can call `module.name`, and whether that takes a new import."""
    scopes = project.scopes[source]

    def is_it(binding: cst.CSTNode) -> bool:
        path = project.path(source, binding) if isinstance(binding, cst.ImportAlias) else ""
        return f"{module}.{name}" in (path, new_home(path))

    if not all(map(is_it, scopes.everywhere(name))):
        return f"mcp_{name}" if name.islower() else f"MCP{name}", True
    at_the_top = scopes.bound[source.tree].get(name, ())
    return name, not any(source.parents[source.statement_of(alias)] is source.tree for alias in at_the_top)


def rewrite(project: Project, source: Source, used_before: Collection[str]) -> None:
    moved = _move_members_of_modules(project, source)
    lines: list[cst.Import | cst.ImportFrom] = [*source.all(cst.ImportFrom), *source.all(cst.Import)]
    for line in lines:
        if isinstance(line.names, cst.ImportStar):
            if home := new_home(dotted(getattr(line, "module", None))):
                source.change(line, module=cst.parse_expression(home))
            continue
        kept, homes = _sort(project, source, line.names, moved, used_before)
        if len(kept) < len(line.names):
            _split(source, line, kept, homes)
    _rename_in_strings(project, source)


def _split(
    source: Source,
    line: cst.Import | cst.ImportFrom,
    kept: list[cst.ImportAlias],
    homes: dict[str, list[cst.ImportAlias]],
) -> None:
    """Into a line for each module, all laid out as this one is."""
    model = line if isinstance(line, cst.ImportFrom) else cst.ImportFrom(cst.Name("_"), line.names)
    lines: list[cst.Import | cst.ImportFrom] = [line.with_changes(names=listed(line, kept))] if kept else []
    for module, aliases in homes.items():
        lines.append(model.with_changes(module=cst.parse_expression(module), relative=[], names=listed(line, aliases)))
    if not lines:
        source.remove(line)
        return
    source.replace(line, lines[0])
    source.after[source.statement_of(line)] += [cst.SimpleStatementLine([more]) for more in lines[1:]]


def _home(project: Project, source: Source, node: cst.CSTNode) -> str | None:
    path = project.path(source, node)
    if path.rpartition(".")[2] in CLIENT_NAMES:  # they move only with the SDK 2.x's own Client
        imported = project.imports(source).values()
        if any(map(is_staying_client, imported)) or not any(each.endswith(".Client") for each in (path, *imported)):
            return None
    return new_home(path)


def _move_members_of_modules(project: Project, source: Source) -> set[cst.CSTNode]:
    """`fastmcp.FastMCP` and the like. Returns the names at which those began."""
    moved: set[cst.CSTNode] = set()
    for node in reversed(source.all(cst.Attribute)):  # the shortest first
        root: cst.BaseExpression = node
        while isinstance(root, cst.Attribute):
            root = root.value
        if source.is_in_an_import(node) or (home := _home(project, source, node)) is None:
            continue
        module, _, name = home.rpartition(".")
        if _home(project, source, node.value) == module:
            if name != node.attr.value:
                source.rename(node, name)
        elif root not in moved:
            source.replace(node, expression(f"use.{module.replace('.', '__')}.{name}"))
            moved.add(root)
    return moved


def _sort(
    project: Project,
    source: Source,
    aliases: Sequence[cst.ImportAlias],
    moved: set[cst.CSTNode],
    used_before: Collection[str],
) -> tuple[list[cst.ImportAlias], dict[str, list[cst.ImportAlias]]]:
    """Those that stay where they are, and the others by their new modules. One that is no longer used is in neither."""
    kept, homes = [], defaultdict(list)
    for alias in aliases:
        local, path, home = local_name(alias), project.path(source, alias), _home(project, source, alias)
        uses = [use for use in source.variables.get(local, ()) if use not in moved]
        is_used = any(project.path(source, use) for use in uses) or bool(_mentions(source, local))
        is_needless = home is None and not is_used and not _is_a_probe(source, alias)
        if is_old(path) and (is_needless or path.endswith(DEFINED_ANEW)):
            continue
        if not uses and local in used_before and not _mentions(source, local) and source.path.stem != "__init__":
            continue
        if home is None:
            kept.append(alias)
            continue
        module, _, name = home.rpartition(".")
        if alias.asname is None and name != local and _can_rename(project, source, local, name):
            for use in uses:
                source.replace(use, cst.Name(name))
            for string in _mentions(source, local):
                source.change(string, value=re.sub(rf"\b{local}\b", name, string.value))
            local = name
        homes[module].append(alias.with_changes(name=cst.Name(name), asname=_as(local) if local != name else None))
    return kept, homes


def _block(source: Source, node: cst.CSTNode) -> cst.CSTNode:
    return source.parents[source.statement_of(node)]


def _as(name: str) -> cst.AsName:
    return cst.AsName(cst.Name(name))


def _is_a_probe(source: Source, alias: cst.ImportAlias) -> bool:
    """`try: import mcp` asks whether it is installed."""
    is_tried = isinstance(source.parents.get(_block(source, alias)), cst.Try)
    return is_tried and local_name(alias) not in source.variables and dotted(alias.name) in OLD_PACKAGES


def _mentions(source: Source, name: str) -> list[cst.SimpleString]:
    """In quoted type hints, and in `__all__`."""
    strings = [s for s in source.all(cst.SimpleString) if name in s.value and re.search(rf"\b{name}\b", s.value)]
    return [string for string in strings if source.around(string, cst.Annotation) or _is_exported(source, string)]


def _is_exported(source: Source, string: cst.SimpleString) -> bool:
    assignment = source.around(string, cst.Assign)
    return assignment is not None and last_name(assignment.targets[0].target) == "__all__"


def _can_rename(project: Project, source: Source, old: str, new: str) -> bool:
    scopes = project.scopes[source]
    bindings = [*scopes.everywhere(old), *scopes.everywhere(new)]
    paths = [project.path(source, each) if isinstance(each, cst.ImportAlias) else "" for each in bindings]
    is_alike = len({new_home(path) or path for path in paths}) == 1
    is_exported = any(_is_exported(source, string) for string in _mentions(source, old))
    return is_alike and not is_exported and not _is_reached_from_outside(project, source, old)


def _is_reached_from_outside(project: Project, source: Source, name: str) -> bool:
    """By `from module import *`, which names nothing that could be changed with it."""
    return any(
        name in other.variables and project.modules.imported_from(other, line) == package_of(source)
        for other in project.sources
        for line in other.all(cst.ImportFrom)
        if isinstance(line.names, cst.ImportStar)
    )


def _rename_in_strings(project: Project, source: Source) -> None:
    """What tests name in `patch("shop.server.FastMCP")`."""
    for call in source.all(cst.Call):
        target = call.args[0].value if last_name(call.func) in ("patch", "setattr") and call.args else None
        if not isinstance(target, cst.SimpleString) or "." not in (path := text_of(target) or ""):
            continue
        module, _, name = path.rpartition(".")
        home = new_home(path)
        if home is None and (inside := project.modules.source_of(project.modules.find(source, module))):
            aliases = project.scopes[inside].bound[inside.tree].get(name, [])
            new = (_home(project, inside, aliases[0]) or "").rpartition(".")[2] if aliases else ""
            home = f"{module}.{new}" if new and _can_rename(project, inside, name, new) else None
        if home is not None and home != path:
            source.change(target, value=target.value.replace(path, home))
