"""The fields of one server's entry by their type, however they are spelt, with their variables filled in."""

import difflib
import json
import os
import re
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from briskmcp.host.config.syntax import ConfigError, fold, is_note
from briskmcp.host.config.variables import Variables
from briskmcp.protocol.errors import clip


class EntryFields:
    """Each method raises a ConfigError that names the field, and never shows a value that may be secret."""

    def __init__(self, raw: Any, variables: Variables) -> None:
        if not isinstance(raw, dict):
            raise ConfigError("the entry must be an object with a command or a url")
        self.variables = variables
        self.warnings: list[str] = []
        self._raw = {key: value for key, value in raw.items() if not is_note(key)}
        self._keys = {fold(key): key for key, value in raw.items() if value is not None}

    @property
    def keys(self) -> list[str]:
        """Those that have a value, as they are written."""
        return [key for key in self._keys.values() if not is_note(key)]

    @property
    def login_field(self) -> str:
        return "auth" if isinstance(self.get("auth"), dict) and self.get("oauth") is None else "oauth"

    def check_spelling(self, fields: Iterable[str]) -> None:
        """A misspelt "disabled" or "excludeTools" must not pass for another host's field."""
        known = {fold(field): field for field in fields}
        for key in self._raw:
            if self._keys.get(fold(key), key) != key:
                raise ConfigError(f"{key}: it is also given as {self._keys[fold(key)]}; keep one")
            if fold(key) not in known and (near := difflib.get_close_matches(fold(key), known, 1, 0.85)):
                raise ConfigError(f"{clip(key)} is not a field: did you mean {known[near[0]]}?")

    def get(self, field: str) -> Any:
        return self._raw.get(self._keys.get(fold(field), ""))

    def fault(self, field: str, what: str) -> ConfigError:
        return ConfigError(f"{self._keys.get(fold(field), field)}: {what}")

    def as_text(self, field: str, value: Any, own: Container[str] = ()) -> str:
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        if not isinstance(value, str) or "\0" in value:
            raise self.fault(field, "it must be text, in quotes")
        try:
            return str(self.variables.expand(value, own))
        except ConfigError as error:
            raise self.fault(field, str(error)) from None

    def text(self, field: str) -> str:
        return "" if self.get(field) is None else self.as_text(field, self.get(field))

    def path(self, field: str) -> Path | None:
        return self.variables.workspace / os.path.expanduser(text) if (text := self.text(field)) else None

    def flag(self, field: str) -> bool | None:
        text = self.text(field).strip().lower()
        if text not in ("", "true", "false"):
            raise self.fault(field, "it must be true or false")
        return text == "true" if text else None

    def number(self, field: str) -> float:
        if not re.fullmatch(r"(\d{1,12}(\.\d+)?)?", text := self.text(field).strip()):
            raise self.fault(field, "it must be a number, with no unit")
        return float(text or 0)

    def items(self, field: str) -> list[Any]:
        if not isinstance(items := self.get(field), list | None):
            raise self.fault(field, 'it must be a list, such as ["a", "b"]')
        return items or []

    def tool_settings(self) -> dict[str, dict[str, Any]]:
        """To Codex, `tools` is no list but a table of settings for each tool."""
        each = self.get("tools")
        return each if isinstance(each, dict) and all(isinstance(tool, dict) for tool in each.values()) else {}

    def table(self, field: str) -> dict[str, str]:
        if not isinstance(table := self.get(field) or {}, dict):
            raise self.fault(field, 'it must be an object, such as {"NAME": "value"}')
        return {key: self.as_text(f"{field}.{key}", value) for key, value in table.items() if value is not None}
