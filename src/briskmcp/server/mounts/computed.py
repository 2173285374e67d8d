"""Tools that a function lists for each request, and another one runs."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from briskmcp import types
from briskmcp.protocol import meta
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError, ToolError, clip, invalid_params
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.headers import header_parameters
from briskmcp.server.asking.questions import Questions
from briskmcp.server.base_context import BaseContext
from briskmcp.server.items.catalog import Item
from briskmcp.server.items.options import ComputedOptions
from briskmcp.server.items.tools import SchemaArguments, Tool
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.setting import Setting
from briskmcp.server.values.errors import raise_if_exposed
from briskmcp.worker.registry import ToolOptions

logger = logging.getLogger("briskmcp.server")

_KEPT_TOOLS = 256
_KEPT_VERDICTS = 65_536


class _Listing(Item):
    """The list function, which gets its Context and dependencies as any other does."""

    def __init__(self, function: Function) -> None:
        super().__init__(function.name, {}, {"replay": False})
        if required := [parameter.name for parameter in function.parameters if parameter.default is parameter.empty]:
            raise TypeError(f"{function.name} lists tools, so it cannot take {required[0]}: only a Context and Depends")
        function.check_dependencies(())
        self._function = function
        self.takes_context = function.takes_context

    async def run(self, request: Request, context: BaseContext | None) -> Result:
        try:
            return await self._function({}, context, self._result)
        except ToolError as error:
            raise MCPError(INTERNAL_ERROR, str(error)) from None
        except Exception as error:
            raise_if_exposed(error, f"The list function {self.key}", self._function.setting)
            raise

    def _result(self, value: Any) -> Result:
        tools = value.tools if isinstance(value, types.ListToolsResult) else value
        if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
            raise TypeError(f"{self.key} must return a list of tools, not a {type(tools).__name__}")
        return {"tools": list(tools)}


class _NameAndArguments(SchemaArguments):
    def __init__(self, name: str, function: Function, schema: JSON) -> None:
        super().__init__(name, None, schema)
        self._name = name
        self._parameters = [parameter.name for parameter in function.parameters[:2]]

    def validate(self, arguments: JSON) -> dict[str, Any]:
        return dict(zip(self._parameters, (self._name, super().validate(arguments)), strict=True))


class _ComputedTool(Tool):
    def _read_arguments(self, written: JSON | None) -> SchemaArguments:
        return _NameAndArguments(self.key, self.function, written or {})


class ComputedTools:
    """A Handler of `tools/list` and `tools/call`. Each call lists first, so what is not listed cannot be called."""

    def __init__(
        self,
        list_tools: Callable[..., Any],
        call_tool: Callable[..., Any],
        options: ComputedOptions,
        setting: Setting,
        questions: Questions,
    ) -> None:
        self._listing = _Listing(Function(list_tools, setting))
        self._call = call = Function(call_tool, setting)
        if len(call.parameters) < 2 or any(parameter.default is parameter.empty for parameter in call.parameters[2:]):
            raise TypeError(f"{call.name} must take a tool's name and its arguments, and perhaps a Context and Depends")
        call.check_dependencies([parameter.name for parameter in call.parameters[:2]])
        self.name = self._listing.key
        self._options = ToolOptions(
            replay=options.get("replay"), timeout=options.get("timeout"), structured_output=False
        )
        self._questions = questions
        self._sound: set[int] = set()  # hashes of definitions, since checking one compiles its schemas
        self._tool = lru_cache(_KEPT_TOOLS)(self._read_tool)
        self._tool(encode({"name": call.name.strip("<>"), "inputSchema": {"type": "object"}}))  # checks the options

    def _read_tool(self, definition: bytes) -> Tool:
        return _ComputedTool(self._call, {"description": "", **decode(definition)}, self._options)

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        given = await self._listed(request, exchange)
        if request.method == "tools/list":
            return {"tools": [decode(data) for data in map(self._encoded, given) if data]}
        name = request.params.get("name")
        named = (
            tool
            for tool in given
            if (tool.get("name") if isinstance(tool, dict) else getattr(tool, "name", None)) == name
        )
        if (definition := next(filter(None, map(self._encoded, named)), None)) is None:
            raise invalid_params(f"Unknown tool: {clip(name)}")
        del given, named  # the call may take long
        return await self._questions.serve(self._tool(definition), request, exchange)

    async def _listed(self, request: Request, exchange: Exchange) -> Any:
        # It declares no capability, so a list function that asks fails instead of waiting for ever.
        listing = Request("tools/list", {}, {**request.meta, meta.CLIENT_CAPABILITIES: {}}, request.id)
        try:
            async with asyncio.timeout(seconds := self._options["timeout"]) as deadline:
                return (await self._questions.serve(self._listing, listing, exchange))["tools"]
        except TimeoutError:
            if not deadline.expired():
                raise
            raise MCPError(INTERNAL_ERROR, f"{self.name} did not list its tools within {seconds} s") from None

    def _encoded(self, tool: Any) -> bytes | None:
        """None for one that a client would refuse, and the whole list with it, or that could not be called."""
        try:
            data = encode(tool.to_json() if isinstance(tool, types.Tool) else tool)
            if hash(data) in self._sound:
                return data
            schema = types.Tool.model_validate_json(data).input_schema
            if schema.get("type") != "object":
                raise ValueError('the root of its inputSchema must have "type": "object"')
            if b"x-mcp-header" in data and header_parameters(schema):
                raise ValueError("x-mcp-header needs a tool that is known before the request: use add_tool")
            self._read_tool(data)
        except (ValueError, TypeError) as error:
            logger.error("%s gave a tool that is left out, %s: %s", self.name, clip(tool), error)
            return None
        if len(self._sound) >= _KEPT_VERDICTS:
            self._sound.clear()
        self._sound.add(hash(data))
        return data
