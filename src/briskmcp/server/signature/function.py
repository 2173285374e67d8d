"""A user's function: what its signature says, and calling it so that nothing it does can hurt another call."""

import asyncio
import functools
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable
from typing import Any, TypeVar

import typing_extensions

from briskmcp.protocol.errors import RemoteError, TransportError
from briskmcp.server.base_context import BaseContext
from briskmcp.server.signature.annotations import layers_of, routine_of, typed_signature
from briskmcp.server.signature.markers import refuse_markers, resolver_in
from briskmcp.server.signature.resolve import Depends, Resolve
from briskmcp.server.signature.setting import CrashError, Setting
from briskmcp.server.signature.type_hints import meaning_of, parts_of

T = TypeVar("T")


class Need:
    """A parameter that a resolver or a dependency fills in.

    Attributes:
        kinds: The classes that its hint names.
        key: The same for all that have the same provider.
    """

    def __init__(self, marker: Resolve, hint: Any, setting: Setting) -> None:
        self.is_dependency = isinstance(marker, Depends)
        classes = (part for part in parts_of(hint) if isinstance(part, type))
        self.kinds = {kind for kind in classes if kind not in (Any, object) and not typing_extensions.is_protocol(kind)}
        self.key: Hashable = marker.fn if isinstance(marker.fn, Hashable) else id(marker.fn)
        self.declared = self._latest = Function(marker.fn, setting, is_dependency=self.is_dependency)

    @property
    def provider(self) -> "Function":
        """What was declared, or what overrides that now."""
        declared = self.declared
        if (override := declared.setting.override_of(declared.function)) is None:
            return declared
        if self._latest.function is not override:
            self._latest = Function(override, declared.setting, is_dependency=self.is_dependency)
        return self._latest


class Function:
    """`may_wait` says that after an UnresolvedError it will be read again, when more names are defined."""

    def __init__(
        self, function: Callable[..., Any], setting: Setting, may_wait: bool = False, *, is_dependency: bool = False
    ) -> None:
        if isinstance(function, classmethod):
            function = function.__func__  # which is refused with advice
        if not callable(function):
            raise TypeError(f"{function!r} is not a function")
        self.function = function
        self.setting = setting
        self.may_wait = may_wait
        self._is_dependency = is_dependency
        layers = layers_of(function)
        called = next(layer for layer in layers if not isinstance(layer, functools.partial))
        self.name: str = getattr(function, "__name__", None) or getattr(called, "__name__", type(called).__name__)
        self.doc = _docstring_of(layers)
        source = routine_of(called)
        self.is_class = inspect.isclass(called)
        self.is_generator = _is_generator(routine_of(layers[-1]) if is_dependency else source)
        if self.is_generator and not is_dependency:
            raise TypeError(f"{self.name} is a generator: return one result, and use ctx.report_progress on the way")
        self.is_async = inspect.iscoroutinefunction(source)
        signature = typed_signature(function, self.name)
        self.returns: Any = _awaited(signature.return_annotation)
        self.takes_extra = False
        self._context_names: list[str] = []
        self.resolved: dict[str, Need] = {}
        self.parameters: list[inspect.Parameter] = []
        bound = [name for layer in layers if isinstance(layer, functools.partial) for name in layer.keywords]
        for name, parameter in signature.parameters.items():
            self._add(parameter, is_bound=name in bound)
        self.reserved = [*bound, *self._context_names, *self.resolved]
        self.takes_context = bool(self._context_names or self.resolved)

    def _add(self, parameter: inspect.Parameter, is_bound: bool) -> None:
        name, hint, default = parameter.name, parameter.annotation, parameter.default
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            if self._is_dependency and (default is not parameter.empty or parameter.kind is parameter.VAR_POSITIONAL):
                return
            raise TypeError(f"{self.name} cannot take {name} by position only: MCP arguments have names")
        if parameter.kind is parameter.VAR_KEYWORD:
            refuse_markers(f"The parameter **{name} of {self.name}", hint, None)
            self.takes_extra = True
        elif _is_context(hint):
            self._context_names.append(name)
        elif is_bound:
            return
        elif (marker := resolver_in(hint, default)) is not None:
            self.resolved[name] = Need(marker, hint, self.setting)
        else:
            refuse_markers(f"The parameter {name} of {self.name}", hint, default)
            # A dependency's own setting must not become the caller's because a tool has an argument of that name.
            if not self._is_dependency or default is parameter.empty:
                self.parameters.append(parameter)

    def check_dependencies(self, given: Collection[str] | None = None) -> None:
        """Raise TypeError if one of them, at any depth, takes an argument that the call does not have."""
        if given is None and self.takes_extra:
            return
        given = [parameter.name for parameter in self.parameters] if given is None else given
        for need in self.resolved.values():
            provider = need.declared
            for parameter in provider.parameters if need.is_dependency else ():
                if parameter.name not in given:
                    raise TypeError(
                        f"The dependency {provider.name} takes {parameter.name}, and the call has no such argument. "
                        "Give it a default or a Depends, or annotate it with Context"
                    )
            provider.check_dependencies(given)

    def bound(self, arguments: dict[str, Any], context: "BaseContext | None") -> Callable[[], Any]:
        return functools.partial(self.function, **arguments, **dict.fromkeys(self._context_names, context))

    def start(self, arguments: dict[str, Any], context: "BaseContext | None") -> Awaitable[Any]:
        """With what is resolved among `arguments` already."""
        for name in self._context_names:
            arguments[name] = context
        return self.function(**arguments) if self.is_async else self._in_thread(arguments)

    async def _in_thread(self, arguments: dict[str, Any]) -> Any:
        value = await self.setting.threads.run(self.function, arguments)
        # A plain wrapper around an async function returns its coroutine.
        return await value if isinstance(value, types.CoroutineType) else value

    async def __call__(self, arguments: dict[str, Any], context: "BaseContext | None", finish: Callable[[Any], T]) -> T:
        """`finish` makes the result of what it returns."""
        # `**kwargs` and a hand-written schema let any name through. Not even a resolver may see these.
        for name in self.reserved:
            arguments.pop(name, None)
        try:
            if not self.resolved:
                return finish(await self.start(arguments, context))
            from briskmcp.server.signature.resolution import Resolution

            assert context is not None
            result: T = await Resolution(self, arguments, context).call(finish)
            return result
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


def _is_generator(routine: Any) -> bool:
    return inspect.isgeneratorfunction(routine) or inspect.isasyncgenfunction(routine)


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
