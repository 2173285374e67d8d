"""The `${...}` references of every host's config files."""

import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

from briskmcp.host.config.syntax import ConfigError
from briskmcp.protocol.errors import clip

_REFERENCE = re.compile(
    r"""\$\{ (?: (?P<kind>input|command|config|workspaceFolder) : (?!-) (?P<id>[^{}]*)
               | (?:env:)? (?P<name>[A-Za-z_]\w*|/) (?: :- (?P<default>(?:\$\{[^{}]*\}|[^{}])*+) )? ) \}
      | \$ (?P<bare>[A-Za-z_]\w*)""",
    re.VERBOSE | re.ASCII,
)
_PROJECT_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex")


def workspace_of(path: Path) -> Path:
    """The project that a config file belongs to. A user's own file serves every project, so that is the current one."""
    if path.parent.name in _PROJECT_FOLDERS:
        project = path.parent.parent
        return Path.cwd() if project == Path(os.path.expanduser("~")) else project
    personal = path.name in (".claude.json", "claude_desktop_config.json") or path.parent.name == "User"
    return Path.cwd() if personal else path.parent


class Variables:
    def __init__(self, path: Path, inputs: Any) -> None:
        self.workspace = workspace_of(path)
        # Only Gemini CLI reads $NAME. Anywhere else it is part of a password or a shell script.
        self._reads_bare = path.parent.name == ".gemini"
        listed = inputs if isinstance(inputs, list) else []
        self._inputs = {str(item.get("id")): item.get("default") for item in listed if isinstance(item, dict)}
        self._predefined = {
            "userHome": os.path.expanduser("~"),
            "workspaceFolder": str(self.workspace),
            "workspaceRoot": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "CLAUDE_PROJECT_DIR": str(self.workspace),
            "CLAUDE_PLUGIN_ROOT": str(path.parent),
            "cwd": os.getcwd(),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand(self, value: Any, own: Container[str] = ()) -> Any:
        """Any JSON value with its references filled in. Unset names in `own` are left for the server to fill in."""
        if isinstance(value, str):
            return _REFERENCE.sub(lambda found: self._value_of(found, own), value)
        if isinstance(value, list):
            return [self.expand(item, own) for item in value]
        if isinstance(value, dict):
            return {key: self.expand(item, own) for key, item in value.items()}
        return value

    def _value_of(self, found: re.Match[str], own: Container[str]) -> str:
        if found["bare"]:
            return os.environ.get(found["bare"], found[0]) if self._reads_bare else found[0]
        if found["kind"] == "input":
            name = "BRISKMCP_INPUT_" + re.sub(r"\W", "_", found["id"]).upper()
            answer = os.environ.get(name, self._inputs.get(found["id"]))
            if not isinstance(answer, str):
                raise ConfigError(f"{clip(found[0])} is a value that VS Code asks for: set the variable {name} to it")
            return answer
        if found["kind"]:
            raise ConfigError(f"only the editor can fill in {clip(found[0])}: write the value, or ${{VARIABLE}}")
        name = found["name"]
        value = self._predefined.get(name, os.environ.get(name))
        if not value and found["default"] is not None:
            return str(self.expand(found["default"], own))
        if value is None and name not in own:
            raise ConfigError(f"the variable {name} is not set: set it, or write ${{{name}:-default}}")
        return found[0] if value is None else value
