"""Private members of a server, where there is a public way to the same end."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, last_name, statements

_ALL = "SERVER.worker.registry.all_tools()"
_BY_NAME = f"{{tool.key: tool for tool in {_ALL}}}"
_SAME = {
    "server._tool_manager.get_tool": "SERVER.worker.registry.tool_named",
    "server._tool_manager.list_tools": "SERVER.worker.registry.all_tools",
    "server._tool_manager.remove_tool": "SERVER.remove_tool",
    "server._tool_manager.add_tool": "SERVER.add_tool",
    "server.local_provider.remove_tool": "SERVER.remove_tool",
    "server._mcp_server.name": "SERVER.name",
    "server._mcp_server.instructions": "SERVER.instructions",
}
_LISTS = ("server.list_tools", "server.list_prompts", "server.list_resources", "server.list_resource_templates")
_READERS = ("len", "list", "set", "sorted")
_OF_A_TOOL = {"registered.name": "TOOL.key", "registered.description": 'TOOL.definition["description"]'}


def rewrite(project: Project, source: Source) -> None:
    for node, library, path in project.old_members(source):
        server = getattr(node.value, "value", node)
        is_direct = isinstance(node.value, cst.Attribute)
        if path in _OF_A_TOOL:
            source.replace(node, expression(_OF_A_TOOL[path], TOOL=node.value))
        elif path.startswith("registered.") and path.count(".") == 1:
            source.to_do(node, f"A tool keeps its {node.attr.value} to itself: use add_tool's options, or list_tools()")
        elif path in _SAME and is_direct and not (library is Library.FASTMCP and path.endswith(("get_tool", "tools"))):
            source.replace(node, expression(_SAME[path], SERVER=server))
        elif path == "server._mcp_server.version" and is_direct:
            _version(project, source, node, server)
        elif path == "server._tool_manager._tools" and is_direct:
            _tools_by_name(source, node, server)
    for call, _, _ in project.old_calls(source, *_LISTS):
        if is_name(source.arguments(call).get("run_middleware"), "False"):  # ours never run it
            source.arguments(call).pop("run_middleware")
    for call, method, _ in project.old_calls(source, "server.get_tools"):
        if isinstance(awaited := source.parents[call], cst.Await):
            template = "{tool.name: tool for tool in await SERVER.list_tools()}"
            source.replace(awaited, expression(template, SERVER=method.value))


def _version(project: Project, source: Source, node: cst.Attribute, server: cst.BaseExpression) -> None:
    """The SDK 1.x has no other way to give one. It moves to the constructor if nothing stands in between."""
    assignment, made = source.assignment_to(node), project.part(source, server)
    if assignment is None:
        source.replace(node, expression("SERVER.version", SERVER=server))
    elif made and made.made_by in source.parents and made.made_by is not None:
        line, making = source.statement_of(assignment), source.statement_of(made.made_by)
        block = list(getattr(source.parents[line], "body", ()))
        between = block[block.index(making) + 1 : block.index(line)] if making in block else None
        if between == [] or isinstance(assignment.value, cst.SimpleString):
            source.arguments(made.made_by).set("version", assignment.value)
            source.remove(assignment)


def _tools_by_name(source: Source, node: cst.Attribute, server: cst.BaseExpression) -> None:
    parent, method = source.parents[node], source.member_of(node)
    call = method and source.call_of(method)
    is_counted = isinstance(parent, cst.Arg) and is_name(getattr(source.parents[parent], "func", None), *_READERS)
    is_looked_up = isinstance(parent, cst.Subscript) and not source.is_assigned(parent)  # nor deleted
    is_iterated = isinstance(parent, cst.For | cst.CompFor | cst.ComparisonTarget)
    if is_counted or is_looked_up or is_iterated or last_name(method) in ("get", "keys", "values", "items"):
        source.replace(node, expression(f"({_BY_NAME})", SERVER=server))
    elif call and last_name(method) == "pop" and isinstance(source.parents[call], cst.Expr) and call.args:
        template = "if SERVER.worker.registry.tool_named(NAME):\n    SERVER.remove_tool(NAME)"
        source.after[source.statement_of(call)] += statements(template, SERVER=server, NAME=call.args[0].value)
        source.remove(call)
    elif isinstance(parent, cst.Subscript) and isinstance(deletion := source.parents[parent], cst.Del):
        name = getattr(parent.slice[0].slice, "value", parent)
        source.replace(deletion, cst.Expr(expression("SERVER.remove_tool(NAME)", SERVER=server, NAME=name)))
