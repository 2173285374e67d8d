"""Which tests make the quick tier: all that start no process or server and never sleep, and a sample of the rest.

That is read from the names that a test uses, with its fixtures, its parameters and the functions of tests/ that
these call. A fixture of the whole session, such as the kitchen server, is paid for once and does not count.
"""

import functools
import inspect
import sys
import types

from tests.support.processes import run

_OTHER_PROGRAMS = {"redis_server", "valkey_server", "nginx", "chromium", "node", "npm_command", "mcp1_python"}
_SLOW_NAMES = {
    *_OTHER_PROGRAMS,
    *("Process", "served", "serving", "over_stdio", "run_page", "Example", "program"),
    *("executable", "subprocess", "create_subprocess_exec", "fork", "sleep"),
}
# A fixture that has one of these parameters is judged by the parameter alone.
_SLOW_PARAMETERS = {"redis", "valkey", "stdio", "asgi"}
# These have little to test without a server. Each file adds its first slow test that needs no other program.
_SAMPLED_FOLDERS = {"auth", "cli", "inspector", "legacy"}


def choose(items):
    """Those of pytest's `items` that are in the quick tier."""
    chosen, sampled_files = [], set()
    for item in items:
        if _parameters(item) & _SLOW_PARAMETERS:
            continue
        names = names_used_by(item)
        wants_sample = item.path.parent.name in _SAMPLED_FOLDERS and item.path not in sampled_files
        if not names & _SLOW_NAMES:
            chosen.append(item)
        elif wants_sample and not names & _OTHER_PROGRAMS:
            sampled_files.add(item.path)
            chosen.append(item)
    return chosen


def _parameters(item):
    return set(item.callspec.id.split("-")) if hasattr(item, "callspec") else set()


def names_used_by(item):
    # pytest has no public way from a test to its fixtures' definitions. tests/test_quick.py would notice a change.
    fixtures = [definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values()]
    own = [fixture.func for fixture in fixtures if fixture.scope != "session" and not _is_judged_by_parameter(fixture)]
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    parts = [part for value in values for part in (value if type(value) is tuple else [value])]
    return set().union(*map(_names_reached_from, [item.function, *own, *filter(inspect.isfunction, parts)]))


def _is_judged_by_parameter(fixture):
    return any(isinstance(value, str) and value in _SLOW_PARAMETERS for value in fixture.params or ())


@functools.cache
def _names_reached_from(function):
    names, seen, unread = set(), set(), [function]
    while unread:
        function = inspect.unwrap(unread.pop())
        if function in seen or not _is_test_code(function):
            continue
        seen.add(function)
        if inspect.isclass(function):
            unread += filter(inspect.isfunction, vars(function).values())
        else:
            used = _names_in(function.__code__)
            values = [function.__globals__.get(name) for name in used]
            names |= used | {"executable" for value in values if value is run or _holds_a_command(value)}
            unread += filter(callable, values)
    return frozenset(names)


def _holds_a_command(value):
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_a_command, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value == sys.executable


def _is_test_code(value):
    """tests/support is known by its names, and the tools in tests/servers sleep only when they are told to."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return False
    return value.__module__.startswith("tests.") and not value.__module__.startswith(("tests.support", "tests.servers"))


def _names_in(code):
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))
