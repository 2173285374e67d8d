"""A function as a prompt."""

from typing import Any

from briskmcp import types
from briskmcp.protocol.errors import ResourceError, ToolError, invalid_params
from briskmcp.protocol.handler import JSON, Request, Result
from briskmcp.server.base_context import BaseContext
from briskmcp.server.items.catalog import Item
from briskmcp.server.items.messages import Message
from briskmcp.server.signature.arguments import Arguments
from briskmcp.server.signature.faults import InvalidArgumentsError
from briskmcp.server.signature.function import Function
from briskmcp.server.values.content import block_of, wire_form
from briskmcp.server.values.errors import InvalidOutputError, invalid_result, raise_if_exposed
from briskmcp.worker.registry import ItemOptions


class Prompt(Item):
    def __init__(self, function: Function, definition: JSON, options: ItemOptions) -> None:
        super().__init__(definition["name"], definition, options)
        self.function = function
        self.takes_context = function.takes_context
        self._arguments = Arguments(function)

    def describe(self) -> JSON:
        schema = self._arguments.schema
        arguments = [
            {"name": name, "required": name in schema.get("required", ())}
            | {member: field[member] for member in ("title", "description") if member in field}
            for name, field in schema["properties"].items()
        ]
        return {**self.definition, "description": self._description(), "arguments": arguments}

    def _description(self) -> str:
        given: str = self.definition["description"]
        return self._arguments.docstring.rest if given == self.function.doc else given

    async def run(self, request: Request, context: BaseContext | None) -> Result:
        arguments = request.params.get("arguments") or {}
        if type(arguments) is not dict:
            raise invalid_params("`arguments` must be an object")
        try:
            return await self.function(self._arguments.validate(arguments), context, self._result)
        except InvalidArgumentsError as error:
            raise invalid_params(f"Invalid arguments for prompt {self.key}: {error}") from None
        except (ToolError, ResourceError) as error:
            raise invalid_params(str(error)) from None
        except InvalidOutputError as error:
            raise invalid_result(f"Prompt {self.key}", error) from None
        except Exception as error:
            raise_if_exposed(error, f"Prompt {self.key}", self.function.setting)
            raise

    def _result(self, value: Any) -> Result:
        if isinstance(value, types.GetPromptResult | types.InputRequiredResult):
            return wire_form(value)
        messages = [_message(item) for item in (value if isinstance(value, list | tuple) else [value])]
        description = self._description()
        return {"description": description, "messages": messages} if description else {"messages": messages}


def _message(value: Any) -> JSON:
    if isinstance(value, dict) and "role" in value and "content" in value:
        is_block = isinstance(value["content"], dict)
        value = types.PromptMessage.model_validate(value) if is_block else Message(**value)
    if isinstance(value, Message | types.PromptMessage):
        return {"role": value.role, "content": block_of(value.content)}
    return {"role": "user", "content": block_of(value)}
