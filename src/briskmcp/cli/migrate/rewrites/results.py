"""What tools return: their output schemas stay as they were, and `ToolResult` becomes `CallToolResult`."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.project import Defined, Project
from briskmcp.cli.migrate.rewrites.registrations import Registration, registrations
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, last_name, text_of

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


def rewrite(project: Project, source: Source) -> None:
    for item in registrations(project, source):
        if item.kind == "tool" and item.function is not None and (mode := _structure(project, item, item.function)):
            options = item.options
            given = options.get("structured_output")
            is_open = given is None or is_name(given, "None") or (is_name(given, "True") and mode != "False")
            if is_open and options.get("output_schema") is None and not options.starred("**"):
                options.set("structured_output", expression(mode))
    for call, _ in project.made(source, "result"):
        _tool_result(source, call)


def _structure(project: Project, item: Registration, function: Defined) -> str | None:
    """The `structured_output` that gives the same results."""
    if (returns := getattr(function.node, "returns", None)) is None:
        return None
    package = "fastmcp" if item.library is Library.FASTMCP else "mcp"
    if project.is_pinned_below(package, "2.10" if package == "fastmcp" else "1.10"):  # it had no output schemas
        return "False"
    hint = returns.annotation
    if item.library is not Library.FASTMCP and (is_name(hint, *_UNCHECKED) or text_of(hint) in _UNCHECKED):
        return "False"
    return '"wrapped"' if project.path(function.source, hint) in _WRAPPED.get(item.library, ()) else None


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
