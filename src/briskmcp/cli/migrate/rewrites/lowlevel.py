"""The low-level `Server`. Its tools become computed tools, and a middleware calls its other handlers."""

from collections.abc import Iterator

import libcst as cst

from briskmcp.cli.migrate.libraries import Library, is_old
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.sse_transport import wirings
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, last_name, spaced, statements

_BRANCHES = {
    "list_resources": """
        if request.method == "resources/list":
            return use.briskmcp__types.ListResourcesResult(resources=await list_resources()).to_json()""",
    "list_resource_templates": """
        if request.method == "resources/templates/list":
            templates = await list_resource_templates()
            return use.briskmcp__types.ListResourceTemplatesResult(resource_templates=templates).to_json()""",
    "read_resource": """
        if request.method == "resources/read":
            uri = request.params["uri"]
            content = await read_resource(use.pydantic.AnyUrl(uri))
            if isinstance(content, bytes):
                part = {"mimeType": "application/octet-stream", "blob": use.base64.b64encode(content).decode()}
            else:
                part = {"mimeType": "text/plain", "text": content}
            return use.briskmcp__types.ReadResourceResult(contents=[{"uri": uri, **part}]).to_json()""",
    "list_prompts": """
        if request.method == "prompts/list":
            return use.briskmcp__types.ListPromptsResult(prompts=await list_prompts()).to_json()""",
    "get_prompt": """
        if request.method == "prompts/get":
            return (await get_prompt(request.params["name"], request.params.get("arguments"))).to_json()""",
}
_MIDDLEWARE = """
async def serve_resources_and_prompts(request, exchange, call_next):
    try:{branches}
    except use.briskmcp.MCPError:
        raise
    except Exception as error:
        raise use.briskmcp.MCPError(use.briskmcp__types.INTERNAL_ERROR, str(error)) from error
    return await call_next(request, exchange)
"""
_STRUCTURED = """
def _structured(data: dict) -> use.briskmcp__types.CallToolResult:
    text = use.briskmcp__types.TextContent(text=use.json.dumps(data, indent=2))
    return use.briskmcp__types.CallToolResult(content=[text], structured_content=data)
"""
_ADAPTERS = """
async def list_computed_tools():
    return (await LIST(use.briskmcp.get_context(), None)).tools
async def call_computed_tool(name, arguments):
    return await CALL(use.briskmcp.get_context(), use.types.SimpleNamespace(name=name, arguments=arguments))
SERVER.add_computed_tools(list_computed_tools, call_computed_tool)
"""
_READABLE = {"name", "arguments", "lifespan_context", "request_id", "protocol_version"}
_HANDLERS = ("list_tools", "call_tool", *_BRANCHES)
_OTHER_MEMBERS = ("run", "create_initialization_options", "get_capabilities", "request_context", "name", "version")
_ONLY_FOR_RUN = ("create_initialization_options", "get_capabilities", "InitializationOptions", "NotificationOptions")
_RECIPE = "Move it by hand to MCPServer, with add_computed_tools(list_tools, call_tool)"


def obstacles(project: Project, source: Source) -> Iterator[tuple[cst.CSTNode, str]]:
    """What keeps a low-level server in this file from being moved safely."""
    for making, made in project.made(source, "lowlevel"):
        if made.subclass or (_handler_keywords(making) and not _tool_handlers(project, source, making)):
            yield making, f"This kind of low-level Server is not rewritten. {_RECIPE}"
    over_sse = [wiring.run for wiring in wirings(project, source)]
    for node, _, path in project.old_members(source):
        name = node.attr.value
        if path != f"lowlevel.{name}":
            continue
        call = source.call_of(node)
        if name in _HANDLERS:
            handler = _decorated(source, call)
            if handler is None or (name.startswith("list") and handler.params.params):
                yield node, f"Only a decorated {name} handler that gives a plain list is rewritten. {_RECIPE}"
        elif name == "run" and call not in over_sse and (call is None or _stdio_block(project, source, call) is None):
            yield node, f"This low-level Server runs on a transport of its own. {_RECIPE}, and serve it with run()"
        elif name not in _OTHER_MEMBERS and not source.is_assigned(node):
            yield node, f"A low-level Server's {name} has no equivalent. {_RECIPE}"
    for call in source.all(cst.Call):
        name = project.path(source, call.func).rpartition(".")[2]
        if name in ("StreamableHTTPSessionManager", "ReadResourceContents") and _has_lowlevel(project):
            yield call, f"A low-level Server that uses {name} is not rewritten. {_RECIPE}"


def _has_lowlevel(project: Project) -> bool:
    return any(path.startswith("lowlevel.") for source in project.sources for _, _, path in project.old_members(source))


def _decorated(source: Source, call: cst.Call | None) -> cst.FunctionDef | None:
    function = source.parents[source.parents[call]] if call else None
    return function if isinstance(function, cst.FunctionDef) and function.decorators[0].decorator is call else None


def _stdio_block(project: Project, source: Source, call: cst.Call) -> cst.With | None:
    block = source.around(call, cst.With)
    opened = [getattr(item.item, "func", None) for item in block.items] if block else []
    return block if len(opened) == 1 and project.path(source, opened[0]).endswith(".stdio_server") else None


def _handler_keywords(call: cst.Call) -> list[str]:
    return sorted(last_name(arg.keyword) for arg in call.args if last_name(arg.keyword).startswith("on_"))


def _tool_handlers(project: Project, source: Source, call: cst.Call) -> list[cst.FunctionDef]:
    """The two that the SDK 2.x is given, if they read only what they can be given here too."""
    found = [project.meaning(source, source.arguments(call).get(name)) for name in ("on_list_tools", "on_call_tool")]
    handlers = [each.node for each in found if isinstance(each, Defined) and each.source is source]
    functions = [node for node in handlers if isinstance(node, cst.FunctionDef) and len(node.params.params) == 2]
    reads = {
        last_name(source.member_of(use))
        for function in functions
        for parameter in function.params.params
        for use in source.uses(parameter.name.value, function.body)
    }
    is_plain = len(functions) == len(_handler_keywords(call)) == 2 and reads <= _READABLE
    return functions if is_plain and isinstance(source.parents[call], cst.Assign) else []


def _adapt(source: Source, call: cst.Call, list_tools: cst.FunctionDef, call_tool: cst.FunctionDef) -> None:
    for keyword in _handler_keywords(call):
        source.arguments(call).pop(keyword)
    for function in (list_tools, call_tool):
        for parameter, hint in zip(function.params.params, ("use.briskmcp.Context", "use.typing.Any"), strict=True):
            if parameter.annotation:
                source.replace(parameter.annotation.annotation, expression(hint))
    server = cst.ensure_type(source.parents[call], cst.Assign).targets[0].target
    lines = statements(_ADAPTERS, SERVER=server, LIST=list_tools.name.value, CALL=call_tool.name.value)
    source.after[source.statement_of(call)] += [spaced(line, 2) for line in lines]


def rewrite(project: Project, source: Source) -> None:
    for call, _ in project.made(source, "lowlevel"):
        source.arguments(call).name_positions(("name", "version", "instructions", "website_url"), keep=1)
        if given := _tool_handlers(project, source, call):
            _adapt(source, call, *given)
        else:
            source.arguments(call).set("expose_errors", cst.Name("True"))
    handlers: dict[tuple[cst.CSTNode, str], dict[str, tuple[cst.Attribute, cst.FunctionDef]]] = {}
    for call, method, _ in project.old_calls(source, *(f"lowlevel.{name}" for name in _HANDLERS)):
        if (function := _decorated(source, call)) is not None:
            group = handlers.setdefault((source.parents[function], source.code(method.value)), {})
            group[method.attr.value] = method, function
    for group in handlers.values():
        _register(source, group)
    for call, method, library in project.old_calls(source, "lowlevel.run", "server._mcp_server.run"):
        if library is not Library.FASTMCP and (block := _stdio_block(project, source, call)):
            _run(project, source, call, method, block)
    for assignment in source.all(cst.Assign):
        maker = getattr(assignment.value, "func", None)
        is_the_sdks = project.part(source, getattr(maker, "value", None)) or is_old(project.path(source, maker))
        if last_name(maker) in _ONLY_FOR_RUN and is_the_sdks and not _is_still_run(project, source):
            source.remove(assignment)


def _is_still_run(project: Project, source: Source) -> bool:
    over_sse = [wiring.run for wiring in wirings(project, source)]
    runs = project.old_calls(source, "lowlevel.run", "server._mcp_server.run")
    return any(call not in over_sse and _stdio_block(project, source, call) is None for call, _, _ in runs)


def _register(source: Source, group: dict[str, tuple[cst.Attribute, cst.FunctionDef]]) -> None:
    names = {role: function.name.value for role, (_, function) in group.items()}
    method, last = [*group.values()][-1]
    gap = 2 if source.parents[last] is source.tree else 1
    for index, (role, (_, function)) in enumerate(group.items()):
        if function.name.value in [*names.values()][index + 1 :]:  # handlers are often all named `_`
            names[role] = f"handle_{role}"
        above = [*function.leading_lines, *function.decorators[0].leading_lines]
        source.change(function, name=cst.Name(names[role]), decorators=function.decorators[1:], leading_lines=above)
    lines = []
    if branches := "".join(branch for role, branch in _BRANCHES.items() if role in names):
        lines.append(spaced(statements(_MIDDLEWARE.format(branches=branches), **names)[0], gap))
        lines += statements("SERVER.middleware.append(serve_resources_and_prompts)", SERVER=method.value)
    if "list_tools" in names and "call_tool" in names:
        lines += statements("SERVER.add_computed_tools(list_tools, call_tool)", SERVER=method.value, **names)
        _structured_results(source, group["call_tool"][1])
    elif "list_tools" in names or "call_tool" in names:
        source.to_do(last, "Give both handlers for tools to add_computed_tools(list_tools, call_tool)")
    if lines:
        first = 1 if branches else 0
        lines[first] = spaced(lines[first], gap)
        source.after[last] += lines


def _structured_results(source: Source, handler: cst.FunctionDef) -> None:
    """A dict was structured content, and a pair the blocks and that."""
    for line in source.returns_of(handler):
        if isinstance(line.value, cst.Dict):
            source.define(_STRUCTURED)
            source.change(line, value=expression("_structured(DATA)", DATA=line.value))
        if isinstance(line.value, cst.Tuple) and len(line.value.elements) == 2:
            blocks, data = (element.value for element in line.value.elements)
            template = "use.briskmcp__types.CallToolResult(content=list(BLOCKS), structured_content=DATA)"
            source.change(line, value=expression(template, BLOCKS=blocks, DATA=data))


def _run(project: Project, source: Source, call: cst.Call, method: cst.Attribute, block: cst.With) -> None:
    server = method.value
    if isinstance(server, cst.Attribute) and server.attr.value == "_mcp_server":
        server = server.value
    source.replace(call, expression("SERVER.run_stdio_async()", SERVER=server))
    source.unwrap(block)
    options = source.arguments(call).get("initialization_options", 2)
    for value in project.values_of(source, options) or filter(None, [options]):
        if isinstance(value, cst.Call) and last_name(value.func) == "InitializationOptions":
            _keep_identity(project, source, value, server)


def _keep_identity(project: Project, source: Source, options: cst.Call, server: cst.BaseExpression) -> None:
    """The name and version that clients were told stood in these options."""
    made = project.part(source, server)
    if made is None or made.made_by is None or made.made_by not in source.parents:
        return
    constructor, scopes = source.arguments(made.made_by), project.scopes[source]
    for old, new in ("server_name", "name"), ("server_version", "version"), ("instructions", "instructions"):
        value = source.arguments(options).get(old)
        bindings = scopes.find(value.value, value) if isinstance(value, cst.Name) else []
        is_imported = any(isinstance(b, cst.ImportAlias) and scopes.scope_of(b) is source.tree for b in bindings)
        if value is not None and (isinstance(value, cst.SimpleString) or is_imported):
            constructor.set(0 if new == "name" and constructor.get(0) else new, value)
        elif value is not None and project.part(source, value) is None:
            source.advise(value, f"To keep telling clients this, pass it to MCPServer as {new}=")
