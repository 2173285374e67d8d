"""FILE.py[:OBJECT], as the command line names a server; running that file, and finding the server in it."""

import importlib.util
import re
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

if TYPE_CHECKING:  # most commands only name a file
    from briskmcp.service.service import Service

_SPEC = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE | re.DOTALL)
_USUAL_NAMES = ("mcp", "server", "app")


class ServerFile(NamedTuple):
    path: Path
    variable: str | None


def split_spec(spec: str) -> ServerFile | None:
    """The file and object of `FILE.py[:OBJECT]`, if that is what `spec` looks like."""
    found = _SPEC.fullmatch(spec)
    return ServerFile(Path(found[1]).expanduser().absolute(), found[2]) if found else None


def existing_spec(spec: str) -> ServerFile:
    parts = split_spec(spec)
    if parts is None or not parts.path.is_file():
        raise click.UsageError(f"{spec} is not a Python file: give FILE.py or FILE.py:OBJECT")
    return parts


def load_server(spec: str) -> "Service":
    from briskmcp.service.service import Service

    path, wanted = existing_spec(spec)
    # Its neighbours import as under `python FILE`, but a file named like a loaded module must not replace that.
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "briskmcp_server_file"
    loader = SourceFileLoader(name, str(path))  # importlib knows none for FILE.PY
    found = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert found is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        loader.exec_module(module)
    except Exception as error:
        if isinstance(error, ImportError) and "briskmcp[" in str(error):  # a missing extra is no fault of the file
            raise SystemExit(f"Error: {error}") from None
        _show_from_own_frame(error, path)
        raise SystemExit(1) from None
    servers = {key: value for key, value in vars(module).items() if isinstance(value, Service)}
    if wanted is None and len(set(map(id, servers.values()))) == 1:
        return next(iter(servers.values()))
    for key in [wanted] if wanted else _USUAL_NAMES:
        if key in servers:
            return servers[key]
    if not servers:
        raise click.UsageError(
            f"{path.name} defines no briskmcp MCPServer at its top level. "
            f'A server on another library is given as a command: "python {path.name}"'
        )
    raise click.UsageError(f"Name the server as {path.name}:OBJECT; the file has {', '.join(servers)}")


def _show_from_own_frame(error: Exception, path: Path) -> None:
    """The traceback that `python FILE` would show, without the command line's frames above it."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename != str(path):
        frames = frames.tb_next
    sys.stderr.write("".join(traceback.format_exception(type(error), error, frames)))
