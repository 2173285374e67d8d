"""Writing new code from templates, and reading literals."""

import textwrap
from collections.abc import Mapping
from typing import Any, cast

import libcst as cst

# A template writes `briskmcp.ToolError` or `typing.Any` as `use.briskmcp.ToolError`; `editing.py` imports it.
USE = "__briskmcp_migrate__"

_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseString, cst.BaseNumber, cst.BaseDict, cst.BaseList)
_TAKE_ANY_EXPRESSION = (cst.Arg, cst.DictElement, cst.Element, cst.Index, cst.Assign, cst.Return)


class NewString(cst.SimpleString):
    """A string of a template, which is given the quotes that suit its place."""


class _Filler(cst.CSTTransformer):
    def __init__(self, parts: Mapping[str, cst.CSTNode | str]) -> None:
        self._parts = parts
        self._path: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        self._path.append(node)
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        self._path.pop()
        if isinstance(updated_node, cst.SimpleString):
            return NewString(updated_node.value)
        if not isinstance(updated_node, cst.Name):
            return updated_node
        part = self._parts.get(updated_node.value, USE if updated_node.value == "use" else updated_node)
        if isinstance(part, str):
            return cst.Name(part)
        stands_alone = not self._path or isinstance(self._path[-1], _TAKE_ANY_EXPRESSION)
        return part if stands_alone else enclosed(cast(cst.BaseExpression, part))


def expression(template: str, **parts: cst.CSTNode | str) -> cst.BaseExpression:
    """The template, with a node or another name in place of each name in `parts`."""
    return cast(cst.BaseExpression, cst.parse_expression(template).visit(_Filler(parts)))


def statements(template: str, **parts: cst.CSTNode | str) -> list[cst.BaseStatement]:
    module = cst.parse_module(textwrap.dedent(template).strip() + "\n")
    return list(module.visit(_Filler(parts)).body)


def enclosed(node: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(node, _ATOMS) or node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def dictionary(entries: Mapping[str, cst.BaseExpression]) -> cst.Dict:
    return cst.Dict([cst.DictElement(NewString(f'"{key}"'), value) for key, value in entries.items()])


def spaced(statement: cst.BaseStatement, lines: int) -> cst.BaseStatement:
    return statement.with_changes(leading_lines=[cst.EmptyLine(indent=False)] * lines)


def text_of(node: cst.CSTNode | None) -> str | None:
    """The value of a string literal."""
    value = node.evaluated_value if isinstance(node, cst.SimpleString | cst.ConcatenatedString) else None
    return value if isinstance(value, str) else None


def key_of(node: cst.CSTNode) -> str:
    """A dict's key, as a string or as a keyword."""
    return text_of(node) or last_name(node)


def is_name(node: cst.CSTNode | None, *names: str) -> bool:
    return isinstance(node, cst.Name) and node.value in names


def last_name(node: cst.CSTNode | None) -> str:
    """`c` of `a.b.c`, or of `c`; empty for anything else."""
    if isinstance(node, cst.Attribute):
        return node.attr.value
    return node.value if isinstance(node, cst.Name) else ""


def dotted(node: cst.CSTNode | None) -> str:
    return f"{dotted(node.value)}.{node.attr.value}" if isinstance(node, cst.Attribute) else last_name(node)


def parameters_of(function: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    """Those that can be given by position come first."""
    return [*function.params.posonly_params, *function.params.params, *function.params.kwonly_params]
