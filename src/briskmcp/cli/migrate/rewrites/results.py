"""What tools return: their output schemas stay as they were, and `ToolResult` becomes `CallToolResult`."""

import functools

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.registrations import Registration, registrations
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, key_of, last_name, text_of

# The SDK checks nothing under these bare hints, so such a tool may return anything.
_UNCHECKED = ("dict", "list", "tuple", "set")
_WRAPPED = {
    Library.SDK1: ("typing.Dict", "typing.Mapping", "typing.MutableMapping"),
    Library.SDK2: ("typing.Mapping", "typing.MutableMapping"),
}
_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink")
_AS_BLOCKS = '''
def _as_blocks(content: object) -> list:
    """Blocks as they are, and anything else as text."""
    items = list(content) if isinstance(content, (list, tuple)) else [content]
    if all(isinstance(item, use.briskmcp__types.ContentBlock) for item in items):
        return items
    text = content if isinstance(content, str) else use.pydantic_core.to_json(content, fallback=str).decode()
    return [use.briskmcp__types.TextContent(text=text)]
'''

_STRUCTURED_OUTPUT = '''
def _structured_output(function):
    """Keeps the output schema that the official SDK gave a tool."""
    hint = use.typing.get_type_hints(function).get("return")
    if hint in (dict, list, tuple, set):
        return False
    return "wrapped" if repr(hint).startswith(({wrapped})) else None
'''


def rewrite(project: Project, source: Source) -> None:
    for item in registrations(project, source):
        options = item.options
        if item.kind == "tool" and options.get("output_schema") is None and not _may_be_unpacked(project, item):
            _keep_structure(project, item)
            if item.function is not None:
                _check_keys(project, item.function)
    for call, _ in project.made(source, "result"):
        _tool_result(source, call)


def _may_be_unpacked(project: Project, item: Registration) -> bool:
    """Whether `**options` may hold what this would add."""
    if not item.options.starred("**"):
        return False
    keywords = (arg.keyword for each in project.sources for arg in each.all(cst.Arg) if arg.keyword)
    strings = (string for each in project.sources for string in each.all(cst.SimpleString))
    return any(key_of(key) in ("structured_output", "output_schema") for key in (*keywords, *strings))


def _keep_structure(project: Project, item: Registration) -> None:
    options, function = item.options, item.function
    given = options.get("structured_output")
    if function is None:
        if given is None and item.given is not None and _hands_on_special_functions(project, item.library):
            item.source.define(_STRUCTURED_OUTPUT.format(wrapped=", ".join(f'"{h}"' for h in _WRAPPED[item.library])))
            options.set("structured_output", expression("_structured_output(FUNCTION)", FUNCTION=item.given))
    elif mode := _structure(project, item.library, function):
        if given is None or is_name(given, "None") or (is_name(given, "True") and mode != "False"):
            options.set("structured_output", expression(mode))
    elif item.library is Library.FASTMCP and given is None and _may_return_objects(project, function):
        options.set("structured_output", expression('"objects"'))


def _structure(project: Project, library: Library, function: Defined) -> str | None:
    """The `structured_output` that gives the same results."""
    if (returns := getattr(function.node, "returns", None)) is None:
        return None
    package, first_with_schemas = ("fastmcp", "2.10") if library is Library.FASTMCP else ("mcp", "1.10")
    if project.is_pinned_below(package, first_with_schemas):
        return "False"
    hint = returns.annotation
    if library is not Library.FASTMCP and (is_name(hint, *_UNCHECKED) or text_of(hint) in _UNCHECKED):
        return "False"
    return '"wrapped"' if project.path(function.source, hint) in _WRAPPED.get(library, ()) else None


@functools.lru_cache(maxsize=2)
def _hands_on_special_functions(project: Project, library: Library) -> bool:
    """Whether a function that needs the option is passed around, and so may be the one that is not known."""
    values = {
        project.meaning(source, node)
        for source in project.sources
        for node in (*source.all(cst.Name), *source.all(cst.Attribute))
        if isinstance(source.parents[node], cst.Arg | cst.Element | cst.DictElement)
    }
    decorated = {
        Defined(each, node) for each in project.sources for node in each.all(cst.FunctionDef) if node.decorators
    }
    functions = (each for each in values | decorated if isinstance(each, Defined))
    return library in _WRAPPED and any(_structure(project, library, function) for function in functions)


def _returned(project: Project, function: Defined) -> list[cst.BaseExpression | None]:
    source, node = function.source, function.node
    lines = source.returns_of(node) if isinstance(node, cst.FunctionDef) else []
    values: list[cst.BaseExpression | None] = []
    for line in lines:
        assigned = project.values_of(source, line.value)
        values += assigned if assigned else [line.value]
    return values


def _may_return_objects(project: Project, function: Defined) -> bool:
    """FastMCP sends a dict as structured content even with no return type."""
    returns = getattr(function.node, "returns", None)
    is_untyped = returns is None or last_name(returns.annotation) == "Any"
    others = (value for value in _returned(project, function) if not isinstance(value, cst.BaseString | None))
    return is_untyped and not project.is_pinned_below("fastmcp", "2.10") and any(True for _ in others)


def _check_keys(project: Project, function: Defined) -> None:
    """The old libraries let a dict have more keys than the class that it is declared as."""
    hint = getattr(getattr(function.node, "returns", None), "annotation", None)
    declared = project.meaning(function.source, hint)
    if not isinstance(declared, Defined) or project.definition(declared, "model_config"):
        return
    for value in _returned(project, function):
        for entry in value.elements if isinstance(value, cst.Dict) else ():
            key = text_of(getattr(entry, "key", None))
            if key and not project.definition(declared, key) and key not in declared.source.code(declared.node):
                function.source.to_do(
                    entry, f"{declared.node.name.value} has no field {key!r}: add it, or leave it out"
                )


def _tool_result(source: Source, call: cst.Call) -> None:
    """FastMCP makes blocks of any content, or else of the structured content."""
    arguments = source.arguments(call)
    arguments.name_positions(("content", "structured_content", "meta", "is_error"))
    content = arguments.get("content")
    if content is None or is_name(content, "None"):
        content = arguments.get("structured_content")
    if content is None or (isinstance(content, cst.List) and all(map(_is_block, content.elements))):
        return
    if isinstance(content, cst.Call) and last_name(content.func) in _BLOCKS:
        template = "[CONTENT]"
    elif isinstance(content, cst.BaseString):
        template = "[use.briskmcp__types.TextContent(text=CONTENT)]"
    else:
        source.define(_AS_BLOCKS)
        template = "_as_blocks(CONTENT)"
    arguments.set("content", expression(template, CONTENT=content))


def _is_block(element: cst.BaseElement) -> bool:
    return isinstance(element.value, cst.Call) and last_name(element.value.func) in _BLOCKS
