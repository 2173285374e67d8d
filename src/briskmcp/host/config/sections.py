"""Finding the servers' entries in a config file."""

import os
from pathlib import Path
from typing import Any

from briskmcp.host.config.places import is_plugin_manifest, plugin_root
from briskmcp.host.config.syntax import ConfigError, fold, is_note, member_at, parse, read_text
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON


def claude_project(document: JSON, workspace: Path) -> tuple[str, Any]:
    """Claude Code keeps each project's own servers and choices under that project's path."""
    projects = document.get("projects")
    by_path = {Path(path): project for path, project in projects.items()} if isinstance(projects, dict) else {}
    folder = next((folder for folder in (workspace, *workspace.parents) if folder in by_path), None)
    return ("", None) if folder is None else (str(folder), by_path[folder])


def _is_entry(value: Any) -> bool:
    telling = (member_at(value, field) for field in ("type", "command", "url", "enabled", "disabled"))
    return any(isinstance(member, str | list | bool) for member in telling)


def server_sections(document: JSON) -> JSON:
    """Each part of a file that lists servers, by its place."""
    sections = {key: value for key, value in document.items() if fold(key) in ("mcpservers", "servers")}
    if isinstance(mcp := member_at(document, "mcp"), dict):
        # opencode has its servers right there, where other hosts have settings.
        if any(map(_is_entry, mcp.values())) or not mcp:
            are_settings = [key for key in ("servers", "timeout") if not _is_entry(mcp.get(key))]
            sections["mcp"] = {name: entry for name, entry in mcp.items() if name not in are_settings}
        if not _is_entry(nested := member_at(mcp, "servers")):
            sections["mcp.servers"] = nested
    sections = {key: section for key, section in sections.items() if section is not None}
    is_plugin = document and all(member_at(entry, "command") or member_at(entry, "url") for entry in document.values())
    return sections or ({"the top level": document} if is_plugin else {})


def _plugin_sections(manifest: JSON, root: Path) -> JSON:
    """A plugin has the servers of its `.mcp.json`, and those that its manifest holds or names the files of."""
    given = member_at(manifest, "mcpServers")
    sources = given if isinstance(given, list) else [] if given is None else [given]
    sections: JSON = {}
    for number, source in enumerate([".mcp.json"] * os.path.isfile(root / ".mcp.json") + sources):
        if isinstance(source, str):
            file = root / source.removeprefix("${CLAUDE_PLUGIN_ROOT}/")
            found = server_sections(parse(read_text(file), file))
            sections |= {f"{key} in {source}": section for key, section in found.items()}
        else:
            sections[f"mcpServers (part {number + 1})"] = source
    return sections


def entries_of(document: JSON, project: Any, file: Path) -> JSON:
    """Every entry by its name. `project` is Claude Code's, if the file has one."""
    sections = _plugin_sections(document, plugin_root(file)) if is_plugin_manifest(file) else server_sections(document)
    if (local := member_at(project, "mcpServers")) is not None:
        sections["projects"] = local
    if not sections:
        raise ConfigError(f"{file} lists no servers: they go under mcpServers, servers, mcp_servers or mcp")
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
