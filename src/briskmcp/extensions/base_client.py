"""What an extension may ask of the client that it is attached to. `Client` inherits it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypedDict, TypeVar, Unpack

import msgspec

from briskmcp import types
from briskmcp.extensions.base import Extension
from briskmcp.protocol.errors import InvalidResultError, clip
from briskmcp.protocol.handler import JSON, CacheMode, Result

R = TypeVar("R", bound=types.Model)

# Plain or async: `(progress, total, message)`.
ProgressCallback = Callable[[float, float | None, str | None], object]


class RequestOptions(TypedDict, total=False):
    """The keywords of `Client.request` that the typed methods pass on to it."""

    meta: JSON | None
    progress_callback: ProgressCallback | None
    read_timeout_seconds: float | None
    cache_mode: CacheMode


class BaseClient(ABC):
    """`Client` documents the abstract methods.

    Attributes:
        address: What messages call the server: its URL without secrets, its command or its name.
        total_timeout_seconds: The longest that one round of a call, or following a task, may take.
    """

    address: str
    total_timeout_seconds: float | None

    @property
    @abstractmethod
    def server_capabilities(self) -> types.ServerCapabilities: ...

    @abstractmethod
    async def request(
        self,
        method: str,
        params: JSON | None = None,
        *,
        meta: JSON | None = None,
        progress_callback: ProgressCallback | None = None,
        read_timeout_seconds: float | None = None,
        cache_mode: CacheMode = "use",
        bypass: Extension | None = None,
    ) -> Result: ...

    @abstractmethod
    async def read_resource(self, uri: str, **options: Unpack[RequestOptions]) -> types.ReadResourceResult: ...

    @abstractmethod
    async def list_resources(self) -> types.ListResourcesResult: ...

    @abstractmethod
    def answer(self, questions: JSON) -> Awaitable[JSON]: ...

    def typed(self, result: object, kind: type[R]) -> R:
        """Read plain JSON from the server, such as a result of `request`, as one of `briskmcp.types` or your own.

        Raises:
            InvalidResultError: It does not fit `kind`.
        """
        try:
            return msgspec.convert(result, kind)
        except msgspec.ValidationError as error:
            raise InvalidResultError(f"not a valid {kind.__name__}: {clip(str(error))}", address=self.address) from None


def require_complete(result: Result, address: str) -> None:
    """For a result that every extension has seen, so that none of them knows its type."""
    if result.get("resultType", "complete") != "complete":
        raise InvalidResultError(f"unknown resultType {clip(result['resultType'])}", address=address)
