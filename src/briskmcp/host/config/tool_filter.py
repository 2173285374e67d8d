"""A config entry's lists of tools to offer and to hide."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from briskmcp.protocol.errors import clip, invalid_params
from briskmcp.protocol.handler import Exchange, Handler, Request, Result


def plain_name(name: str) -> str:
    """A server's or a tool's name as Claude Code and opencode show it to a model, and match it to rules."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


@dataclass(frozen=True)
class ToolRules:
    """Patterns with `*` and `?` for `prefix` and a tool's name, and whether each allows it. The last match wins."""

    prefix: str
    rules: tuple[tuple[str, bool], ...]

    def allows(self, name: str) -> bool:
        full = self.prefix + plain_name(name)
        matches = (allowed for pattern, allowed in self.rules[::-1] if fnmatchcase(full, pattern.replace("[", "[[]")))
        return next(matches, True)


@dataclass(frozen=True)
class ToolFilter:
    """Client middleware: a hidden tool is neither listed nor called. `included` is None for all."""

    included: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()
    rules: tuple[ToolRules, ...] = ()

    def allows(self, name: object) -> bool:
        if not isinstance(name, str) or name in self.excluded:
            return False
        return (self.included is None or name in self.included) and all(rules.allows(name) for rules in self.rules)

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        if request.method == "tools/call" and not self.allows(name := request.params.get("name")):
            raise invalid_params(f"The config file does not allow the tool {clip(name)}")
        result = await call_next(request, exchange)
        if request.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
            return result
        return {**result, "tools": [tool for tool in tools if isinstance(tool, dict) and self.allows(tool.get("name"))]}
