"""One Python file: its tree, and the edits and notes that are collected for it."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from briskmcp.cli.migrate.arguments import Arguments
from briskmcp.cli.migrate.syntax import statements

N = TypeVar("N", bound=cst.CSTNode)

_LAYOUT = (cst.BaseParenthesizableWhitespace, cst.TrailingWhitespace, cst.EmptyLine, cst.Comma, cst.Dot)


class Note(NamedTuple):
    """Something to tell the user. One that is not advice needs an edit by hand."""

    path: Path
    line: int
    text: str
    is_advice: bool = False


class Source:
    """Edits name nodes of the original tree, and may hold such nodes, which get their own edits in turn."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self.content = content
        self.tree = cst.parse_module(content)
        self.parents: dict[cst.CSTNode, cst.CSTNode] = {}
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for node in walk(self.tree, self.parents):
            self._by_type[type(node)].append(node)
        self.notes: list[Note] = []
        self.replacements: dict[cst.CSTNode, cst.CSTNode] = {}
        self.calls: dict[cst.CSTNode, Arguments] = {}
        self.definitions: dict[str, cst.BaseStatement] = {}
        self.removed: set[cst.CSTNode] = set()
        self.after: dict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)

    # Reading

    def all(self, kind: type[N]) -> list[N]:
        return self._by_type[kind]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def around(self, node: cst.CSTNode, kind: type[N]) -> N | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, kind)), None)

    def statement_of(self, node: cst.CSTNode) -> cst.CSTNode:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, cst.BaseStatement))

    def call_of(self, node: cst.CSTNode) -> cst.Call | None:
        """The call in which `node` is what is called."""
        parent = self.parents[node]
        return parent if isinstance(parent, cst.Call) and parent.func is node else None

    def member_of(self, node: cst.CSTNode) -> cst.Attribute | None:
        """The `node.name` around it."""
        parent = self.parents[node]
        return parent if isinstance(parent, cst.Attribute) and parent.value is node else None

    def is_assigned(self, node: cst.CSTNode) -> bool:
        parent = self.parents[node]
        if isinstance(parent, cst.Element):
            return self.is_assigned(self.parents[parent])
        return getattr(parent, "target", None) is node

    def is_in_an_import(self, node: cst.CSTNode) -> bool:
        while isinstance(node, cst.Name | cst.Attribute | cst.AsName):
            node = self.parents[node]
        return isinstance(node, cst.ImportAlias | cst.ImportFrom)

    def assignment_to(self, node: cst.CSTNode) -> cst.Assign | None:
        """The plain `node = value`."""
        statement = self.parents.get(self.parents[node])
        is_plain = isinstance(statement, cst.Assign) and [node] == [each.target for each in statement.targets]
        return statement if is_plain and isinstance(statement, cst.Assign) else None

    @functools.cached_property
    def variables(self) -> dict[str, list[cst.Name]]:
        """Each use of a variable, apart from imports and the names of members, keywords and definitions."""
        found = defaultdict(list)
        for name in self.all(cst.Name):
            parent = self.parents[name]
            is_label = any(getattr(parent, field, None) is name for field in ("attr", "keyword", "name"))
            if not is_label and not self.is_in_an_import(name):
                found[name.value].append(name)
        return dict(found)

    def uses(self, name: str, within: cst.CSTNode) -> list[cst.Name]:
        return [use for use in self.variables.get(name, ()) if within in self.ancestors(use)]

    def returns_of(self, function: cst.FunctionDef) -> list[cst.Return]:
        lines = (line for line in walk(function.body) if isinstance(line, cst.Return))
        return [line for line in lines if self.around(line, cst.FunctionDef) is function]

    def code(self, node: cst.CSTNode) -> str:
        return self.tree.code_for_node(node)

    @functools.cached_property
    def _positions(self) -> Any:
        return MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)

    # Changing

    def replace(self, node: cst.CSTNode, new: cst.CSTNode) -> None:
        self.replacements[node] = new

    def change(self, node: cst.CSTNode, **fields: Any) -> None:
        self.replacements[node] = self.replacements.get(node, node).with_changes(**fields)

    def rename(self, attribute: cst.Attribute, name: str) -> None:
        self.replace(attribute.attr, cst.Name(name))

    def remove(self, node: cst.CSTNode) -> None:
        """Remove the simple statement that holds `node`."""
        small = next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, cst.BaseSmallStatement))
        line = self.parents[small]
        if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1:
            self.removed.add(line)
        else:
            self.replace(small, cst.Pass())

    def arguments(self, call: cst.Call) -> Arguments:
        if call not in self.calls:
            self.calls[call] = Arguments(call)
        return self.calls[call]

    def arguments_for_bare(self, decorator: cst.BaseExpression) -> Arguments:
        """Those of a decorator with no parentheses, which gets them with its first argument."""
        if decorator not in self.calls:
            self.calls[decorator] = Arguments(cst.Call(decorator))
        return self.calls[decorator]

    def unwrap(self, block: cst.With) -> None:
        """Put the statements in a block in its place."""
        self.removed.add(block)
        if isinstance(block.body, cst.IndentedBlock):
            self.after[block] += block.body.body
        elif isinstance(block.body, cst.SimpleStatementSuite):
            self.after[block].append(cst.SimpleStatementLine(block.body.body))

    def define(self, template: str, **parts: str) -> None:
        """Add a function after the imports, once."""
        (function,) = statements(template, **parts)
        self.definitions[cst.ensure_type(function, cst.FunctionDef).name.value] = function

    def to_do(self, node: cst.CSTNode, text: str) -> None:
        self.notes.append(Note(self.path, self._positions[node].start.line, text))

    def advise(self, node: cst.CSTNode, text: str) -> None:
        self.notes.append(Note(self.path, self._positions[node].start.line, text, is_advice=True))

    @property
    def is_edited(self) -> bool:
        calls = any(arguments.changed for arguments in self.calls.values())
        return bool(calls or self.replacements or self.removed or self.after or self.definitions)


def walk(root: cst.CSTNode, parents: dict[cst.CSTNode, cst.CSTNode] | None = None) -> Iterator[cst.CSTNode]:
    """In the order of the text, without layout. A visitor would copy the tree, which takes ten times as long."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        for field in _fields(type(node)):
            value = getattr(node, field)
            for child in reversed(value) if isinstance(value, list | tuple) else (value,):
                if _is_code(type(child)):  # type: ignore[arg-type]
                    waiting.append(child)
                    if parents is not None:
                        parents[child] = node


@functools.cache
def _fields(kind: Any) -> list[str]:
    names = [field.name for field in reversed(dataclasses.fields(kind))]
    return [name for name in names if "whitespace" not in name and name not in ("lpar", "rpar")]


@functools.cache
def _is_code(kind: type) -> bool:
    return issubclass(kind, cst.CSTNode) and not issubclass(kind, _LAYOUT)
