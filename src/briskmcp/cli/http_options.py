"""The options of the commands that listen on HTTP."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from briskmcp.cli.exits import usage_errors
from briskmcp.service.http.guard import TransportSecuritySettings

_OPTIONS = [
    click.option("--host", default="127.0.0.1", help="The address to listen on (127.0.0.1)."),
    click.option("--port", type=click.IntRange(0, 65535), default=8000, help="The port to listen on (8000)."),
    click.option("--allow-host", multiple=True, metavar="NAME", help="A Host to accept besides loopback."),
    click.option("--allow-origin", multiple=True, metavar="ORIGIN", help="An Origin to accept besides loopback."),
]


def http_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def security_settings(hosts: Sequence[str], origins: Sequence[str]) -> TransportSecuritySettings:
    with usage_errors():
        return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


def given_options(*names: str) -> list[str]:
    """Those of the current command's options that the user typed, as they are spelled."""
    context = click.get_current_context()
    typed = (name for name in names if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE)
    return [f"--{name.replace('_', '-')}" for name in typed]
