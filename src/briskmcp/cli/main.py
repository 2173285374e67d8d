"""The command group. Only the command that is used gets imported."""

import importlib
import pkgutil
import sys
from typing import Any

import click

from briskmcp.cli import commands
from briskmcp.protocol.meta import PACKAGE_VERSION
from briskmcp.transport.stdio.standard_streams import use_utf8


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            use_utf8(stream)
        # On Windows, click would fill in `${TOKEN}` and `*` in every argument, quoted or not.
        return super().main(*args, windows_expand_args=False, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(PACKAGE_VERSION, prog_name="briskmcp")
def main() -> None:
    """Serve, call and check MCP servers.

    A TARGET is a URL, a Python file (FILE.py or FILE.py:OBJECT), a command in quotes, or CONFIG.json:NAME.
    """
