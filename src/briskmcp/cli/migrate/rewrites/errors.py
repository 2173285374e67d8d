"""`McpError(ErrorData(...))`. Raised in a tool, its text went to the model, as that of a ToolError does."""

import libcst as cst

from briskmcp.cli.migrate.arguments import Arguments
from briskmcp.cli.migrate.libraries import Library, is_old
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, last_name


def rewrite(project: Project, source: Source) -> None:
    for call in source.all(cst.Call):
        is_inherited = last_name(call.func) == "__init__"
        error = project.part(source, getattr(call.func, "value", None) if is_inherited else call)
        if error is None or error.path != "error" or error.library in (Library.SDK2, Library.BRISKMCP):
            continue
        is_own = error.subclass is not None and project.definition(error.subclass, "__init__") is not None
        if (is_inherited or error.made_by is call) and not is_own:
            _make(source, call, for_the_model=error.subclass is None and _is_raised(source, call))
    for name in (*source.all(cst.Name), *source.all(cst.Attribute)):
        if last_name(name) == "McpError" and _is_caught(source, name) and is_old(project.path(source, name)):
            _catch_both(source, name)


def _is_raised(source: Source, call: cst.Call) -> bool:
    return isinstance(source.parents[call], cst.Raise) and source.around(call, cst.FunctionDef) is not None


def _make(source: Source, call: cst.Call, for_the_model: bool) -> None:
    arguments = source.arguments(call)
    if (data := arguments.get("error", 0)) is None or arguments.get(1) is not None:
        return
    fields = Arguments(data) if isinstance(data, cst.Call) and last_name(data.func) == "ErrorData" else None
    message = fields and fields.get("message")
    if for_the_model:
        source.replace(call.func, expression("use.briskmcp.ToolError"))
        arguments.unname("error")
        arguments.set(0, message or expression("DATA.message", DATA=data))
    elif fields is not None:
        source.calls[call] = fields.calling(call.func)
    else:
        arguments.pop("error", 0)
        for name in ("code", "message", "data"):
            arguments.set(name, expression(f"DATA.{name}", DATA=data))


def _is_caught(source: Source, name: cst.CSTNode) -> bool:
    parent = source.parents[name]
    if isinstance(parent, cst.Element):
        parent = source.parents[source.parents[parent]]
    call = source.parents[parent] if isinstance(parent, cst.Arg) else None
    return isinstance(parent, cst.ExceptHandler) or last_name(getattr(call, "func", None)) in ("raises", "isinstance")


def _catch_both(source: Source, name: cst.BaseExpression) -> None:
    handler = source.around(name, cst.ExceptHandler)
    bound = source.uses(last_name(handler.name.name), handler) if handler and handler.name else []
    if any(last_name(source.member_of(use)) == "error" for use in bound):
        source.advise(name, "This catches protocol errors only: what the project raised as McpError is now a ToolError")
    elif isinstance(element := source.parents[name], cst.Element):
        outer = cst.ensure_type(source.parents[element], cst.Tuple)
        source.change(outer, elements=[cst.Element(expression("use.briskmcp.ToolError")), *outer.elements])
    else:
        source.replace(name, expression("(OLD, use.briskmcp.ToolError)", OLD=name))
