"""What a host's settings forbid outside a server's own entry, in the same file or in the host's other files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from briskmcp.host.config import places
from briskmcp.host.config.sections import claude_project, server_sections
from briskmcp.host.config.syntax import ConfigError, member_at, parse, read_text
from briskmcp.host.config.tool_filter import ToolRules, plain_name
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

_Rules = list[tuple[str, str]]  # a pattern for tools' names, and allow, ask or deny


@dataclass(eq=False)
class Restrictions:
    """Those of one server."""

    is_off: bool = False
    hidden_tools: set[str] = field(default_factory=set)
    tool_rules: list[ToolRules] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_rules(self, prefix: str, rules: _Rules) -> None:
        """`prefix` is what the host puts before the names of this server's tools."""
        own = [(pattern, effect) for pattern, effect in rules if _may_match(pattern, prefix)]
        if any(effect == "deny" for _, effect in own):
            self.tool_rules.append(ToolRules(prefix, tuple((pattern, effect != "deny") for pattern, effect in own)))
        self.warnings += [
            f"the rule to ask before {clip(pattern)} is left to the consent hook, if there is one"
            for pattern, effect in own
            if effect == "ask"
        ]


def _may_match(pattern: str, prefix: str) -> bool:
    head = re.split(r"[*?]", pattern)[0]
    return head.startswith(prefix) or (head != pattern and prefix.startswith(head))


def read_restrictions(file: Path, document: JSON, dialect: places.Dialect, names: list[str]) -> dict[str, Restrictions]:
    """Raises ConfigError for a file or setting that cannot be read: what it forbids would be allowed."""
    servers = {name: Restrictions() for name in names}
    workspace = places.workspace_of(file)
    if dialect == "opencode":
        folders = (places.opencode_folder(), workspace, workspace / ".opencode")
        paths = [path for folder in folders for path in places.opencode_files(folder)]
        _apply_opencode(servers, _documents(paths, file, document))
        return servers
    # These are understood in a file of any name.
    with _reading(file):
        _apply_gemini(servers, document)
        _switch_off(servers, _names(claude_project(document, Path.cwd())[1], "disabledMcpServers"))
    if dialect == "gemini":
        _apply_other_gemini_files(servers, file, workspace)
    elif dialect == "claude-code":
        _apply_other_claude_files(servers, file, document, workspace)
    return servers


def _documents(paths: list[Path], file: Path, document: JSON | None = None) -> dict[Path, JSON]:
    """Those that exist, in order. `file` is not read again: it is there as `document`, if that is given."""
    found = {path: document if path == file else _read(path) for path in [*paths, file]}
    return {path: content for path, content in found.items() if content is not None}


def _read(path: Path) -> JSON | None:
    return parse(read_text(path), path) if os.path.isfile(path) else None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _names(value: Any, *keys: str) -> list[str]:
    names = member_at(value, *keys) or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigError(f"{'.'.join(keys)} must be a list of names")
    return names


def _switch_off(servers: dict[str, Restrictions], names: list[str]) -> None:
    for name in servers.keys() & names:
        servers[name].is_off = True


def _gemini_id(name: str) -> str:
    return name.strip().lower()


def _apply_gemini(servers: dict[str, Restrictions], settings: JSON) -> None:
    excluded = set(map(_gemini_id, _names(settings, "mcp", "excluded") + _names(settings, "excludeMCPServers")))
    allowed = set(map(_gemini_id, _names(settings, "mcp", "allowed") or _names(settings, "allowMCPServers")))
    tools = _names(settings, "excludeTools") + _names(settings, "tools", "exclude")
    for name, server in servers.items():
        if excluded & {_gemini_id(name), "*"} or (allowed and _gemini_id(name) not in allowed):
            server.is_off = True
        # The list for all servers has a tool by its own name or behind its server's.
        for prefix in (f"{name}__", f"mcp_{name}_"):
            server.hidden_tools |= {tool.removeprefix(prefix) for tool in tools}
            server.add_rules(prefix, [(tool, "deny") for tool in tools if "*" in tool])


def _apply_other_gemini_files(servers: dict[str, Restrictions], file: Path, workspace: Path) -> None:
    user_file = places.USER_FILES["gemini"]()
    for path, settings in _documents([user_file, workspace / ".gemini/settings.json"], file).items():
        with _reading(path):
            _apply_gemini(servers, settings)
    states = _read(user_file.with_name("mcp-server-enablement.json")) or {}  # of `gemini mcp disable`
    _switch_off(servers, [name for name in servers if member_at(states.get(_gemini_id(name)), "enabled") is False])


def _as_plugins(servers: dict[str, Restrictions], manifest: JSON) -> dict[str, Restrictions]:
    return {f"plugin:{manifest.get('name')}:{name}": server for name, server in servers.items()}


def _apply_other_claude_files(servers: dict[str, Restrictions], file: Path, document: JSON, workspace: Path) -> None:
    if places.is_plugin_manifest(file):
        servers = _as_plugins(servers, document)
    elif file.name == ".mcp.json" and (manifest := _read(file.parent / ".claude-plugin/plugin.json")):
        servers = servers | _as_plugins(servers, manifest)
    user_file = places.USER_FILES["claude-code"]()
    paths = [places.claude_folder() / "settings.json", workspace / ".claude/settings.json"]
    for path, content in _documents([user_file, *paths, workspace / ".claude/settings.local.json"], file).items():
        settings = claude_project(content, workspace)[1] if path == user_file else content
        with _reading(path):
            _switch_off(servers, _names(settings, "disabledMcpServers"))
            if file.name == ".mcp.json":
                _switch_off(servers, _names(settings, "disabledMcpjsonServers"))
            _apply_claude_server_lists(servers, settings, path)
            rules = [(rule, effect) for effect in ("ask", "deny") for rule in _names(settings, "permissions", effect)]
        for name, server in servers.items():
            whole = f"mcp__{plain_name(name)}"
            server.add_rules(
                f"{whole}__", [(f"{rule}__*" if rule == whole else rule, effect) for rule, effect in rules]
            )


def _apply_claude_server_lists(servers: dict[str, Restrictions], settings: Any, path: Path) -> None:
    for key in ("deniedMcpServers", "allowedMcpServers"):
        if (items := member_at(settings, key)) is None:
            continue
        if not isinstance(items, list):
            raise ConfigError(f"{key} must be a list")
        named = [name for item in items if isinstance(name := member_at(item, "serverName"), str)]
        if key == "deniedMcpServers":
            _switch_off(servers, named)
        elif len(named) == len(items):
            allowed = [servers[name] for name in servers.keys() & named]  # a plugin's server may have two names
            _switch_off(servers, [name for name, server in servers.items() if server not in allowed])
        if len(named) < len(items):
            for server in servers.values():
                server.warnings.append(f"{key} in {path} has a command or a URL, and briskmcp goes by names only")


def _apply_opencode(servers: dict[str, Restrictions], documents: dict[Path, JSON]) -> None:
    rules: _Rules = []
    for path, document in documents.items():
        with _reading(path):
            rules += _opencode_rules(document)
        for section in server_sections(document).values():
            for name in servers.keys() & (section if isinstance(section, dict) else ()):
                enabled, disabled = member_at(section[name], "enabled"), member_at(section[name], "disabled")
                if enabled is not None or disabled is not None:
                    servers[name].is_off = enabled is False or disabled is True
    for name, server in servers.items():
        server.add_rules(f"{plain_name(name)}_", rules)


def _opencode_rules(document: JSON) -> _Rules:
    """The last that matches wins. An MCP tool's resource is always `*`, so a rule for any other says nothing of it."""
    tools, table = member_at(document, "tools") or {}, member_at(document, "permission") or {}
    listed = member_at(document, "permissions") or []
    table = {"*": table} if isinstance(table, str) else table
    if not (isinstance(tools, dict) and isinstance(table, dict) and isinstance(listed, list)):
        raise ConfigError("tools and permission must be objects, and permissions a list")
    switches = [(key, "allow" if on is True else "deny") for key, on in tools.items()]
    rules = [(key, effect.get("*", "") if isinstance(effect, dict) else effect) for key, effect in table.items()]
    rules += [
        (member_at(rule, "action"), member_at(rule, "effect"))
        for rule in listed
        if member_at(rule, "resource") in ("*", None)
    ]
    rules = [rule for rule in rules if rule[1] != ""]
    if not all(isinstance(pattern, str) and effect in ("allow", "ask", "deny") for pattern, effect in rules):
        raise ConfigError("each permission must name tools, and be allow, ask or deny")
    # A default for all tools is not meant to switch on again what `tools` has switched off.
    default = rules[:1] if rules[:1] in ([("*", "allow")], [("*", "ask")]) else []
    return default + switches + rules[len(default) :]
