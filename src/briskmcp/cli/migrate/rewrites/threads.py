"""Plain functions, which the SDK 1.x and FastMCP 2 run on the event loop and briskmcp runs in a thread."""

from typing import TypeGuard

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.meanings import Defined, Meaning
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.rewrites.registrations import registrations
from briskmcp.cli.migrate.source import Source, walk
from briskmcp.cli.migrate.syntax import last_name

_NEED_THE_LOOP = ("create_task", "ensure_future", "get_event_loop", "get_running_loop")
_NEED_THE_MAIN_THREAD = ("signal.signal", *(f"asyncio.{name}" for name in _NEED_THE_LOOP))
# What these open may only be used by the thread that opened it.
_BOUND_TO_A_THREAD = ("sqlite3.connect", "win32com.client.Dispatch", "win32com.client.GetActiveObject")


def rewrite(project: Project, source: Source) -> None:
    on_the_loop = (item for item in registrations(project, source) if _ran_on_loop(project, item.library))
    plain = [item for item in on_the_loop if _is_plain(item.function)]
    shares_one_thread = bool(plain) and any(_keeps_a_bound_object(project, each) for each in project.sources)
    for item in plain:
        assert item.function is not None
        if not (shares_one_thread or _needs_the_main_thread(project, item.function)):
            continue
        node = item.function.node
        is_called = any(project.meaning(caller, call.func) for caller, call in project.callers(item.function))
        if item.decorator is not None and len(node.decorators) == 1 and not is_called:
            source.change(node, asynchronous=cst.Asynchronous())
        else:
            source.to_do(item.method, f"{node.name.value} needs the event loop's thread: make it `async def`")


def _ran_on_loop(project: Project, library: Library) -> bool:
    return library is Library.SDK1 or (library is Library.FASTMCP and project.is_pinned_below("fastmcp", "3"))


def _is_plain(function: Meaning) -> TypeGuard[Defined]:
    node = function.node if isinstance(function, Defined) else None
    return isinstance(node, cst.FunctionDef) and not node.asynchronous


def _needs_the_main_thread(project: Project, function: Defined) -> bool:
    reached = [function]
    for own in reached:
        for call in (node for node in walk(own.node.body) if isinstance(node, cst.Call)):
            if project.path(own.source, call.func) in _NEED_THE_MAIN_THREAD:
                return True
            if _is_plain(callee := project.meaning(own.source, call.func)) and callee not in reached:
                reached.append(callee)
    return False


def _keeps_a_bound_object(project: Project, source: Source) -> bool:
    """In a global variable or a member, so that it outlives a call."""
    for assignment in source.all(cst.Assign):
        call, target = assignment.value, assignment.targets[0].target
        if isinstance(call, cst.Call) and project.path(source, call.func) in _BOUND_TO_A_THREAD:
            is_global = target in project.scopes[source].bound[source.tree].get(last_name(target), ())
            is_shareable = source.arguments(call).get("check_same_thread") is not None
            if (is_global or isinstance(target, cst.Attribute)) and not is_shareable:
                return True
    return False
