"""The user's callbacks: what they let the client declare, and how a server's questions and notices reach them."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from briskmcp import types
from briskmcp.extensions.base_client import ProgressCallback
from briskmcp.protocol import methods
from briskmcp.protocol.errors import InvalidResultError, MCPError, clip
from briskmcp.protocol.handler import JSON
from briskmcp.runtime.rounds import lacking

logger = logging.getLogger("briskmcp.client")


class ClientRequestContext(NamedTuple):
    """Where a question comes from: the first argument of its callback.

    Attributes:
        server: The name that a Host or `Client(name=...)` gave the server, or else its own. Show it to the user.
        request_id: The question's key, which is unique within its call.
        meta: The question's `_meta`.
    """

    server: str
    request_id: str
    meta: JSON | None = None


class Notification(NamedTuple):
    """A server's notification as it came: for `message_handler`, and from `listen` where no event class fits.

    Attributes:
        method: Such as `notifications/progress`.
        params: Plain JSON.
    """

    method: str
    params: JSON


# Each may be plain or async, and a question's may return ErrorData to fail the call.
# An elicitation's params are Any, so that a callback for one mode can name that mode's class.
ElicitationCallback = Callable[[ClientRequestContext, Any], object]
SamplingCallback = Callable[[ClientRequestContext, types.CreateMessageRequestParams], object]
RootsCallback = Callable[[ClientRequestContext], object]
LoggingCallback = Callable[[types.LoggingMessageNotificationParams], object]
MessageHandler = Callable[[Notification], object]


async def invoke(callback: Callable[..., Any], *args: Any) -> Any:
    """Callbacks may be plain or async."""
    value = callback(*args)
    return await value if inspect.isawaitable(value) else value


class _Prepared(NamedTuple):
    callback: Callable[..., object]
    arguments: list[types.Model]  # after the context
    returns: type[types.Model]


@dataclass(kw_only=True)
class Callbacks:
    elicitation: ElicitationCallback | None = None
    elicitation_capabilities: types.ElicitationCapability | None = None
    sampling: SamplingCallback | None = None
    sampling_capabilities: types.SamplingCapability | None = None
    roots: RootsCallback | None = None
    logging: LoggingCallback | None = None
    messages: MessageHandler | None = None

    def capabilities(self) -> JSON:
        declared: JSON = {}
        if self.elicitation is not None:
            declared["elicitation"] = (
                self.elicitation_capabilities or types.ElicitationCapability(form={}, url={})
            ).to_json()
        if self.sampling is not None:
            declared["sampling"] = (self.sampling_capabilities or types.SamplingCapability()).to_json()
        if self.roots is not None:
            declared["roots"] = {}
        return declared

    async def answer(self, server: str, questions: JSON) -> JSON:
        """One at a time, since a person is often the one who answers."""
        return {key: await self._answer(server, key, question) for key, question in questions.items()}

    async def _answer(self, server: str, key: str, question: JSON) -> JSON:
        method, params = question["method"], question.get("params") or {}
        callback, arguments, kind = self._prepare(method, params)
        answer = await invoke(callback, ClientRequestContext(server, key, params.get("_meta")), *arguments)
        if isinstance(answer, types.ErrorData):
            raise MCPError(answer.code, answer.message, answer.data)
        if not isinstance(answer, kind):
            raise TypeError(f"The callback for {method} must return a {kind.__name__}, not {type(answer).__name__}")
        data = answer.to_json()
        if data.get("action") == "accept" and "requestedSchema" in params:
            data["content"] = {**_defaults(params["requestedSchema"]), **data.get("content", {})}
        return data

    def _prepare(self, method: str, params: JSON) -> _Prepared:
        try:
            if lacking(self.capabilities(), method, params) is None:
                if method == methods.ELICIT and self.elicitation is not None:
                    is_url = params.get("mode") == "url"
                    shape = types.ElicitRequestURLParams if is_url else types.ElicitRequestFormParams
                    return _Prepared(self.elicitation, [shape.model_validate(params)], types.ElicitResult)
                if method == methods.SAMPLE and self.sampling is not None:
                    sampling = types.CreateMessageRequestParams.model_validate(params)
                    return _Prepared(self.sampling, [sampling], types.CreateMessageResult)
                if method == methods.LIST_ROOTS and self.roots is not None:
                    return _Prepared(self.roots, [], types.ListRootsResult)
        except (ValueError, TypeError) as error:
            raise InvalidResultError(f"the server's {method} request is malformed: {clip(str(error))}") from None
        raise InvalidResultError(f"the server asks for {clip(method)}, which this client has no callback for")

    async def notice(self, method: str, params: JSON, progress: ProgressCallback | None = None) -> None:
        """A callback that only watches must not end the call that it watches, so its faults are logged."""
        try:
            if method == methods.PROGRESS and progress is not None:
                update = _Progress.model_validate(params)
                await invoke(progress, update.progress, update.total, update.message)
            elif method == methods.LOG_MESSAGE and self.logging is not None:
                await invoke(self.logging, types.LoggingMessageNotificationParams.model_validate(params))
            if self.messages is not None:
                await invoke(self.messages, Notification(method, params))
        except Exception:
            logger.exception("Handling the notification %s failed", clip(method))


class _Progress(types.Model, kw_only=True):
    progress: float
    total: float | None = None
    message: str | None = None


def _defaults(schema: JSON) -> JSON:
    fields = schema.get("properties")
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {name: f["default"] for name, f in pairs if isinstance(f, dict) and f.get("default") is not None}
