"""Finding where a function becomes a tool, a prompt or a resource."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from briskmcp.cli.migrate.arguments import Arguments
from briskmcp.cli.migrate.libraries import Library, is_item_class
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import last_name

_KINDS = {"server.tool": "tool", "server.add_tool": "tool", "server.prompt": "prompt", "server.resource": "resource"}


class Registration(NamedTuple):
    """`call` is None for a bare `@server.tool`, and `function` where it is not known."""

    kind: str
    library: Library
    source: Source
    method: cst.Attribute
    call: cst.Call | None
    given: cst.BaseExpression | None  # the function's expression, unless it is decorated
    function: Defined | None

    @property
    def options(self) -> Arguments:
        """To edit them gives a bare decorator its parentheses."""
        if self.call is not None:
            return self.source.arguments(self.call)
        return self.source.arguments_for_bare(self.method)

    @property
    def decorator(self) -> cst.Decorator | None:
        parent = self.source.parents[self.call or self.method]
        return parent if isinstance(parent, cst.Decorator) else None


def registrations(project: Project, source: Source) -> Iterator[Registration]:
    for method, library, path in project.old_members(source):
        call = source.call_of(method)
        if path in _KINDS and (call or isinstance(source.parents[method], cst.Decorator)):
            given, function = _function(project, source, call or method)
            yield Registration(_KINDS[path], library, source, method, call, given, function)


def _function(
    project: Project, source: Source, node: cst.Call | cst.Attribute
) -> tuple[cst.BaseExpression | None, Defined | None]:
    parent = source.parents[node]
    if isinstance(parent, cst.Decorator):
        decorated = source.parents[parent]
        return None, Defined(source, decorated) if isinstance(decorated, cst.FunctionDef) else None
    call = source.call_of(node) or cst.ensure_type(node, cst.Call)
    given = Arguments(call).get("fn", "name_or_fn", 0)
    while isinstance(given, cst.Call):  # `Tool.from_function(function)`, or a wrapper, which keeps the signature
        given = Arguments(given).get("fn", 0)
    is_given = call is not node or last_name(call.func) == "add_tool"
    found = project.meaning(source, given)
    function = found if isinstance(found, Defined) and isinstance(found.node, cst.FunctionDef) else None
    if function is not None and any("wraps(" in function.source.code(each) for each in function.node.decorators):
        function = None  # its signature is another's
    return given if is_given and isinstance(given, cst.Name | cst.Attribute) else None, function


def makes_an_item(project: Project, source: Source, call: cst.Call) -> bool:
    """`Tool.from_function(...)`, and the like."""
    return last_name(call.func) == "from_function" and is_item_class(project.path(source, call.func).rpartition(".")[0])
