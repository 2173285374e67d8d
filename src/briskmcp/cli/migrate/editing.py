"""Applying a file's edits, with the imports that they need."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import USE, NewString, dotted, spaced, statements

# Given a module and a name in it: what the file can call it, and whether that takes a new import.
Naming = Callable[[str, str], tuple[str, bool]]


def edited(source: Source, naming: Naming) -> bytes:
    editor = _Editor(source, naming)
    tree = source.tree.visit(editor)
    definitions = editor.rewritten([spaced(function, 2) for function in source.definitions.values()])
    lines = [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(editor.imports.items())]
    return _at_the_top(tree, statements("\n".join(lines)), definitions).bytes


class _Editor(cst.CSTTransformer):
    def __init__(self, source: Source, naming: Naming) -> None:
        self.imports: dict[str, set[str]] = defaultdict(set)
        self._source = source
        self._naming = naming
        self._depth: Counter[cst.CSTNode] = Counter()
        edits = (*source.replacements, *source.calls, *source.removed, *source.after)
        self._on_the_way = {outer for node in edits for outer in (node, *source.ancestors(node))}
        quotes = Counter(string.quote for string in source.all(cst.SimpleString))
        self._quotes = ["'" if quotes["'"] > quotes['"'] else '"']

    def _stand_in(self, node: cst.CSTNode) -> cst.CSTNode | None:
        """A replacement may hold the node that it replaces, which then stands for itself with its new arguments."""
        steps: list[Callable[[], cst.CSTNode]] = []
        if node in self._source.replacements:
            steps.append(lambda: self._source.replacements[node])
        if node in self._source.calls and self._source.calls[node].changed:
            steps.append(self._source.calls[node].build)
        return steps[self._depth[node]]() if self._depth[node] < len(steps) else None

    def _is_untouched(self, node: cst.CSTNode) -> bool:
        return node in self._source.parents and node not in self._on_the_way

    def on_visit(self, node: cst.CSTNode) -> bool:
        if self._is_untouched(node) or node in self._source.removed or self._stand_in(node) is not None:
            return False
        if isinstance(node, cst.FormattedString):  # before Python 3.12, it cannot hold its own quotes
            self._quotes.append("'" if node.end[0] == '"' else '"')
        return not _is_use(node)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if self._is_untouched(original_node) or original_node in self._source.removed:
            return updated_node
        if (new := self._stand_in(original_node)) is not None:
            self._depth[original_node] += 1
            updated_node = new.visit(self)
            self._depth[original_node] -= 1
        elif isinstance(original_node, cst.FormattedString):
            self._quotes.pop()
        elif isinstance(original_node, NewString):
            return _quoted(original_node.value, self._quotes[-1])
        elif _is_use(original_node):
            return self._imported(original_node)
        elif isinstance(original_node, cst.Module | cst.IndentedBlock):
            return self._block(original_node, updated_node)
        return updated_node

    def _imported(self, use: cst.Attribute) -> cst.Name:
        module, _, name = dotted(use).removeprefix(f"{USE}.").partition(".")
        module = module.replace("__", ".")
        local, is_new = self._naming(module, name)
        if is_new:
            self.imports[module].add(name if local == name else f"{name} as {local}")
        return cst.Name(local)

    def rewritten(self, lines: list[cst.BaseStatement]) -> list[Any]:
        return list(cst.ensure_type(cst.IndentedBlock(lines).visit(self), cst.IndentedBlock).body) if lines else []

    def _block(self, original: Any, updated: Any) -> Any:
        source = self._source
        body: list[Any] = []
        carried: Sequence[cst.EmptyLine] = []  # the blank lines and comments of statements that are gone
        for old, new in zip(original.body, updated.body, strict=True):
            after = self.rewritten(source.after.get(old, []))
            if old in source.removed:
                carried = _joined(carried, _lines_of(old))
            for statement in after if old in source.removed else [new, *after]:
                if carried:
                    statement = statement.with_changes(leading_lines=_joined(carried, statement.leading_lines))
                body.append(statement)
                carried = []
        if any(line.comment for line in carried):
            updated = updated.with_changes(footer=[*carried, *updated.footer])
        return updated.with_changes(body=body)


def _is_use(node: cst.CSTNode) -> bool:
    module = getattr(node, "value", None)
    return isinstance(module, cst.Attribute) and isinstance(node, cst.Attribute) and dotted(module.value) == USE


def _quoted(text: str, quote: str) -> cst.SimpleString:
    is_plain = text[0] == '"' and not text.startswith('"""') and quote not in text[1:-1]
    return cst.SimpleString(quote + text[1:-1] + quote if is_plain else text)


def _lines_of(statement: cst.CSTNode) -> list[cst.EmptyLine]:
    comment = statement.trailing_whitespace.comment if isinstance(statement, cst.SimpleStatementLine) else None
    is_for_a_tool = comment is not None and comment.value.lstrip("# ").startswith(("noqa", "type:", "pyright:"))
    own = [] if comment is None or is_for_a_tool else [cst.EmptyLine(comment=comment)]
    return [*getattr(statement, "leading_lines", ()), *own]


def _joined(first: Sequence[cst.EmptyLine], second: Sequence[cst.EmptyLine]) -> list[cst.EmptyLine]:
    if any(line.comment for line in first):
        return [*first, *second]
    return list(second if len(second) >= len(first) or any(line.comment for line in second) else first)


def _at_the_top(tree: cst.Module, imports: list[cst.BaseStatement], definitions: list[cst.BaseStatement]) -> cst.Module:
    """They follow the docstring and the first run of imports."""
    kinds = [type(line.body[0]) if isinstance(line, cst.SimpleStatementLine) else None for line in tree.body]
    place = 1 if tree.get_docstring() is not None else 0
    while place < len(kinds) and kinds[place] in (cst.Import, cst.ImportFrom):
        place += 1
    rest: list[Any] = list(tree.body[place:])
    if definitions and rest:
        blank = [cst.EmptyLine(indent=False)] * 2
        rest[0] = rest[0].with_changes(leading_lines=_joined(blank, rest[0].leading_lines))
    return tree.with_changes(body=[*tree.body[:place], *imports, *definitions, *rest])
