"""The members of a Context."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library, kind_of, library_of
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, last_name, parameters_of, text_of

_LEVELS = ("debug", "info", "warning", "error")
_RENAMED = {
    "context.fastmcp": "mcp_server",
    "context.send_tool_list_changed": "notify_tools_changed",
    "context.send_prompt_list_changed": "notify_prompts_changed",
    "context.send_resource_list_changed": "notify_resources_changed",
}
_REPLACED = {
    "context.client_id": 'CTX.request_context.meta.get("client_id")',
    "context.request_context.session": "CTX.session",
    "context.request_context.protocol_version": "CTX.protocol_version",
    "context.request_context.meta.progressToken": 'CTX.request_context.meta.get("progressToken")',
    "context.request_context.request.headers": "CTX.headers",
    "context.request_context.request": "(None if CTX.headers is None else CTX)",
    "context.session.client_params.clientInfo": "CTX.client_info",
    "context.session.client_params.client_info": "CTX.client_info",
    "context.session.client_params.capabilities": "CTX.client_capabilities",
    "context.session.client_params.protocolVersion": "CTX.protocol_version",
    "context.session.client_params": """use.types.SimpleNamespace(\
client_info=CTX.client_info, capabilities=CTX.client_capabilities, protocol_version=CTX.protocol_version)""",
    "server.get_context": "use.briskmcp.get_context",
    "server._mcp_server.request_context": "CTX.request_context",
    "lowlevel.request_context": "CTX.request_context",
}
# Through a variable, these are members of what stands in for the request and for the client's parameters.
_STILL_THERE = ("context.request_context.request.", "context.session.client_params.")


def rewrite(project: Project, source: Source) -> None:
    for node, library, path in project.old_members(source):
        name, call = node.attr.value, source.call_of(node)
        if path in _RENAMED:
            source.rename(node, _RENAMED[path])
        elif path in _REPLACED and not source.is_assigned(node):
            if isinstance(node.value, cst.Attribute) or not path.startswith(_STILL_THERE):
                source.replace(node, expression(_REPLACED[path], CTX=_context_of(project, source, node)))
        elif call is not None and path == f"context.{name}":
            if name in (*_LEVELS, "log"):
                _log(source, call, name, library)
            elif name == "elicit":
                _elicit(project, source, call, library)
            elif library is Library.FASTMCP and name == "list_roots":
                _add_member(source, call, "roots")
        elif path == "context.sample().text" and library is Library.FASTMCP:
            source.replace(node, expression("REPLY.content.text", REPLY=node.value))
    for call, _, library in project.old_calls(source, "server.call_tool"):
        if library is Library.SDK1:
            source.to_do(call, "call_tool returns a CallToolResult, also for a failure: read its content and is_error")
    _from_threads(project, source)
    _type_arguments(project, source)
    _injected(project, source)


def _context_of(project: Project, source: Source, node: cst.BaseExpression) -> cst.BaseExpression:
    while isinstance(node, cst.Attribute):
        node = node.value
        if (part := project.part(source, node)) and part.path == "context":
            return node
    return expression("use.briskmcp.get_context()")


def _log(source: Source, call: cst.Call, name: str, library: Library) -> None:
    arguments = source.arguments(call)
    if library is Library.FASTMCP:
        levels = ("level",) if name == "log" else ()
        arguments.name_positions(("message", *levels, "logger_name", "extra"), keep=0 if levels else 1)
        if levels and arguments.get("level") is None:
            arguments.set("level", expression('"info"'))
    message, extra = arguments.get("message", 0), arguments.pop("extra")
    if message is not None and extra is not None and library is Library.FASTMCP:
        data = expression('{"msg": MESSAGE, "extra": EXTRA}', MESSAGE=message, EXTRA=extra)
        arguments.set("message" if "message" in arguments.keywords else 0, data)
    arguments.rename({"message": "data"})


def _elicit(project: Project, source: Source, call: cst.Call, library: Library) -> None:
    arguments = source.arguments(call)
    attempt = source.around(call, cst.Try)
    if attempt is not None and attempt.handlers and "can_elicit" not in source.content.decode(errors="replace"):
        source.advise(call, "Asking a client that cannot answer ends the call: to fall back, test ctx.can_elicit()")
    if library is not Library.FASTMCP:
        return
    arguments.rename({"response_type": "schema"})
    form = arguments.get("schema", 1)
    if form is None or is_name(form, "None"):
        arguments.set("schema" if "schema" in arguments.keywords or form is None else 1, expression(_NO_FIELDS))
    elif not isinstance(project.meaning(source, form), Defined):
        source.to_do(call, "elicit takes a model or a dataclass: give it a field `value`, and read .data.value")


_NO_FIELDS = '{"type": "object", "properties": {}}'


def _add_member(source: Source, call: cst.Call, name: str) -> None:
    if isinstance(awaited := source.parents[call], cst.Await):
        source.replace(awaited, expression(f"(await CALL).{name}", CALL=call))


def _from_threads(project: Project, source: Source) -> None:
    """In a thread, the methods of our Context are called directly."""
    for call in source.all(cst.Call):
        if project.path(source, call.func) == "anyio.from_thread.run" and call.args:
            method = project.part(source, call.args[0].value)
            if method is not None and method.path.startswith("context.") and method.library is not Library.BRISKMCP:
                source.arguments(call).calling(call.args[0].value).pop(0)


def _type_arguments(project: Project, source: Source) -> None:
    """In the SDK 1.x the session's type comes first: `Context[ServerSession, AppState]`."""
    for node in source.all(cst.Subscript):
        path = project.path(source, node.value)
        if kind_of(path) == "context" and library_of(path) is Library.SDK1 and len(node.slice) > 1:
            source.change(node, slice=node.slice[1:])
    for annotation in source.all(cst.Annotation):
        if (text_of(annotation.annotation) or "").startswith("Context[ServerSession"):
            source.advise(annotation, "Write Context[AppState] here: the session's type no longer comes first")


def _injected(project: Project, source: Source) -> None:
    """`ctx: Context = CurrentContext()`, and FastMCP's other ready-made dependencies."""
    for function in source.all(cst.FunctionDef):
        for parameter in parameters_of(function):
            default = parameter.default
            if isinstance(default, cst.Call) and library_of(project.path(source, default.func)) is Library.FASTMCP:
                getter = _GETTERS.get(last_name(default.func))
                if getter is not None:
                    source.replace(default, expression(f"use.briskmcp.Depends(use.briskmcp.{getter})"))


_GETTERS = {"CurrentContext": "get_context", "CurrentAccessToken": "get_access_token"}
