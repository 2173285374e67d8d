"""Parameters that the server fills in, perhaps by asking, before a function runs: `Annotated[T, Resolve(resolver)]`."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from briskmcp import types
from briskmcp.protocol.errors import ToolError
from briskmcp.server.base_context import BaseContext, SamplingOptions

if TYPE_CHECKING:
    from briskmcp.server.signature.function import Function

T = TypeVar("T")


class Resolve:
    """Has `fn` fill in a parameter: `who: Annotated[str, Resolve(fn)]`, or `who: str = Resolve(fn)`.

    A resolver takes the function's arguments by name, a `Context`, and resolved parameters of its own.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn


class Elicit(Generic[T]):
    """What a resolver returns to have the user asked. It takes what `Context.elicit` takes."""

    def __init__(self, message: str, schema: type[T]) -> None:
        self.message = message
        self.schema = schema


class Sample:
    """What a resolver returns to have the client's model asked. It takes what `Context.sample` takes."""

    def __init__(
        self, messages: Sequence[types.SamplingMessage], *, max_tokens: int = 1024, **options: Unpack[SamplingOptions]
    ) -> None:
        self.messages = messages
        self.max_tokens = max_tokens
        self.options = options


class ListRoots:
    """What a resolver returns to get the client's roots."""


def wants_outcome(hint_parts: Iterable[Any]) -> bool:
    """Whether a parameter takes the answer with its action, rather than only accepted data."""
    from briskmcp.server.asking.elicitation import AcceptedElicitation, CancelledElicitation, DeclinedElicitation

    outcomes = (AcceptedElicitation, DeclinedElicitation, CancelledElicitation)
    return any(part is outcome for part in hint_parts for outcome in outcomes)


class Resolution:
    """The resolvers of one call. Each runs once, and independent ones ask in the same round."""

    def __init__(self, arguments: dict[str, Any], context: "BaseContext") -> None:
        self._arguments = dict(arguments)
        self._context = context
        self._running: dict[Any, asyncio.Task[Any]] = {}

    async def values_for(self, function: "Function") -> dict[str, Any]:
        try:
            return await self._values(function)
        finally:
            for task in self._running.values():
                task.cancel()

    async def _values(self, function: "Function") -> dict[str, Any]:
        for resolver, _ in function.resolved.values():
            if resolver.function not in self._running:
                self._running[resolver.function] = asyncio.create_task(self._outcome(resolver))
        outcomes = await asyncio.gather(*(self._running[found.function] for found, _ in function.resolved.values()))
        values = {}
        for (name, (_, whole)), outcome in zip(function.resolved.items(), outcomes, strict=True):
            if not whole and outcome.action != "accept":
                raise ToolError(f"The call needs {name}, and the user chose to {outcome.action}")
            values[name] = outcome if whole else outcome.data
        return values

    async def _outcome(self, resolver: "Function") -> Any:
        from briskmcp.server.asking.elicitation import AcceptedElicitation

        given = {p.name: self._arguments[p.name] for p in resolver.parameters if p.name in self._arguments}
        value = await resolver({**given, **await self._values(resolver)}, self._context, resolve=False)
        if isinstance(value, Elicit):
            return await self._context.elicit(value.message, value.schema)
        if isinstance(value, Sample):
            value = await self._context.sample(value.messages, max_tokens=value.max_tokens, **value.options)
        elif isinstance(value, ListRoots):
            value = await self._context.list_roots()
        return AcceptedElicitation(value)
