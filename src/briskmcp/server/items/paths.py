"""Keeping values from a URI inside the folder that they are meant for."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from briskmcp.protocol.errors import ResourceNotFoundError, clip

_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:(?:[/\\]|\Z)")
_PARENT = re.compile(r"(?:\A|[/\\])(?:[A-Za-z]:)?\.\. *(?:[/\\]|\Z)")


class PathEscapeError(ResourceNotFoundError, ValueError):
    """A path would leave its base folder."""


@dataclass(frozen=True)
class ResourceSecurity:
    """Which template values never reach a resource function. `exempt_params` names those that are no paths."""

    reject_path_traversal: bool = True
    reject_absolute_paths: bool = True
    reject_null_bytes: bool = True
    exempt_params: Set[str] = frozenset()

    def validate(self, params: Mapping[str, str | list[str]]) -> str | None:
        """The name of the first parameter that is refused."""
        for name, value in params.items():
            items = [value] if isinstance(value, str) else [*value, "/".join(value)]
            if name not in self.exempt_params and any(map(self._refuses, items)):
                return name
        return None

    def _refuses(self, text: str) -> bool:
        return bool(
            (self.reject_null_bytes and "\0" in text)
            or (self.reject_path_traversal and _PARENT.search(text))
            or (self.reject_absolute_paths and _ABSOLUTE.match(text))
        )


def safe_join(base: str | Path, *parts: str) -> Path:
    """`base` joined with `parts`, links resolved. Raises PathEscapeError unless the result lies inside `base`."""
    root = Path(base).resolve()
    if not any("\0" in part or _ABSOLUTE.match(part) for part in parts):
        target = root.joinpath(*parts).resolve()
        if target.is_relative_to(root):
            return target
    raise PathEscapeError(f"The path {clip('/'.join(parts))} is outside the folder that is served")
