"""The marks of parameters that the server fills in, perhaps by asking, before a function runs."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, Unpack

from briskmcp import types
from briskmcp.server.base_context import SamplingOptions

T = TypeVar("T")


class Resolve:
    """Has `fn` fill in a parameter: `who: Annotated[str, Resolve(fn)]`, or `who: str = Resolve(fn)`.

    A resolver takes the function's arguments by name, a `Context`, and resolved parameters of its own.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn


class Depends(Resolve):
    """Has `fn` provide a parameter for the length of the call: `db: Session = Depends(fn)`, or in `Annotated`.

    `fn` is plain or async, and returns the value, yields it, or gives a context manager for it. It runs once for each
    call. It may take a `Context`, dependencies of its own, and those arguments of the call for which it has no default.
    """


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
