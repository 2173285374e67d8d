"""The config files of Claude Desktop and Code, Cursor, VS Code, Codex and Gemini CLI, as one model."""

import copy
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, cast

from briskmcp.host.config.entries import is_disabled, resolve
from briskmcp.host.config.fields import EntryFields, fold
from briskmcp.host.config.login import EntryPlace
from briskmcp.host.config.syntax import ConfigError, is_note, parse, read_text
from briskmcp.host.config.variables import Variables
from briskmcp.protocol.errors import clip, printable
from briskmcp.protocol.handler import JSON, Middleware
from briskmcp.transport.http.client import Auth
from briskmcp.transport.stdio.child import StdioServerParameters

__all__ = ["Config", "ConfigError", "ServerConfig", "load_config"]


class EntryOptions(TypedDict, total=False):
    """The keywords of `Client` that an entry may set."""

    headers: dict[str, str]
    auth: Auth
    middleware: list[Middleware]
    read_timeout_seconds: float


@dataclass(frozen=True)
class ServerConfig:
    """One entry. Two are equal when they are written alike and their variables and env files gave the same values.

    Attributes:
        name: Its key in the file.
        disabled: Whether the file switches it off.
        error: Why it cannot be used, naming the field.
        raw: The entry as it is written.
        shared: Whether one session with an older server may serve all of a gateway's callers.
    """

    name: str
    disabled: bool = False
    error: str | None = None
    raw: Any = field(default=None, repr=False, hash=False)
    _target: StdioServerParameters | str | None = field(default=None, repr=False, hash=False)
    _options: JSON = field(default_factory=dict, repr=False, hash=False)
    shared: bool = False

    def client_arguments(self) -> tuple[StdioServerParameters | str, EntryOptions]:
        """Give what `Client(target, **options)` takes. The entry's tool filter is in `options["middleware"]`: keep it.

        Raises:
            ConfigError: The entry is bad or disabled.
        """
        if self._target is None:
            raise ConfigError(f"The server {clip(self.name)} cannot be used: {self.error or 'it is disabled'}")
        options = {key: value.auth() if key == "auth" else copy.deepcopy(value) for key, value in self._options.items()}
        return copy.deepcopy(self._target), cast(EntryOptions, options)


@dataclass(frozen=True)
class Config:
    """A config file as `load_config` read it.

    Attributes:
        path: Absolute.
        servers: Its entries by name, which `Host` takes. Disabled and bad ones are among them.
        document: All that the file holds, with no variable filled in.
    """

    path: Path
    servers: dict[str, ServerConfig]
    document: JSON = field(repr=False)
    _variables: Variables = field(repr=False, compare=False)

    def expand(self, value: Any) -> Any:
        """Fill in each `${VAR}` of any JSON value, as in the file's entries.

        Raises:
            ConfigError: A variable is not set.
        """
        return self._variables.expand(value)


def load_config(path: str | os.PathLike[str], *, use_logins: bool = False) -> Config:
    """Read the servers of a config file, in the format of any host that the manual names.

    Args:
        path: JSON, with or without comments, or TOML.
        use_logins: Whether every entry uses what `briskmcp login` saved. That is a person's, so by default only
            entries with `oauth` do.

    Raises:
        ConfigError: The file cannot be read. A bad entry only gets an `error`.
    """
    file = Path(os.path.abspath(os.path.expanduser(path)))
    document = parse(read_text(file), file)
    variables = Variables(file, _at(document, "inputs") or _at(document, "mcp", "inputs"))
    project_path, project = _project(document)
    entries = _entries(document, project, file)
    try:
        off = _switched_off(document, project, list(entries))
        hidden = _names(document, "excludeTools") + _names(document, "tools", "exclude")
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    names, local = frozenset(entries), _at(project, "mcpServers") or ()
    servers = {}
    for name, raw in entries.items():
        place = EntryPlace(str(file), name, project_path if name in local else "", names)
        servers[name] = _server(place, raw, variables, name in off, hidden, use_logins)
    return Config(file, servers, document, variables)


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        members = value.items() if isinstance(value, dict) else ()
        value = next((member for name, member in members if fold(name) == fold(key)), None)
    return value


def _names(value: Any, *keys: str) -> list[str]:
    names = _at(value, *keys) or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f"{'.'.join(keys)} must be a list of names")
    return names


def _project(document: JSON) -> tuple[str, Any]:
    """Claude Code keeps each project's own servers under that project's path."""
    projects = document.get("projects")
    by_path = {Path(path): project for path, project in projects.items()} if isinstance(projects, dict) else {}
    folder = next((folder for folder in (Path.cwd(), *Path.cwd().parents) if folder in by_path), None)
    return ("", None) if folder is None else (str(folder), by_path[folder])


def server_sections(document: JSON) -> JSON:
    """Each part of a file that lists servers, by its place."""
    sections = {key: value for key, value in document.items() if fold(key) in ("mcpservers", "servers")}
    sections["mcp.servers"] = _at(document, "mcp", "servers")
    sections = {key: section for key, section in sections.items() if section is not None}
    is_plugin = document and all(_at(entry, "command") or _at(entry, "url") for entry in document.values())
    return sections or ({"the top level": document} if is_plugin else {})


def _entries(document: JSON, project: Any, file: Path) -> JSON:
    sections = server_sections(document)
    if (local := _at(project, "mcpServers")) is not None:
        sections["projects"] = local
    if not sections:
        raise ConfigError(f"{file} lists no servers: they go under mcpServers, servers or mcp_servers")
    entries: JSON = {}
    for key, section in sections.items():
        if not isinstance(section, dict):
            raise ConfigError(f"{file}: {key} must be an object that has each server under its name")
        # A project's own entry overrides the user's, as in Claude Code; any other repeat is ambiguous.
        repeated = [name for name in section if entries.get(name, section[name]) != section[name] and not is_note(name)]
        if repeated and key != "projects":
            raise ConfigError(f"{file}: {clip(repeated[0])} stands in two sections, with different values; keep one")
        entries |= section
    return {name: entry for name, entry in entries.items() if not (is_note(name) and isinstance(entry, str))}


def _switched_off(document: JSON, project: Any, names: list[str]) -> set[str]:
    off = {*_names(project, "disabledMcpServers"), *_names(document, "mcp", "excluded")}
    off |= set(_names(document, "excludeMCPServers"))
    if allowed := _names(document, "mcp", "allowed") or _names(document, "allowMCPServers"):
        off |= set(names) - set(allowed)
    return off


def _server(
    place: EntryPlace, raw: Any, variables: Variables, off: bool, hidden: list[str], use_logins: bool
) -> ServerConfig:
    name = place.name
    try:
        entry = EntryFields(raw, variables)
        if off or is_disabled(entry):
            return ServerConfig(name, disabled=True, raw=raw)
        # Gemini CLI's list for all servers has a tool by its own name or behind its server's.
        excluded = [tool.removeprefix(prefix) for tool in hidden for prefix in (f"{name}__", f"mcp_{name}_")]
        target, options = resolve(entry, place, excluded, use_logins)
        return ServerConfig(name, False, None, raw, target, options, bool(entry.flag("shared")))
    except ConfigError as error:
        return ServerConfig(name, error=printable(str(error)), raw=raw)
