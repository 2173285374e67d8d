"""The patterns of rules. What allows must fit every reading of a value, and what restricts needs only one."""

import fnmatch
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from briskmcp.protocol.codec import encode

_UNREADABLE = None


def compile_patterns(patterns: Sequence[str] | None, restricts: bool) -> re.Pattern[str] | None:
    if patterns is None:
        return None
    # Only * is special, since URIs hold ? and [.
    source = "|".join(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", p)) for p in patterns)
    # What restricts ignores letter case and the number of slashes after a scheme, as a server or an issuer may.
    return re.compile(re.sub("://+", ":/*", source), re.IGNORECASE) if restricts else re.compile(source)


def fits(pattern: re.Pattern[str] | None, *values: str | None) -> bool:
    return pattern is None or any(value is not None and pattern.match(value) for value in values)


class ByPath:
    """Patterns for members of an object. A path is a member's name, or names with dots between."""

    def __init__(self, patterns: Mapping[str, Sequence[str]], restricts: bool) -> None:
        self._patterns = {path: compile_patterns(given, restricts) for path, given in patterns.items()}
        self._restricts = restricts

    def fit_claims(self, claims: Any) -> bool:
        """One group of many is enough. An address that its issuer calls unverified is anybody's word."""
        if not self._restricts and claims.get("email_verified") in (False, "false"):
            claims = {**claims, "email": None}
        return all(fits(pattern, *_texts_at(claims, path, str)) for path, pattern in self._patterns.items())

    def fit_arguments(self, arguments: Any) -> bool:
        """A caller chose them, and a server may read a name in any case, or resolve a path, or decode a string."""
        return all(self._fits_argument(arguments, path, pattern) for path, pattern in self._patterns.items())

    def _fits_argument(self, arguments: Any, path: str, pattern: re.Pattern[str] | None) -> bool:
        readings = [reading for text in _texts_at(arguments, path, str.casefold) for reading in _readings(text)]
        if self._restricts:
            return _UNREADABLE in readings or fits(pattern, *readings)
        return _is_given(arguments, path.split(".")) and all(fits(pattern, reading) for reading in readings)


def _is_given(value: Any, steps: list[str]) -> bool:
    """What is left out, blank or null may stand for a default, which no pattern has seen."""
    if isinstance(value, list):
        return bool(value) and all(_is_given(item, steps) for item in value)
    return isinstance(value, dict) and _is_given(value.get(steps[0]), steps[1:]) if steps else value not in (None, "")


def _texts_at(value: Any, path: str | None, fold: Callable[[str], str]) -> Iterator[str | None]:
    """Each value there as text, through any lists. A name may hold dots itself, as a claim that is a URL does."""
    if isinstance(value, list):
        for item in value:
            yield from _texts_at(item, path, fold)
    elif path is None:
        if value is not None:
            yield value if isinstance(value, str) else _UNREADABLE if isinstance(value, dict) else _scalar(value)
    elif isinstance(value, dict):
        wanted = fold(path)
        for name, member in value.items():
            if fold(name) == wanted:
                yield from _texts_at(member, None, fold)
            elif wanted.startswith(fold(name) + "."):
                yield from _texts_at(member, wanted[len(fold(name)) + 1 :], fold)
    elif isinstance(value, str) and _holds_json(value):
        yield _UNREADABLE


def _holds_json(text: str) -> bool:
    """Servers take a list or an object that comes as a string."""
    try:
        return text.lstrip().startswith(("[", "{")) and isinstance(json.loads(text, strict=False), list | dict)
    except RecursionError:
        return True
    except ValueError:
        return False


def _scalar(value: Any) -> str:
    return encode(int(value) if isinstance(value, float) and value.is_integer() else value).decode()


def _readings(text: str | None) -> list[str | None]:
    if text is None or _holds_json(text):
        return [_UNREADABLE]
    decoded = unquote(text).replace("\\", "/").strip()
    has_steps = {".", ".."} & set(decoded.split("/")) or ("//" in decoded and "://" not in decoded)
    return [text, text.strip(), unquote(text), *([posixpath.normpath(re.sub("/+", "/", decoded))] if has_steps else [])]
