"""The text of a config file: JSON with comments and trailing commas, JSON5 or TOML."""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

MAX_FILE_SIZE = 64 * 1024 * 1024
# Each pattern also takes an unfinished string or comment whole, so that no text is scanned twice.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])", re.DOTALL)
_HINTS_BY_TEXT = {
    "\0": "it holds NUL bytes, as UTF-16 does: save it as UTF-8",
    r"\A\s*```": "remove the ``` lines that were copied with it",
    "[\xa0\u200b]": "it holds no-break or zero-width spaces, as text from a web page does: type plain ones",
    r"\r(?!\n)": "its lines end in CR alone: save it with LF or CRLF",
}
_HINTS = {
    "Invalid \\": "write each backslash of a path twice, or use /",
    "Unescaped '\\'": "write each backslash of a path twice, or use /",
    "Invalid hex value": "write each backslash of a path twice, or use /",
    "Extra data": "the file holds one {...} object, with every server inside it",
    "Expecting property name": 'names go in straight double quotes (")',
    "Expecting value": 'text goes in straight double quotes ("), and true and false in lower case',
}


class ConfigError(ValueError):
    """A config file, or a value in it, cannot be used."""


def read_text(path: Path) -> str:
    """The file as it is, with its byte order mark and line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise ConfigError(f"{path} is larger than {MAX_FILE_SIZE} bytes")
        return data.decode()
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[1]) if found[1] else found[0], text)


def without_comments(text: str) -> str:
    """Spaces take the place of comments and the byte order mark, so every position stays the same."""
    return _blank(_COMMENT, re.sub(r"\A\ufeff", " ", text))


def plain_json(text: str) -> str:
    """As `without_comments`, and without trailing commas too."""
    return _blank(_TRAILING_COMMA, without_comments(text))


def is_note(key: str) -> bool:
    """JSON has no comments, so people write "//" or "_comment", and put a member out of use as "_args"."""
    return key.startswith(("/", "_"))


def fold(key: str) -> str:
    """The same for `disabledTools`, `disabled_tools` and `Disabled-Tools`."""
    return key if is_note(key) else re.sub(r"[-_\s]", "", key).lower()


def member_at(value: Any, *keys: str) -> Any:
    """What stands under these keys, however they are spelt, or None."""
    for key in keys:
        members = value.items() if isinstance(value, dict) else ()
        value = next((member for name, member in members if fold(name) == fold(key)), None)
    return value


def _unambiguous(pairs: Iterable[tuple[str, Any]]) -> JSON:
    members: JSON = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value and not is_note(key):
            raise ValueError(f"{clip(key)} stands twice in one object, with different values; keep one, or merge them")
    return members


def parse(text: str, path: Path) -> JSON:
    try:
        if is_toml(path):
            return tomllib.loads(text.removeprefix("\ufeff"))
        if path.suffix.lower() == ".json5":
            import json5

            document = json5.loads(text, object_pairs_hook=_unambiguous)
        else:
            plain = plain_json(text)
            document = json.loads(plain, object_pairs_hook=_unambiguous) if plain.strip() else {}
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    except ValueError as error:
        hints = [hint for pattern, hint in _HINTS_BY_TEXT.items() if re.search(pattern, text)]
        hints += [hint for start, hint in _HINTS.items() if str(error).startswith(start)]
        raise ConfigError("; ".join([f"{path} does not parse: {error}", *hints[:1]])) from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold one object, such as {{"mcpServers": {{...}}}}')
    return document
