"""A config entry's lists of tools to offer and to hide."""

from dataclasses import dataclass

from briskmcp.protocol.errors import clip, invalid_params
from briskmcp.protocol.handler import Exchange, Handler, Request, Result


@dataclass(frozen=True)
class ToolFilter:
    """Client middleware: a hidden tool is neither listed nor called. `included` is None for all."""

    included: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()

    def allows(self, name: object) -> bool:
        return isinstance(name, str) and name not in self.excluded and (self.included is None or name in self.included)

    async def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        if request.method == "tools/call" and not self.allows(name := request.params.get("name")):
            raise invalid_params(f"The config file does not allow the tool {clip(name)}")
        result = await call_next(request, exchange)
        if request.method != "tools/list" or not isinstance(tools := result.get("tools"), list):
            return result
        return {**result, "tools": [tool for tool in tools if isinstance(tool, dict) and self.allows(tool.get("name"))]}
