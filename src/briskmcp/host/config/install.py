"""How each host spells an entry, and adding one safely."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from briskmcp.host.config.install_edit import edit_json, edit_toml
from briskmcp.host.config.places import USER_FILES, opencode_file
from briskmcp.host.config.sections import server_sections
from briskmcp.host.config.syntax import ConfigError, is_toml, parse, read_text
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.runtime.files import draft_of, when_free


@dataclass(frozen=True)
class HostFormat:
    title: str
    user_file: Callable[[], Path]
    project_file: Callable[[Path], Path] | None
    section: str = "mcpServers"
    typed: bool = False
    url_field: str | None = "url"  # None: the file takes only commands
    headers_field: str = "headers"

    def local_entry(self, arguments: list[str], env: dict[str, str]) -> JSON:
        """An entry that runs `briskmcp` with this interpreter, whatever the host's PATH and folder are."""
        # A link in a virtual environment must stay unresolved; -P keeps the host's folder out of sys.path.
        entry: JSON = {"command": os.path.abspath(sys.executable), "args": ["-P", "-m", "briskmcp", *arguments]}
        return ({"type": "stdio"} if self.typed else {}) | entry | ({"env": env} if env else {})

    def remote_entry(self, url: str, headers: dict[str, str]) -> JSON:
        if self.url_field is None:
            # Not as arguments, which every user of the machine can see.
            lines = "\n".join(f"{name}: {value}" for name, value in headers.items())
            return self.local_entry(["bridge", url], {BRIDGE_HEADERS: lines} if lines else {})
        entry: JSON = {"type": "http", self.url_field: url} if self.typed else {self.url_field: url}
        return entry | ({self.headers_field: headers} if headers else {})


class _OpencodeFormat(HostFormat):
    def local_entry(self, arguments: list[str], env: dict[str, str]) -> JSON:
        usual = super().local_entry(arguments, {})
        return {"type": "local", "command": [usual["command"], *usual["args"]]} | ({"environment": env} if env else {})

    def remote_entry(self, url: str, headers: dict[str, str]) -> JSON:
        return {"type": "remote"} | super().remote_entry(url, headers)


def _in_project(name: str) -> Callable[[Path], Path]:
    return lambda folder: folder / name


BRIDGE_HEADERS = "BRISKMCP_BRIDGE_HEADERS"
HOSTS = {
    "claude-desktop": HostFormat("Claude Desktop", USER_FILES["claude-desktop"], None, url_field=None),
    "claude-code": HostFormat("Claude Code", USER_FILES["claude-code"], _in_project(".mcp.json"), typed=True),
    "cursor": HostFormat("Cursor", USER_FILES["cursor"], _in_project(".cursor/mcp.json")),
    "vscode": HostFormat("VS Code", USER_FILES["vscode"], _in_project(".vscode/mcp.json"), "servers", typed=True),
    "codex": HostFormat(
        "Codex", USER_FILES["codex"], _in_project(".codex/config.toml"), "mcp_servers", headers_field="http_headers"
    ),
    "gemini": HostFormat("Gemini CLI", USER_FILES["gemini"], _in_project(".gemini/settings.json"), url_field="httpUrl"),
    "opencode": _OpencodeFormat("opencode", USER_FILES["opencode"], opencode_file, "mcp"),
}


def with_server(text: str, path: Path, section: str, name: str, entry: JSON, *, replace: bool = False) -> str:
    """The text of the file at `path`, with the entry in it."""
    before = parse(text, path)
    sections = server_sections(before)
    if section not in before and (other := next((key for key in sections if key != "mcp" or sections[key]), None)):
        # A second section would hide the first, or be passed over.
        raise ConfigError(
            f"{path} has its servers at {other}, not {section}: check --to, or paste in what --print shows"
        )
    servers = before.get(section, {})
    if not isinstance(servers, dict):
        raise ConfigError(f"{path}: {section} must be an object that has each server under its name")
    if section == "mcp" and isinstance(nested := sections.get("mcp.servers"), dict) and name in (*nested, "servers"):
        raise ConfigError(f"{path} has {clip(name)} at mcp.servers: choose a --name, or paste in what --print shows")
    if servers.get(name) == entry:
        return text
    if name in servers and not replace:
        raise ConfigError(f"{path} has another server named {clip(name)}: choose a --name, or replace it with --force")
    try:
        edited = (edit_toml if is_toml(path) else edit_json)(text, section, name, entry)
        if parse(edited, path) == before | {section: servers | {name: entry}}:
            return edited
    except ValueError:
        pass
    raise ConfigError(f"{path} is laid out in a way that cannot be edited safely: paste in what --print shows")


def add_server(path: Path, section: str, name: str, entry: JSON, *, replace: bool = False) -> bool:
    """Returns whether the file changed. After a ConfigError it is as it was."""
    import filelock
    import platformdirs

    real = Path(os.path.realpath(path))  # a link into a repository of dotfiles stays a link

    def current() -> str:
        return read_text(real) if real.exists() else ""

    try:
        with filelock.FileLock(platformdirs.user_state_path("briskmcp", ensure_exists=True) / "install.lock", 30):
            text = current()
            edited = with_server(text, path, section, name, entry, replace=replace)
            if edited != text:
                _replace(real, edited, unchanged=lambda: current() == text)
            return edited != text
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror or error}") from None


def _replace(path: Path, text: str, unchanged: Callable[[], bool]) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError("it is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path, text.encode()) as draft:  # a new file is private to the user, since entries hold keys

        def swap() -> None:
            if not unchanged():
                raise ConfigError(f"{path} was saved by another program just now: try again")
            os.replace(draft, path)

        when_free(swap)
