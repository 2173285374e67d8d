"""One call of a function that has resolvers or dependencies: filling them in, and tearing them down.

Dependencies come first, one by one in the call's own task, so that they can set ContextVars and hold cancel scopes.
Resolvers then run side by side, so that they ask in the same round.
"""

import asyncio
import contextvars
import inspect
import io
from collections.abc import Callable, Hashable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from functools import partial
from typing import IO, TYPE_CHECKING, Any, BinaryIO, TextIO

from briskmcp.protocol.errors import ToolError
from briskmcp.runtime.call_thread import CallThread
from briskmcp.runtime.teardown import tearing_down
from briskmcp.server.asking.elicitation import AcceptedElicitation, CancelledElicitation, DeclinedElicitation
from briskmcp.server.base_context import BaseContext
from briskmcp.server.signature.resolve import Elicit, ListRoots, Sample

if TYPE_CHECKING:
    from briskmcp.server.signature.function import Function, Need

_OUTCOMES = (AcceptedElicitation, DeclinedElicitation, CancelledElicitation)
_UNSET = object()


class Resolution:
    """Each provider runs once, however many need it."""

    def __init__(self, function: "Function", arguments: dict[str, Any], context: BaseContext) -> None:
        self._function = function
        self._arguments = arguments
        self._context = context
        self._pool = function.setting.threads
        self._thread = CallThread(self._pool, keeps=not function.is_async)
        self._exits = AsyncExitStack()
        self._entered: dict[Hashable, Any] = {}
        self._resolving: dict[Hashable, asyncio.Task[Any]] = {}

    async def call(self, finish: Callable[[Any], Any]) -> Any:
        """The result is made before the teardown: it may need a session, and a bad one must not be committed."""
        task, open_calls = asyncio.current_task(), self._function.setting.open_calls
        assert task is not None
        open_calls[self] = task
        try:
            with ExitStack() as ending:
                async with self._exits:
                    try:
                        values = await self._values(self._function)
                        return finish(await self._run(self._function, self._arguments | values))
                    finally:
                        ending.enter_context(tearing_down(task))
                        await self._end_resolvers()
        finally:
            open_calls.pop(self, None)
            self._thread.close()

    async def _end_resolvers(self) -> None:
        """One that still runs may be using a dependency."""
        if (running := [task for task in self._resolving.values() if task.cancel()]) and self._entered:
            await asyncio.wait(running)

    async def _run(self, function: "Function", arguments: dict[str, Any]) -> Any:
        if not self._entered and function is self._function:
            return await function.start(arguments, self._context)
        if function.is_async or function.is_generator:
            with self._lending_the_thread(function.takes_context):
                value = function.bound(arguments, self._context)()
                return await value if function.is_async else value
        return await _settled(
            await self._in_thread(contextvars.copy_context(), function.bound(arguments, self._context))
        )

    async def _in_thread(self, variables: contextvars.Context, work: Callable[[], Any]) -> Any:
        """What `work` sets in ContextVars holds for the rest of the call."""
        value = await self._thread.run(partial(variables.run, work))
        for variable, its_value in variables.items():
            if variable.get(_UNSET) is not its_value:
                variable.set(its_value)
        return value

    def _lending_the_thread(self, may_ask: bool) -> AbstractContextManager[None]:
        return (
            self._pool.spare(self._context._run.exchange.account) if may_ask and self._thread.is_kept else nullcontext()
        )

    async def _values(self, function: "Function") -> dict[str, Any]:
        await self._enter_all_below(function)
        resolvers = [need for need in function.resolved.values() if not need.is_dependency]
        for need in resolvers:
            if need.key not in self._resolving:
                self._resolving[need.key] = asyncio.create_task(self._resolve(need))
        with self._lending_the_thread(bool(resolvers)):
            await asyncio.gather(*(self._resolving[need.key] for need in resolvers))
        values = {}
        for name, need in function.resolved.items():
            outcome = self._entered[need.key] if need.is_dependency else self._resolving[need.key].result()
            if any(kind in need.kinds for kind in _OUTCOMES):
                values[name] = outcome
            elif outcome.action == "accept":
                values[name] = outcome.data
            else:
                raise ToolError(f"The call needs {name}, and the user chose to {outcome.action}")
        return values

    async def _enter_all_below(self, function: "Function") -> None:
        for need in function.resolved.values():
            if not need.is_dependency:
                await self._enter_all_below(need.provider)
            elif need.key not in self._entered:
                self._entered[need.key] = await self._outcome(await self._enter(need))

    async def _arguments_of(self, provider: "Function") -> dict[str, Any]:
        # Under a hand-written schema, the arguments come without the function's defaults.
        required = {p.name for p in provider.parameters if p.default is p.empty}
        given = {
            p.name: p.default for p in self._function.parameters if p.name in required and p.default is not p.empty
        }
        given |= {p.name: self._arguments[p.name] for p in provider.parameters if p.name in self._arguments}
        return given | await self._values(provider)

    async def _resolve(self, need: "Need") -> Any:
        provider = need.provider
        arguments = await self._arguments_of(provider)
        if provider.is_async or not (provider.resolved and self._entered):
            return await self._outcome(await provider.start(arguments, self._context))
        # What a dependency gave it may work in only that one's thread, and must stay open until it has returned.
        thread = self._thread if self._thread.is_kept else CallThread(self._pool, keeps=False)
        return await self._outcome(await _settled(await thread.run(provider.bound(arguments, self._context))))

    async def _outcome(self, value: Any) -> Any:
        if isinstance(value, Elicit):
            return await self._context.elicit(value.message, value.schema)
        if isinstance(value, Sample):
            value = await self._context.sample(value.messages, max_tokens=value.max_tokens, **value.options)
        elif isinstance(value, ListRoots):
            value = await self._context.list_roots()
        return AcceptedElicitation(value)

    async def _enter(self, need: "Need") -> Any:
        provider = need.provider
        made = await self._run(provider, await self._arguments_of(provider))
        if provider.is_generator and inspect.isasyncgen(made):
            return await self._enter_async(asynccontextmanager(lambda: made)())
        if provider.is_generator and inspect.isgenerator(made):
            return await self._enter_plain(contextmanager(lambda: made)())
        if not isinstance(made, AbstractAsyncContextManager | AbstractContextManager) or not _is_for_entering(
            made, need
        ):
            return made
        return await (
            self._enter_async(made) if isinstance(made, AbstractAsyncContextManager) else self._enter_plain(made)
        )

    # Neither of these lets a context manager swallow the call's exception, since there would be no result.

    async def _enter_async(self, manager: AbstractAsyncContextManager[Any]) -> Any:
        async def leave(*exception: Any) -> None:
            await manager.__aexit__(*exception)

        value = await manager.__aenter__()
        self._exits.push_async_exit(leave)
        return value

    async def _enter_plain(self, manager: AbstractContextManager[Any]) -> Any:
        variables = contextvars.copy_context()

        async def leave(*exception: Any) -> None:
            await self._thread.run(partial(variables.run, manager.__exit__, *exception), is_clean_up=True)

        def enter() -> Any:
            value = manager.__enter__()
            self._exits.push_async_exit(leave)  # from here, since the call may be cancelled meanwhile
            return value

        return await self._in_thread(variables, enter)


async def _settled(value: Any) -> Any:
    """A plain wrapper around an async function returns its coroutine."""
    return await value if inspect.iscoroutine(value) else value


def _is_for_entering(manager: object, need: "Need") -> bool:
    """A pool or a client is a context manager too. Where the parameter asks for that very object, it may be shared."""
    provider = need.provider
    if provider.is_generator or provider.is_class or type(manager).__module__ == "contextlib":
        return True
    if any(kind.__module__ == "unittest.mock" for kind in type(manager).__mro__):  # it stands in for any type
        return False
    kinds = (*type(manager).__mro__, *((IO, TextIO, BinaryIO, io.IOBase) if isinstance(manager, io.IOBase) else ()))
    return bool(need.kinds) and need.kinds.isdisjoint(kinds)
