"""A user's function: what its signature says, and calling it so that nothing it does can hurt another call."""

import asyncio
import functools
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from briskmcp.protocol.errors import RemoteError, TransportError
from briskmcp.protocol.limits import DEFAULT_LIMITS, Limits
from briskmcp.runtime.threads import ThreadPool
from briskmcp.server.base_context import BaseContext
from briskmcp.server.signature.annotations import layers_of, routine_of, typed_signature
from briskmcp.server.signature.markers import refuse_markers, resolver_in
from briskmcp.server.signature.resolve import Resolution, wants_outcome
from briskmcp.server.signature.type_hints import meaning_of, parts_of


class CrashError(Exception):
    """Stands in for what must not leave a function as it is; `__cause__` holds that."""


class Function:
    """`may_wait` says that after an UnresolvedError it will be read again, when more names are defined."""

    def __init__(
        self, function: Callable[..., Any], threads: ThreadPool, limits: Limits = DEFAULT_LIMITS, may_wait: bool = False
    ) -> None:
        if isinstance(function, classmethod):
            function = function.__func__  # which is refused with advice
        if not callable(function):
            raise TypeError(f"{function!r} is not a function")
        self.function = function
        self.limits = limits
        self.may_wait = may_wait
        self._threads = threads
        layers = layers_of(function)
        called = next(layer for layer in layers if not isinstance(layer, functools.partial))
        self.name: str = getattr(function, "__name__", None) or getattr(called, "__name__", type(called).__name__)
        self.doc = _docstring_of(layers)
        source = routine_of(called)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError(f"{self.name} is a generator: return one result, and use ctx.report_progress on the way")
        self.is_async = inspect.iscoroutinefunction(source)
        signature = typed_signature(function, self.name)
        self.returns: Any = _awaited(signature.return_annotation)
        self.takes_extra = False
        self._context_names: list[str] = []
        # By parameter: its resolver, and whether it takes the whole outcome.
        self.resolved: dict[str, tuple[Function, bool]] = {}
        self.parameters: list[inspect.Parameter] = []
        bound = [name for layer in layers if isinstance(layer, functools.partial) for name in layer.keywords]
        for name, parameter in signature.parameters.items():
            self._add(parameter, is_bound=name in bound)
        self.reserved = [*bound, *self._context_names, *self.resolved]
        self.takes_context = bool(self._context_names or self.resolved)

    def _add(self, parameter: inspect.Parameter, is_bound: bool) -> None:
        name, hint, default = parameter.name, parameter.annotation, parameter.default
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"{self.name} cannot take {name} by position only: MCP arguments have names")
        if parameter.kind is parameter.VAR_KEYWORD:
            refuse_markers(f"The parameter **{name} of {self.name}", hint, None)
            self.takes_extra = True
        elif _is_context(hint):
            self._context_names.append(name)
        elif is_bound:
            return
        elif (marker := resolver_in(hint, default)) is not None:
            self.resolved[name] = Function(marker.fn, self._threads), wants_outcome(parts_of(hint))
        else:
            refuse_markers(f"The parameter {name} of {self.name}", hint, default)
            self.parameters.append(parameter)

    async def __call__(self, arguments: dict[str, Any], context: "BaseContext | None", resolve: bool = True) -> Any:
        if resolve:
            # `**kwargs` and a hand-written schema let any name through. Not even a resolver may see these.
            for name in self.reserved:
                arguments.pop(name, None)
            if self.resolved:
                assert context is not None
                arguments |= await Resolution(arguments, context).values_for(self)
        for name in self._context_names:
            arguments[name] = context
        try:
            if self.is_async:
                return await self.function(**arguments)
            value = await self._threads.run(self.function, arguments)
            # A plain wrapper around an async function returns its coroutine.
            return await value if isinstance(value, types.CoroutineType) else value
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            raise CrashError("it awaited something that was cancelled") from error
        except GeneratorExit:
            raise
        except BaseException as error:
            if not isinstance(_lone(error), Exception) or isinstance(_lone(error), RemoteError | TransportError):
                raise CrashError(f"it raised {type(error).__name__}") from error
            if _lone(error) is error:
                raise
            raise _lone(error) from None


def _docstring_of(layers: list[Any]) -> str:
    """The outermost one. That of the class `partial` is none of the author's, though `wraps` copies it."""
    texts = (inspect.getdoc(layer) for layer in layers)
    found = next((text for text in texts if text and text != inspect.getdoc(functools.partial)), None)
    is_object = routine_of(layers[-1]) is not layers[-1]
    return found or (inspect.cleandoc(routine_of(layers[-1]).__doc__ or "") if is_object else "")


def _awaited(hint: Any) -> Any:
    """What a plain wrapper around an async function gives in the end."""
    members = typing.get_args(hint)
    return members[-1] if members and typing.get_origin(hint) in (Awaitable, Coroutine) else hint


def _lone(error: BaseException) -> BaseException:
    """A task group wraps even a single exception, such as a ToolError."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return any(map(_is_context, typing.get_args(hint)))
    if (meaning := meaning_of(hint)) is not None:
        return _is_context(meaning)
    kind = origin or hint
    return isinstance(kind, type) and issubclass(kind, BaseContext)
