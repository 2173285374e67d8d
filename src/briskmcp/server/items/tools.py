"""A function as a tool."""

import asyncio
from typing import Any

from briskmcp.lazy import computed_once
from briskmcp.protocol.errors import MCPError, ResourceError, ToolError, conceal, invalid_params
from briskmcp.protocol.handler import JSON, Request, Result
from briskmcp.protocol.headers import HeaderParameter, header_parameters
from briskmcp.protocol.subschemas import properties_of
from briskmcp.runtime.json_schema import compile_schema
from briskmcp.server.base_context import BaseContext
from briskmcp.server.items.catalog import Item
from briskmcp.server.signature.arguments import Arguments
from briskmcp.server.signature.faults import InvalidArgumentsError, place_text
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.unmeant import is_blank, without_blanks, without_hosts_members
from briskmcp.server.values.errors import InvalidOutputError, invalid_result
from briskmcp.server.values.output import Output
from briskmcp.worker.registry import RegisteredTool, ToolOptions


class _SchemaArguments:
    """Arguments under a hand-written schema: checked against it, and passed on as they came."""

    def __init__(self, name: str, function: Function, schema: JSON) -> None:
        self.schema = schema
        # A decorator may take what the schema lists and the function does not.
        self._names = {parameter.name for parameter in function.parameters}.union(properties_of(schema))
        self._passed = None if function.takes_extra or function.resolved else self._names.union(function.reserved)
        try:
            if schema.get("type") != "object":
                raise ValueError('its root must have "type": "object"')
            self._check = compile_schema(schema)
            header_parameters(schema)
        except ValueError as error:
            raise ValueError(f"The input_schema of {name} cannot be used: {error}") from None

    def validate(self, arguments: JSON) -> dict[str, Any]:
        if self._check.fits(arguments) and (self._passed is None or self._passed.issuperset(arguments)):
            return dict(arguments)
        arguments = self._as_meant(arguments)
        if fault := self._check(arguments):
            raise InvalidArgumentsError(fault)
        if self._passed is not None and (unknown := arguments.keys() - self._passed):
            raise InvalidArgumentsError(f"{place_text([min(unknown)])}: Unknown field")
        return dict(arguments)

    def _as_meant(self, arguments: JSON) -> JSON:
        if (fewer := without_hosts_members(arguments, self._names)) is not None:
            arguments = fewer
        if self._check.fits(arguments):
            return arguments
        blanks = [name for name in properties_of(self.schema) if name in arguments and is_blank(arguments[name])]
        rest = without_blanks(arguments, [[name] for name in blanks], self.schema)
        if rest is None:
            return arguments
        # A null that the schema does allow is meant.
        allowed = [name for name in blanks if name not in rest and self._check.fits({**rest, name: arguments[name]})]
        return rest | {name: arguments[name] for name in allowed}


class Tool(Item, RegisteredTool):
    def __init__(self, function: Function, definition: JSON, options: ToolOptions) -> None:
        super().__init__(definition["name"], definition, options)
        timeout, replay, self.task = options.get("timeout"), options.get("replay"), options.get("task") or False
        if self.key == "<lambda>":
            raise ValueError("A lambda needs a name= to be a tool")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError(f"The timeout of {self.key} must be a number of seconds above 0, not {timeout!r}")
        if self.task not in (False, True, "required", "later"):
            raise ValueError(f'task= of {self.key} must be True, False, "required" or "later", not {self.task!r}')
        if self.task == "later" and not function.takes_context:
            raise ValueError(f'{self.key} has task="later", so it needs a Context to call ctx.become_task() on')
        self.function = function
        self.takes_context = function.takes_context
        self.replay = bool(self.definition.get("annotations", {}).get("readOnlyHint")) if replay is None else replay
        self.timeout = timeout
        written = self.definition.get("inputSchema")
        self._arguments = Arguments(function) if written is None else _SchemaArguments(self.key, function, written)
        if isinstance(self._arguments, Arguments) and self._arguments.has_headers:
            _ = self.header_parameters  # refuse an invalid one now: clients would drop the tool
        self._output = Output(function, options.get("structured_output"), self.definition.get("outputSchema"))

    def describe(self) -> JSON:
        output: JSON = {} if self._output.schema is None else {"outputSchema": self._output.schema}
        if isinstance(self._arguments, Arguments) and self.definition["description"] == self.function.doc:
            output["description"] = self._arguments.docstring.rest
        return {**self.definition, "inputSchema": self._arguments.schema, **output}

    @computed_once
    def header_parameters(self) -> tuple[HeaderParameter, ...]:
        try:
            return header_parameters(self._arguments.schema)
        except Exception as error:
            raise TypeError(f"The input schema of tool {self.key} cannot be used: {error}") from error

    def accepts(self, arguments: Any) -> bool:
        try:
            self._arguments.validate({} if arguments is None else {**arguments})
        except Exception:  # run() says why not
            return False
        return True

    async def run(self, request: Request, context: BaseContext | None) -> Result:
        arguments = request.params.get("arguments")
        if type(arguments) is not dict and arguments is not None:
            raise invalid_params("`arguments` must be an object")
        try:
            values = self._arguments.validate(arguments or {})
            if self.timeout is None:
                return self._output.result(await self.function(values, context))
            return self._output.result(await self._call_in_time(values, context, self.timeout))
        except MCPError:
            raise
        except InvalidArgumentsError as error:
            text = f"Invalid arguments for tool {self.key}: {error}"
        except (ToolError, ResourceError) as error:
            text = str(error)
        except InvalidOutputError as error:
            text = invalid_result(f"Tool {self.key}", error).message
        except Exception as error:
            text = conceal(error, f"Tool {self.key}")
        return {"content": [{"type": "text", "text": text}], "isError": True}

    async def _call_in_time(self, values: dict[str, Any], context: BaseContext | None, seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds) as deadline:
                if context is not None:
                    context._deadline = deadline
                return await self.function(values, context)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(f"Tool {self.key} did not finish within its timeout of {seconds} s") from None
