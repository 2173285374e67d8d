"""A name that is registered twice, which briskmcp refuses. The SDK kept the first, and FastMCP the last."""

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.registrations import Registration, registrations
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import text_of


def rewrite(project: Project, source: Source) -> None:
    seen: dict[object, Registration] = {}
    for item in registrations(project, source):
        if item.function is None or item.decorator is None:
            continue
        given = item.options.get("uri" if item.kind == "resource" else "name", 0)
        name = item.function.node.name.value if given is None else text_of(given)
        key = (source.parents[item.function.node], source.code(item.method), name)
        if name is None or seen.setdefault(key, item) is item:
            continue
        unused = item
        if item.library is Library.FASTMCP:
            unused, seen[key] = seen[key], item
        assert unused.function is not None
        function = unused.function.node
        source.change(function, decorators=[each for each in function.decorators if each is not unused.decorator])
        source.advise(function, f"{name!r} was registered twice. This one was never served, and is no longer added")
