"""briskmcp install"""

import re
from pathlib import Path
from urllib.parse import urlsplit

import click

from briskmcp.cli.server_file import existing_spec, split_spec
from briskmcp.cli.target import header_option
from briskmcp.cli.terminal.display import say
from briskmcp.host.config.install import HOSTS, HostFormat, add_server, with_server
from briskmcp.host.config.syntax import ConfigError, is_toml
from briskmcp.protocol.errors import printable
from briskmcp.protocol.handler import JSON
from briskmcp.transport.stdio.command_line import for_shell

_FILES_NAMED_BY_FOLDER = ("server", "main", "app", "__main__")


@click.command("install")
@click.argument("server", metavar="FILE_OR_URL")
@click.option("--to", type=click.Choice(list(HOSTS), case_sensitive=False), required=True, help="The host.")
@click.option("--name", help="The server's name in the host (from the file's name or the URL's host).")
@click.option("--env", "-e", "variables", multiple=True, metavar="NAME=VALUE", help="A variable for a file's server.")
@header_option
@click.option("--project", is_flag=True, help="Write the current folder's config, not the user's.")
@click.option("--config", "file", type=click.Path(dir_okay=False, path_type=Path), help="Write this file instead.")
@click.option("--force", is_flag=True, help="Replace an entry of the same name.")
@click.option("--print", "show", is_flag=True, help="Only show the entry.")
def command(
    server: str,
    to: str,
    name: str | None,
    variables: tuple[str, ...],
    headers: dict[str, str],
    project: bool,
    file: Path | None,
    force: bool,
    show: bool,
) -> None:
    """Add a server to a host's config file, and keep the rest of that file."""
    host = HOSTS[to]
    usual_name, entry = _entry(host, server, variables, headers)
    if name is None:
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", usual_name).strip("-_") or "server"
    elif not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise click.UsageError("Hosts take only letters, digits, - and _ in a --name")
    path = _path(host, project, file)
    try:
        if show:
            click.echo(with_server("", path, host.section, name, entry), nl=False)
            return
        changed = add_server(path, host.section, name, entry, replace=force)
    except ConfigError as error:
        raise click.ClickException(printable(f"{error}. Nothing was changed.")) from None
    say(f"Added {name} to {path}. Restart {host.title} to use it." if changed else f"{name} is already in {path}.")
    say(f"Check it with: {for_shell(['briskmcp', 'doctor', f'{path}:{name}'])}", dim=True)


def _entry(host: HostFormat, server: str, variables: tuple[str, ...], headers: dict[str, str]) -> tuple[str, JSON]:
    """The name that the server gets by default, and its entry."""
    if server.lower().startswith(("http://", "https://")):
        if variables:
            raise click.UsageError("--env applies to a file only; a URL takes --header")
        try:
            hostname = urlsplit(server).hostname
        except ValueError:
            hostname = None
        if not hostname or re.search(r"\s", server):
            raise click.UsageError(f"{server!r} is not a valid URL")
        return re.sub(r"^(www|mcp|api)\.", "", hostname), host.remote_entry(server, headers)
    if split_spec(server) is None:
        raise click.UsageError(f"{server!r} is neither FILE.py[:OBJECT] nor a URL, which begins with https://")
    if headers:
        raise click.UsageError("--header applies to a URL only; a file takes --env")
    pairs = [variable.partition("=") for variable in variables]
    if not all(name.isidentifier() and equals for name, equals, _ in pairs):
        raise click.UsageError("Write each --env as NAME=VALUE")
    path, member = existing_spec(server)
    entry = host.local_entry(["run", f"{path}:{member}" if member else str(path)], {k: v for k, _, v in pairs})
    return path.resolve().parent.name if path.stem in _FILES_NAMED_BY_FOLDER else path.stem, entry


def _path(host: HostFormat, project: bool, file: Path | None) -> Path:
    if file is not None:
        if project:
            raise click.UsageError("Give --project or --config, not both")
        if is_toml(file) != is_toml(host.user_file()):
            raise click.UsageError(f"{host.title} reads a {host.user_file().suffix} file: check --to and --config")
        return file.expanduser().absolute()
    if not project:
        return host.user_file()
    if host.project_file is None:
        raise click.UsageError(f"{host.title} has no config for a project: leave out --project")
    return host.project_file(Path.cwd())
