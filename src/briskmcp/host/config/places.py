"""Where each host keeps its files, and so whose file a path is."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from briskmcp.host.config.syntax import member_at
from briskmcp.protocol.handler import JSON

# The hosts whose files mean something that the same text does not mean elsewhere.
Dialect = Literal["claude-code", "cline", "gemini", "opencode"] | None

_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".opencode", ".roo")
_PERSONAL_FILES = (".claude.json", "claude_desktop_config.json", "cline_mcp_settings.json")
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")


def _folder(variable: str, *in_home: str) -> Path:
    return Path(os.path.abspath(os.environ.get(variable) or os.path.join(os.path.expanduser("~"), *in_home)))


def _application_data() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("APPDATA", "AppData/Roaming") if sys.platform == "win32" else _folder("XDG_CONFIG_HOME", ".config")


def _claude_desktop() -> Path:
    # Installed as a Windows package, it reads a private copy of the usual folder.
    packaged = _folder("LOCALAPPDATA", "AppData/Local").glob("Packages/Claude_*/LocalCache/Roaming/Claude")
    return next(packaged, _application_data() / "Claude") / "claude_desktop_config.json"


def claude_folder() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", ".claude")


def opencode_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config") / "opencode"  # on macOS and Windows too


def opencode_files(folder: Path) -> list[Path]:
    """opencode reads both, and the later one wins."""
    return [folder / name for name in _OPENCODE_FILES]


def opencode_file(folder: Path) -> Path:
    """The one to write to."""
    plain, commented = opencode_files(folder)
    return commented if commented.exists() else plain


USER_FILES: dict[str, Callable[[], Path]] = {
    "claude-desktop": _claude_desktop,
    "claude-code": lambda: _folder("CLAUDE_CONFIG_DIR") / ".claude.json",
    "cursor": lambda: Path.home() / ".cursor/mcp.json",
    "vscode": lambda: _application_data() / "Code/User/mcp.json",
    "codex": lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
    "gemini": lambda: _folder("GEMINI_CLI_HOME") / ".gemini/settings.json",
    "opencode": lambda: opencode_file(opencode_folder()),
}


def is_plugin_manifest(path: Path) -> bool:
    return path.parent.name == ".claude-plugin"


def plugin_root(path: Path) -> Path:
    return path.parent.parent if is_plugin_manifest(path) else path.parent


def _is_opencodes(path: Path, document: JSON) -> bool:
    if path.name in _OPENCODE_FILES or "opencode.ai" in str(document.get("$schema")):
        return True
    sections = [
        section for section in (document.get("mcp"), member_at(document, "mcp", "servers")) if isinstance(section, dict)
    ]
    return any(member_at(entry, "type") in ("local", "remote") for section in sections for entry in section.values())


def dialect_of(path: Path, document: JSON) -> Dialect:
    if _is_opencodes(path, document):
        return "opencode"
    if path.parent.name == ".gemini" or path.name == "gemini-extension.json":
        return "gemini"
    if path.name in (".mcp.json", ".claude.json") or is_plugin_manifest(path):
        return "claude-code"
    if path.name in ("cline_mcp_settings.json", "mcp_settings.json") or path.parent.name == ".roo":  # or Roo Code's
        return "cline"
    return None


def workspace_of(path: Path) -> Path:
    """The project that a config file belongs to. A user's own file serves every project, so that is the current one."""
    folder = path.parent
    if path.name in _PERSONAL_FILES or folder.name == "User" or is_plugin_manifest(path):
        return Path.cwd()
    if folder in (opencode_folder(), USER_FILES["codex"]().parent, USER_FILES["gemini"]().parent):
        return Path.cwd()
    if folder.name in _PROJECT_FOLDERS:
        return Path.cwd() if folder.parent == Path(os.path.expanduser("~")) else folder.parent
    return folder
