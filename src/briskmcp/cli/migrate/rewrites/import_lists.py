"""The layout of import lines. Many old modules become `briskmcp`, whose lines are then joined."""

from collections import defaultdict
from collections.abc import Sequence

import libcst as cst

from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.scopes import local_name
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dotted


def rewrite(project: Project, source: Source) -> None:
    groups: dict[tuple[cst.CSTNode, str], list[cst.ImportFrom]] = defaultdict(list)
    for line in source.all(cst.ImportFrom):
        module = "" if line.relative or isinstance(line.names, cst.ImportStar) else dotted(line.module)
        if module in ("briskmcp", "briskmcp.types"):
            groups[source.parents[source.statement_of(line)], module].append(line)
    for first, *others in groups.values():
        joined = [line for line in others if "#" not in source.code(line)]
        aliases = [alias for line in (first, *joined) for alias in _aliases(line)]
        unique = {(dotted(alias.name), local_name(alias)): alias for alias in reversed(aliases)}
        if (ordered := [unique[key] for key in sorted(unique, key=_as_isort)]) != _aliases(first):
            source.change(first, names=listed(first, ordered))
        for line in joined:
            source.remove(line)


def _aliases(line: cst.Import | cst.ImportFrom) -> list[cst.ImportAlias]:
    return [] if isinstance(line.names, cst.ImportStar) else list(line.names)


def _as_isort(key: tuple[str, str]) -> tuple[int, str]:
    return 0 if key[0].isupper() else 1 if key[0][0].isupper() else 2, key[0].lower()


def listed(line: cst.Import | cst.ImportFrom, aliases: Sequence[cst.ImportAlias]) -> list[cst.ImportAlias]:
    """With the layout of the line: one name on each line stays so, and a name keeps its comment."""
    opening = getattr(getattr(line, "lpar", None), "whitespace_after", None)
    if not isinstance(opening, cst.ParenthesizedWhitespace):
        return [alias.with_changes(comma=cst.MaybeSentinel.DEFAULT) for alias in aliases]
    new = []
    for alias in aliases:
        gap = cst.ParenthesizedWhitespace(indent=opening.indent, last_line=opening.last_line)
        own = getattr(alias.comma, "whitespace_after", None)
        if isinstance(own, cst.ParenthesizedWhitespace):
            gap = gap.with_changes(first_line=own.first_line, empty_lines=own.empty_lines)
        new.append(alias.with_changes(comma=cst.Comma(whitespace_after=gap)))
    closing = _aliases(line)[-1].comma
    if isinstance(closing, cst.Comma) and isinstance(closing.whitespace_after, cst.ParenthesizedWhitespace):
        ending = gap.with_changes(last_line=closing.whitespace_after.last_line)
        closing = closing.with_changes(whitespace_after=ending)
    return [*new[:-1], new[-1].with_changes(comma=closing)]
