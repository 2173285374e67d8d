"""Middleware, which is `(request, exchange, call_next)` on plain JSON here."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library, kind_of, library_of
from briskmcp.cli.migrate.meanings import Defined, Instance
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, last_name, parameters_of, spaced, statements

# FastMCP's hooks, from the outermost inwards, and the method that each is for.
_HOOKS = {
    "on_message": None,
    "on_request": None,
    "on_call_tool": "tools/call",
    "on_read_resource": "resources/read",
    "on_get_prompt": "prompts/get",
    "on_list_tools": "tools/list",
    "on_list_resources": "resources/list",
    "on_list_resource_templates": "resources/templates/list",
    "on_list_prompts": "prompts/list",
}
_MEMBERS = {
    "method": "REQUEST.method",
    "source": '"client"',
    "type": '"request"',
    "fastmcp_context": "use.briskmcp.get_context()",
    "message.name": 'REQUEST.params.get("name")',
    "message.uri": 'REQUEST.params.get("uri")',
    "message.arguments": 'REQUEST.params.get("arguments")',
}
# FastMCP's hooks get a tool's result as an object, and its failure as an exception.
_DISPATCH = """
async def __call__(self, request, exchange, call_next):
    async def handler(request):
        result = await call_next(request, exchange)
        if result.get("isError"):
            raise use.briskmcp.ToolError("".join(block.get("text", "") for block in result["content"]))
        return use.briskmcp__types.CallToolResult.model_validate(result) if "content" in result else result

{hooks}
    try:
        result = await handler(request)
    except use.briskmcp.MCPError:
        raise
    except Exception as error:
        if request.method != "tools/call":
            raise use.briskmcp.MCPError(use.briskmcp__types.INVALID_REQUEST, str(error)) from error
        return {{"content": [{{"type": "text", "text": str(error)}}], "isError": True}}
    return result if isinstance(result, dict) else result.to_json()
"""


def rewrite(project: Project, source: Source) -> None:
    for node in source.all(cst.ClassDef):
        if _is_rewritable(project, Defined(source, node)):
            _rewrite_class(source, node)
    for call, method, _ in project.old_calls(source, "server.add_middleware"):
        layer = project.part(source, source.arguments(call).get(0))
        if layer and layer.subclass and _is_rewritable(project, layer.subclass):
            source.replace(method, expression("SERVER.middleware.append", SERVER=method.value))
    for function in source.all(cst.FunctionDef):
        if _is_the_sdks(project, source, function):
            _add_exchange(source, function)


# The SDK 2.x


def _is_the_sdks(project: Project, source: Source, function: cst.FunctionDef) -> bool:
    parameters = parameters_of(function)[1 if project.scopes[source].owner_of(function) else 0 :]
    if len(parameters) != 2 or not function.asynchronous:
        return False
    hints = [project.path(source, each.annotation.annotation) for each in parameters if each.annotation]
    if any(library_of(hint) is Library.SDK1 and hint.endswith(".CallNext") for hint in hints):
        return True
    own = Defined(source, function)
    return any(
        found == own or (isinstance(found, Instance) and function.name.value == "__call__" and _is_in(found, function))
        for found in _sdk_layers(project, source)
    )


def _is_in(instance: Instance, function: cst.FunctionDef) -> bool:
    return function in instance.of.node.body.body


def _sdk_layers(project: Project, source: Source) -> list[object]:
    layers = [call.args[0].value for call, _, _ in project.old_calls(source, "server.middleware.append") if call.args]
    for call in source.all(cst.Call):
        if any(is_name(arg.keyword, "middleware") for arg in call.args):
            made = project.part(source, call)
            if made and made.made_by is call and made.library is Library.SDK2:
                layers += [each.value for each in getattr(source.arguments(call).get("middleware"), "elements", ())]
    return [project.meaning(source, layer) for layer in layers]


def _add_exchange(source: Source, function: cst.FunctionDef) -> None:
    *others, request, call_next = function.params.params
    hint = cst.Annotation(expression("use.briskmcp.Exchange")) if request.annotation else None
    exchange = cst.Param(cst.Name("exchange"), hint, comma=request.comma)
    source.change(function.params, params=[*others, request, exchange, call_next])
    if request.annotation and isinstance(generic := request.annotation.annotation, cst.Subscript):
        source.replace(generic, generic.value)
    for use in source.uses(call_next.name.value, function.body):
        if (call := source.call_of(use)) is not None:
            source.arguments(call).set(1, cst.Name("exchange"))
    for use in source.uses(request.name.value, function.body):
        if (member := source.member_of(use)) and member.attr.value not in ("method", "params", "meta"):
            source.to_do(member, "A middleware's request has method, params and meta; see exchange and get_context()")


# FastMCP


def _hooks(node: cst.ClassDef | cst.FunctionDef) -> list[cst.FunctionDef]:
    methods = [line for line in node.body.body if isinstance(line, cst.FunctionDef)]
    return [method for method in methods if method.name.value.startswith(("on_", "__call__"))]


def _is_rewritable(project: Project, own: Defined) -> bool:
    """Whether its hooks only read what a request has here too, and look at no result but a tool's."""
    bases = [project.path(own.source, base.value) for base in getattr(own.node, "bases", ())]
    if len(bases) != 1 or kind_of(bases[0]) != "middleware" or library_of(bases[0]) is not Library.FASTMCP:
        return False
    # A call that asks a question has results before its last, which no hook of FastMCP expects.
    asks = any(True for each in project.sources for _ in project.old_calls(each, "context.elicit", "context.sample"))
    return all(hook.name.value in _HOOKS and _is_portable(own.source, hook, asks) for hook in _hooks(own.node))


def _is_portable(source: Source, hook: cst.FunctionDef, asks: bool) -> bool:
    if len(hook.params.params) != 3:
        return False
    _, context, call_next = (parameter.name.value for parameter in hook.params.params)
    calls = [source.call_of(use) for use in source.uses(call_next, hook.body)]
    passed_on = [arg.value for call in calls if call for arg in call.args]
    if None in calls or not all(_member(source, use) or use in passed_on for use in source.uses(context, hook.body)):
        return False
    if hook.name.value == "on_call_tool" and not asks:
        return True
    awaited = [source.parents[call] for call in calls if call is not None]
    lines = [source.parents[value] for value in awaited]
    results = {last_name(line.targets[0].target) for line in lines if isinstance(line, cst.Assign)}
    looks = [source.parents[use] for name in results for use in source.uses(name, hook) if not source.is_assigned(use)]
    return (
        all(isinstance(line, cst.Assign | cst.Return) for line in lines)
        and all(line.value in awaited or is_name(line.value, *results) for line in source.returns_of(hook))
        and all(isinstance(look, cst.Return) for look in looks)
    )


def _member(source: Source, use: cst.Name) -> tuple[cst.Attribute, str] | None:
    first = source.member_of(use)
    second = first and source.member_of(first)
    for node, path in (second, f"{last_name(first)}.{last_name(second)}"), (first, last_name(first)):
        if node is not None and path in _MEMBERS and not source.is_assigned(node):
            return node, _MEMBERS[path]
    return None


def _rewrite_class(source: Source, node: cst.ClassDef) -> None:
    hooks = {hook.name.value: hook for hook in _hooks(node)}
    for hook in hooks.values():
        _, context, call_next = hook.params.params
        for use in source.uses(context.name.value, hook.body):
            if (member := _member(source, use)) is not None:
                source.replace(member[0], expression(member[1], REQUEST=use))
        if context.annotation:
            source.replace(context.annotation.annotation, expression("use.briskmcp.Request"))
        for annotation in (call_next.annotation, hook.returns):
            if annotation is not None:
                source.replace(annotation.annotation, expression("use.typing.Any"))
    lines = []
    for name in reversed([name for name in _HOOKS if name in hooks]):
        wrap = f"handler = use.functools.partial(self.{name}, {hooks[name].params.params[2].name.value}=handler)"
        lines.append(f'    if request.method == "{_HOOKS[name]}":\n        {wrap}' if _HOOKS[name] else f"    {wrap}")
    dispatch = statements(_DISPATCH.format(hooks="\n".join(lines)))[0]
    source.after[node.body.body[-1]].append(spaced(dispatch, 1))
    source.change(node, bases=[], lpar=cst.MaybeSentinel.DEFAULT, rpar=cst.MaybeSentinel.DEFAULT)
