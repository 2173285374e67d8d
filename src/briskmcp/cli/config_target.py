"""A TARGET written as CONFIG.json:NAME."""

from typing import Any

import click

from briskmcp.cli.exits import usage_errors
from briskmcp.host.config.load import ConfigError, load_config
from briskmcp.protocol.errors import clip


def resolve_in_config(path: str, name: str | None, headers: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    """A client's target and options. The name may be left out when the file has one server that is not disabled."""
    with usage_errors():
        servers = load_config(path, use_logins=True).servers
        enabled = [server.name for server in servers.values() if not server.disabled]
        name = enabled[0] if name is None and len(enabled) == 1 else name
        if name is None or name not in servers:
            what = f"Name the server as {path}:NAME" if name is None else f"There is no server {clip(name)} in {path}"
            raise ConfigError(f"{what}; the file has {', '.join(servers) or 'none'}")
        target, options = servers[name].client_arguments()
    if headers:
        if not isinstance(target, str):
            raise click.UsageError(f"--header applies to a URL only, and {clip(name)} is a command")
        given = {header.lower() for header in headers}
        kept = {header: value for header, value in options.get("headers", {}).items() if header.lower() not in given}
        options["headers"] = kept | headers
        if "authorization" in given:
            options.pop("auth", None)
    return target, options
