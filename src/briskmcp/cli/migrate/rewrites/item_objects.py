"""`Tool.from_function(...)` and `Prompt.from_function(...)`, which become the arguments of `add_tool`."""

import libcst as cst

from briskmcp.cli.migrate.arguments import Arguments
from briskmcp.cli.migrate.libraries import Library, library_of
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.registrations import makes_an_item
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name

_ADDERS = ("server.add_tool", "server.add_prompt", "server.add_resource", "server.add_template")


def rewrite(project: Project, source: Source) -> None:
    inline = set()
    for call, method, library in project.old_calls(source, *_ADDERS):
        arguments = source.arguments(call)
        given = arguments.get(0, "tool", "prompt", "resource", "template")
        if isinstance(given, cst.Call) and makes_an_item(project, source, given):
            inline.add(given)
            _give_options(source, given, call)
        elif given is not None and _is_an_object(project, source, method, library, given):
            arguments.pop(0, "tool", "prompt", "resource", "template")
            arguments.unpack(expression("vars(ITEM)", ITEM=given))
        else:
            continue
        if method.attr.value == "add_template":
            source.rename(method, "add_resource")
    for call in source.all(cst.Call):
        if call not in inline and makes_an_item(project, source, call):
            _make_namespace(project, source, call)


def _named(arguments: Arguments) -> None:
    arguments.name_positions(("fn", "name", "title", "description"), keep=2)
    arguments.rename({"uri_template": "uri"})
    if is_name(arguments.get("output_schema"), "None"):
        arguments.pop("output_schema")
        arguments.set("structured_output", cst.Name("False"))


def _give_options(source: Source, made: cst.Call, adding: cst.Call) -> None:
    inner, outer = Arguments(made), source.arguments(adding)
    _named(inner)
    added = {name: outer.get(name) for name in outer.keywords if name not in ("tool", "prompt", "resource", "template")}
    source.calls[adding] = inner.calling(adding.func)
    for name, value in added.items():
        if value is not None:
            inner.set(name, value)


def _is_an_object(
    project: Project, source: Source, method: cst.Attribute, library: Library, given: cst.BaseExpression
) -> bool:
    if (part := project.part(source, given)) is not None:
        return part.path == "item" and part.made_by is None
    takes_functions = method.attr.value == "add_tool" and library is not Library.FASTMCP
    if takes_functions or isinstance(project.meaning(source, given), Defined):
        return False
    return any(makes_an_item(project, other, call) for other in project.sources for call in other.all(cst.Call))


def _make_namespace(project: Project, source: Source, call: cst.Call) -> None:
    """One that is kept for later has the same members as before, and they are the options of `add_tool`."""
    arguments, path = source.arguments(call), project.path(source, call.func)
    _named(arguments)
    arguments.name_positions(("fn", "name" if "Resource" not in path else "uri"))
    if (function := arguments.get("fn")) is None:
        return
    defaults = {"name": "FUNCTION.__name__", "description": "FUNCTION.__doc__"}
    if "Tool" in path and library_of(path) is not Library.FASTMCP:
        defaults["annotations"] = "None"
    for name, template in defaults.items():
        if arguments.get(name) is None and isinstance(function, cst.Name | cst.Attribute):
            arguments.set(name, expression(template, FUNCTION=function))
    source.replace(call.func, expression("use.types.SimpleNamespace"))
