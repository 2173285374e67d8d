"""Argument completion."""

import inspect
from collections.abc import Callable
from typing import Any

from briskmcp import types
from briskmcp.protocol.errors import invalid_params
from briskmcp.protocol.handler import Request, Result
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.setting import Setting
from briskmcp.server.values.errors import InvalidOutputError, invalid_result

_MAX_VALUES = 100


def read_params(request: Request) -> types.CompleteRequestParams:
    try:
        return types.CompleteRequestParams.model_validate(request.params)
    except ValueError as error:
        raise invalid_params(f"Invalid completion request: {error}") from None


def _completion(value: Any) -> types.Completion:
    return value if isinstance(value, types.Completion) else types.Completion(values=_texts(value))


def _texts(values: Any) -> list[str]:
    if values is None:
        return []
    return [values] if isinstance(values, str) else [v if type(v) is str else _text(v) for v in values]


def _text(value: Any) -> str:
    from briskmcp.server.values.json_data import own_text, to_data

    data = own_text(value) or to_data(value, "a value")
    if isinstance(data, dict | list):
        raise InvalidOutputError(f"a value is a {type(value).__name__}: return strings")
    return str(data)


class Completer:
    def __init__(self, function: Callable[..., Any], setting: Setting) -> None:
        try:
            inspect.signature(function).bind(None, None, None)
        except TypeError:
            raise TypeError("A completion function takes (ref, argument, context)") from None

        async def call_async(given: tuple[Any, ...]) -> Any:
            return await function(*given)

        def call_plain(given: tuple[Any, ...]) -> Any:
            return function(*given)

        self._function = Function(call_async if inspect.iscoroutinefunction(function) else call_plain, setting)

    async def complete(self, params: types.CompleteRequestParams) -> Result:
        try:
            found = await self._function({"given": (params.ref, params.argument, params.context)}, None, _completion)
        except InvalidOutputError as error:
            raise invalid_result("The completion function", error) from None
        completion = found.to_json()
        if len(found.values) > _MAX_VALUES:
            completion = {
                "total": len(found.values),
                **completion,
                "values": found.values[:_MAX_VALUES],
                "hasMore": True,
            }
        return {"completion": completion}
