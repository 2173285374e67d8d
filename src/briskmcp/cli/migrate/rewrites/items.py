"""The options of tools, prompts and resources, and FastMCP's ways to group and hide them."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.meanings import Defined
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.recipes import recipe_for
from briskmcp.cli.migrate.rewrites.registrations import Registration, registrations
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, key_of, last_name, parameters_of, statements, text_of

_DROPPED_IF_NONE = ("exclude_args", "auth", "version", "tags", "task", "app", "enabled")
_OF_A_COMPONENT = ("fn", "name", "description", "parameters", "enable", "disable", "enabled", "run", "tags")
_ITEM_OPTIONS = '''
def _item_options(options: dict) -> dict:
    """FastMCP's keywords for a tool, prompt or resource, as briskmcp takes them."""
    new = dict(options)
    enabled = new.pop("enabled", None)
    if enabled is not None and not enabled:
        new["visible"] = lambda _: False
    if new.get("output_schema", True) in (None, False):
        del new["output_schema"]
        new["structured_output"] = False
    return new
'''


def rewrite(project: Project, source: Source) -> None:
    for item in registrations(project, source):
        if item.library is Library.FASTMCP and item.call is not None:
            _fastmcp_options(item)
            _unpacked_options(project, item)
        if item.function is not None:
            _check_signature(item.function)
        if item.kind == "resource" and item.options.get("mime_type") is None and not _returns_text(item.function):
            item.options.set("mime_type", expression('"text/plain"'))
    for call, method, _ in project.old_calls(source, "server.mount", "server.import_server"):
        _mount(source, call, method)
    for node in source.all(cst.Attribute):
        # FastMCP 2 turns a decorated function into an object, which has the function as `fn`.
        if node.attr.value in _OF_A_COMPONENT and _is_decorated_by_a_server(
            project, project.meaning(source, node.value)
        ):
            if node.attr.value == "fn":
                source.replace(node, node.value)
            else:
                source.to_do(node, "A decorated function stays a function: use the server's list_tools() and disable()")
    for call, _, _ in project.old_calls(source, "server.enable", "server.disable"):
        function = source.around(call, cst.FunctionDef)
        if function and function.asynchronous and not source.around(call, cst.Lambda):
            source.replace(call, cst.Await(call))
    _filter_by_tags(project, source)


def _check_signature(function: Defined) -> None:
    node = cst.ensure_type(function.node, cst.FunctionDef)
    takes_positions = isinstance(node.params.star_arg, cst.Param) or node.params.posonly_params
    if takes_positions and len(node.decorators) <= 1:  # another decorator may change the signature
        function.source.to_do(node, "Arguments come by name: remove *args, or the `/`")


def _fastmcp_options(item: Registration) -> None:
    options = item.options
    options.unname("name_or_fn")
    for name in _DROPPED_IF_NONE:
        if is_name(options.get(name), "None"):
            options.pop(name)
    if is_name(options.get("output_schema"), "None", "False"):
        options.pop("output_schema")
        options.set("structured_output", cst.Name("False"))
    if is_name(options.get("run_in_thread"), "True"):
        options.pop("run_in_thread")
    _exclude_arguments(item)
    if (enabled := options.pop("enabled")) is not None and not is_name(enabled, "True"):
        options.set("visible", expression("lambda _, enabled=ENABLED: enabled", ENABLED=enabled))


def _unpacked_options(project: Project, item: Registration) -> None:
    """`tool(**options)`. Keys that cannot be seen count if the project spells them anywhere."""
    for mapping in item.options.starred("**"):
        keys = project.keys_of(item.source, mapping)
        if keys is None:
            keys = [entry.key for each in project.sources for entry in each.all(cst.DictElement)]
        elif "exclude_args" in map(key_of, keys):
            item.source.to_do(mapping, f"There is no option exclude_args: {recipe_for('exclude_args')}")
        if {"enabled", "output_schema"} & set(map(key_of, keys)):
            item.source.define(_ITEM_OPTIONS)
            item.options.replace_value(mapping, expression("_item_options(ALL)", ALL=mapping))


def _exclude_arguments(item: Registration) -> None:
    """A parameter that clients do not see gets its default."""
    listed, function = item.options.get("exclude_args"), item.function
    if not isinstance(listed, cst.List) or function is None or not isinstance(function.node, cst.FunctionDef):
        return
    names = [text_of(element.value) for element in listed.elements]
    hidden = [each for each in parameters_of(function.node) if each.name.value in names and each.default]
    if len(hidden) == len(names):
        item.options.pop("exclude_args")
        for each in hidden:
            hint = each.annotation.annotation if each.annotation else cst.Name("object")
            template = "use.typing.Annotated[HINT, use.briskmcp.Depends(lambda: DEFAULT)]"
            new = cst.Annotation(expression(template, HINT=hint, DEFAULT=each.default or hint))
            function.source.change(each, annotation=new, equal=cst.AssignEqual())


def _returns_text(function: Defined | None) -> bool:
    returns = getattr(function and function.node, "returns", None)
    return returns is not None and is_name(returns.annotation, "str")


def _mount(source: Source, call: cst.Call, method: cst.Attribute) -> None:
    arguments = source.arguments(call)
    first, second = arguments.get(0), arguments.get(1)
    if isinstance(first, cst.BaseString):  # before FastMCP 2.9, the prefix came first
        arguments.set(0, second or arguments.pop("server") or first)
        arguments.set(1, first)
    arguments.name_positions(("server", "namespace", "as_proxy", "tool_names"), keep=2)
    arguments.unname("server")
    arguments.rename({"prefix": "namespace"})
    arguments.pop("as_proxy")
    if method.attr.value == "import_server":
        source.rename(method, "mount")
        outer, runner = source.parents[call], source.around(call, cst.Call)
        if isinstance(outer, cst.Await):
            source.replace(outer, call)
        elif runner is not None and last_name(runner.func) == "run":
            source.replace(runner, call)
        else:
            source.to_do(call, "import_server is now mount, which returns nothing to wait for")


def _is_decorated_by_a_server(project: Project, function: object) -> bool:
    if not isinstance(function, Defined) or not function.node.decorators:
        return False
    part = project.part(function.source, function.node.decorators[0].decorator)
    return part is not None and part.library is Library.FASTMCP and part.path.startswith("server.")


def _filter_by_tags(project: Project, source: Source) -> None:
    """FastMCP 2's `include_tags` and `exclude_tags`."""
    for assignment in source.all(cst.Assign):
        call, server = assignment.value, project.part(source, assignment.value)
        if not isinstance(call, cst.Call) or server is None or server.made_by is not call or server.subclass:
            continue
        for keyword, switch in ("include_tags", "enable(tags=TAGS, only=True)"), ("exclude_tags", "disable(tags=TAGS)"):
            if (tags := source.arguments(call).pop(keyword)) is not None:
                template = f"SERVER.{switch}" if isinstance(tags, cst.Set) else f"if TAGS:\n    SERVER.{switch}"
                lines = statements(template, SERVER=assignment.targets[0].target, TAGS=tags)
                source.after[source.statement_of(assignment)] += lines
