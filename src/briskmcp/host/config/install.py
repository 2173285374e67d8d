"""Where each host keeps its servers, how it spells an entry, and adding one safely."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from briskmcp.host.config.install_edit import edit_json, edit_toml
from briskmcp.host.config.load import server_sections
from briskmcp.host.config.syntax import ConfigError, is_toml, parse, read_text
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON


def _folder(variable: str, *in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home().joinpath(*in_home))


def _application_data() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("APPDATA", "AppData/Roaming") if sys.platform == "win32" else _folder("XDG_CONFIG_HOME", ".config")


def _claude_desktop() -> Path:
    # Installed as a Windows package, it reads a private copy of the usual folder.
    packaged = _folder("LOCALAPPDATA", "AppData/Local").glob("Packages/Claude_*/LocalCache/Roaming/Claude")
    return next(packaged, _application_data() / "Claude") / "claude_desktop_config.json"


@dataclass(frozen=True)
class HostFormat:
    title: str
    user_file: Callable[[], Path]
    project_file: str | None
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


BRIDGE_HEADERS = "BRISKMCP_BRIDGE_HEADERS"
HOSTS = {
    "claude-desktop": HostFormat("Claude Desktop", _claude_desktop, None, url_field=None),
    "claude-code": HostFormat(
        "Claude Code", lambda: _folder("CLAUDE_CONFIG_DIR") / ".claude.json", ".mcp.json", typed=True
    ),
    "cursor": HostFormat("Cursor", lambda: Path.home() / ".cursor/mcp.json", ".cursor/mcp.json"),
    "vscode": HostFormat(
        "VS Code", lambda: _application_data() / "Code/User/mcp.json", ".vscode/mcp.json", "servers", typed=True
    ),
    "codex": HostFormat(
        "Codex",
        lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
        ".codex/config.toml",
        "mcp_servers",
        headers_field="http_headers",
    ),
    "gemini": HostFormat(
        "Gemini CLI", lambda: Path.home() / ".gemini/settings.json", ".gemini/settings.json", url_field="httpUrl"
    ),
}


def with_server(text: str, path: Path, section: str, name: str, entry: JSON, *, replace: bool = False) -> str:
    """The text of the file at `path`, with the entry in it."""
    before = parse(text, path)
    if section not in before and (other := next(iter(server_sections(before)), None)):
        # A second section would hide the first, or be passed over.
        raise ConfigError(
            f"{path} has its servers at {other}, not {section}: check --to, or paste in what --print shows"
        )
    servers = before.get(section, {})
    if not isinstance(servers, dict):
        raise ConfigError(f"{path}: {section} must be an object that has each server under its name")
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
    # A new file is private to the user, since entries hold keys.
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            if sys.platform != "win32":
                with suppress(PermissionError):  # under sudo, the host must still be able to read and save its file
                    os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, temporary)
        if not unchanged():
            raise ConfigError(f"{path} was saved by another program just now: try again")
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
