"""What a function can know about its request, and do during it: telling, asking, steps and handles."""

import asyncio
import functools
import math
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack
from urllib.parse import urlsplit

from briskmcp import types
from briskmcp.protocol import meta, methods
from briskmcp.protocol.errors import invalid_params
from briskmcp.protocol.handler import JSON, AccessToken, Request
from briskmcp.runtime.rounds import answers_in, lacking
from briskmcp.server.any_thread import from_any_thread, waits_from_any_thread
from briskmcp.server.asking.replay import Run
from briskmcp.server.asking.step_order import Origin
from briskmcp.server.asking.steps import inside_step, run_step
from briskmcp.worker.worker import Worker

if TYPE_CHECKING:
    from pydantic import AnyUrl

    from briskmcp.server.asking.elicitation import ElicitationResult
    from briskmcp.server.handles import Handles

T = TypeVar("T")


class SamplingOptions(TypedDict, total=False):
    """The optional fields of `CreateMessageRequestParams`."""

    model_preferences: types.ModelPreferences | None
    system_prompt: str | None
    include_context: Literal["none", "thisServer", "allServers"] | None
    temperature: float | None
    stop_sequences: list[str] | None
    metadata: JSON | None
    tools: list[types.Tool] | None
    tool_choice: types.ToolChoice | None
    meta: JSON | None


def _number(value: float) -> float:
    """A Decimal, a Fraction or a NumPy scalar would not go on the wire as a number."""
    return value if type(value) is int else float(value)


def _check_tool_turns(messages: list[JSON]) -> None:
    uses: set[str] = set()
    for message in [*messages, {"role": "user", "content": []}]:
        blocks = message["content"] if isinstance(message["content"], list) else [message["content"]]
        results = [block["toolUseId"] for block in blocks if block["type"] == "tool_result"]
        if set(results) != uses or (results and (message["role"] != "user" or len(results) < len(blocks))):
            raise ValueError("A message with tool uses must be followed by a user message of their results alone")
        uses = {block["id"] for block in blocks if block["type"] == "tool_use"}


class BaseContext:
    """All of a `Context` that needs no `MCPServer`, so that the parts of a server need not import the whole."""

    def __init__(self, worker: Worker, run: Run, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._worker = worker
        self._run = run
        self._loop = loop or asyncio.get_running_loop()
        self._deadline: asyncio.Timeout | None = None
        self._time_left = 0.0
        self._questions_open = 0

    # The request

    @property
    def _request(self) -> Request:
        return self._run.request

    @property
    def request_id(self) -> str:
        """The JSON-RPC id of this round. The client chose it, so other callers' ids may be the same."""
        return str(self._request.id)

    @property
    def task_id(self) -> str | None:
        """The task that this call runs as, if any. It is the same on every run, so it can be an idempotency key."""
        journal = self._run.exchange.journal
        return None if journal is None else journal.task_id

    @property
    def headers(self) -> Mapping[str, str] | None:
        """The HTTP request's headers, in any letter case; None on other transports."""
        if self._run.exchange.headers is None:
            return None
        from starlette.datastructures import Headers

        return Headers(self._run.exchange.headers)

    @property
    def principal(self) -> AccessToken | None:
        """The verified caller; None on stdio, and where the server has no token verifier."""
        return self._run.exchange.principal

    @property
    def protocol_version(self) -> str | None:
        """The revision that the client speaks, which may be an older one."""
        return self._request.meta.get(meta.VERSION)

    @property
    def client_info(self) -> types.Implementation | None:
        """What the client says that it is, if it says so in a readable way. Nothing verifies it."""
        try:
            return types.Implementation.model_validate(self._request.meta.get(meta.CLIENT_INFO))
        except ValueError:
            return None

    @property
    def client_capabilities(self) -> types.ClientCapabilities:
        """What the client declares that it can do, in this request."""
        try:
            return types.ClientCapabilities.model_validate(self._request.capabilities)
        except ValueError as error:
            raise invalid_params(f"The client's capabilities are malformed: {error}") from None

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the result any more. A thread cannot be stopped from outside, so it should look."""
        return self._run.is_given_up or (self._deadline is not None and self._deadline.expired())

    # Telling the client

    async def _notify(self, method: str, params: JSON) -> None:
        if not self._run.is_over:
            await self._run.exchange.notify(method, params)

    @from_any_thread
    async def report_progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far the work is, if it asked for that. A value that has not grown is not sent."""
        token = self._request.meta.get(meta.PROGRESS_TOKEN)
        if token is not None and self._run.progress < progress < math.inf:
            self._run.progress = progress
            params = {"progressToken": token, "progress": _number(progress)}
            if total is not None and math.isfinite(total):
                params["total"] = _number(total)
            if message is not None:
                params["message"] = str(message)
            await self._notify(methods.PROGRESS, params)
        # A function that never waits for anything else can still be cancelled, and its progress leaves at once.
        await asyncio.sleep(0)

    @from_any_thread
    async def log(self, level: types.LoggingLevel, data: Any, *, logger_name: str | None = None) -> None:
        """Send the client a log message, if its request asked for this level or a lower one."""
        if level not in meta.LOG_LEVELS:
            raise ValueError(f"The log level must be one of {', '.join(meta.LOG_LEVELS)}, not {level!r}")
        wanted = self._request.meta.get(meta.LOG_LEVEL)
        if wanted is not None and meta.LOG_LEVELS.index(level) >= meta.LOG_LEVELS.index(wanted):
            from briskmcp.server.values.json_data import log_data

            params = {"level": level, "data": log_data(data)}
            await self._notify(methods.LOG_MESSAGE, {**params, "logger": logger_name} if logger_name else params)
            await asyncio.sleep(0)

    @from_any_thread
    async def debug(self, data: Any, *, logger_name: str | None = None) -> None:
        """Send the client a log message of the level "debug"."""
        await self.log("debug", data, logger_name=logger_name)

    @from_any_thread
    async def info(self, data: Any, *, logger_name: str | None = None) -> None:
        """Send the client a log message of the level "info"."""
        await self.log("info", data, logger_name=logger_name)

    @from_any_thread
    async def warning(self, data: Any, *, logger_name: str | None = None) -> None:
        """Send the client a log message of the level "warning"."""
        await self.log("warning", data, logger_name=logger_name)

    @from_any_thread
    async def error(self, data: Any, *, logger_name: str | None = None) -> None:
        """Send the client a log message of the level "error". The call goes on."""
        await self.log("error", data, logger_name=logger_name)

    async def _announce(self, method: str, uri: str | None = None) -> None:
        await self._worker.subscriptions.announce(method, uri, by=self._run)

    @from_any_thread
    async def notify_resource_updated(self, uri: "str | AnyUrl") -> None:
        """Tell the clients that subscribed to `uri`, on every replica, to read it again."""
        await self._announce(methods.RESOURCE_UPDATED, str(uri))

    @from_any_thread
    async def notify_tools_changed(self) -> None:
        """Tell listening clients on every replica to list the tools again."""
        await self._announce(methods.TOOLS_CHANGED)

    @from_any_thread
    async def notify_prompts_changed(self) -> None:
        """Tell listening clients on every replica to list the prompts again."""
        await self._announce(methods.PROMPTS_CHANGED)

    @from_any_thread
    async def notify_resources_changed(self) -> None:
        """Tell listening clients on every replica to list the resources again."""
        await self._announce(methods.RESOURCES_CHANGED)

    # Asking the client

    def can_elicit(self, mode: Literal["form", "url"] = "form") -> bool:
        """Whether the client can answer in this mode, "form" or "url". Asking one that cannot ends the call."""
        return lacking(self._request.capabilities, methods.ELICIT, {"mode": mode}) is None

    async def _ask(self, method: str, params: JSON, parse: Callable[[JSON], T]) -> T:
        with self._between_rounds():
            answer: T = await self._run.ask(method, params, parse)
            return answer

    @contextmanager
    def _between_rounds(self) -> Iterator[None]:
        if inside_step.get() is self._run:
            raise RuntimeError("A step cannot ask a question or become a task: do that before or after ctx.step(...)")
        if self._run.is_over:
            raise RuntimeError("This call has ended, so its Context can no longer ask")
        self._count_question(+1)
        try:
            yield
        finally:
            self._count_question(-1)

    def _count_question(self, change: int) -> None:
        # The time that a user takes to answer does not count against the tool's timeout.
        deadline, now = self._deadline, self._loop.time()
        self._questions_open += change
        if deadline is None or self.cancelled or self._run.is_over:
            return
        if (when := deadline.when()) is not None:
            self._time_left = when - now
        deadline.reschedule(None if self._questions_open else now + self._time_left)

    @waits_from_any_thread
    async def elicit(self, message: str, schema: type[T] | JSON) -> "ElicitationResult[T]":
        """Ask the user to fill in a form, and wait for the answer.

        Args:
            message: What the user is asked.
            schema: A flat model, dataclass or TypedDict, or a JSON Schema.

        Returns:
            The answer. Check that its `action` is "accept", and then read its `data`.
        """
        from briskmcp.server.asking.elicitation import form_for, read_answer

        form, read_content = form_for(schema)
        params = {"mode": "form", "message": message, "requestedSchema": form}
        return await self._ask(methods.ELICIT, params, lambda a: read_answer(a, read_content))

    @waits_from_any_thread
    async def elicit_url(self, message: str, url: str, elicitation_id: str | None = None) -> "ElicitationResult[None]":
        """Ask the user to open a page. Accepting means that they agreed to open it, not that they finished there."""
        from briskmcp.server.asking.elicitation import read_answer

        if not urlsplit(str(url)).scheme:
            raise ValueError("elicit_url needs a whole URL, such as https://example.com/connect")
        params = {"mode": "url", "message": message, "url": str(url)}
        return await self._ask(methods.ELICIT, params, lambda a: read_answer(a, lambda _: None))

    @waits_from_any_thread
    async def sample(
        self,
        messages: str | Sequence[types.SamplingMessage],
        *,
        max_tokens: int = 1024,
        **options: Unpack[SamplingOptions],
    ) -> types.CreateMessageResult:
        """Ask the client's model, and wait for its reply.

        Args:
            messages: One user's text, or a whole conversation.
            max_tokens: The longest reply that is wanted.
            **options: The other fields of `CreateMessageRequestParams`, such as `system_prompt` and `tools`.
        """
        if isinstance(messages, str):
            messages = [types.SamplingMessage(role="user", content=types.TextContent(text=messages))]
        params = types.CreateMessageRequestParams(messages=list(messages), max_tokens=max_tokens, **options).to_json()
        _check_tool_turns(params["messages"])
        return await self._ask(methods.SAMPLE, params, types.CreateMessageResult.model_validate)

    @waits_from_any_thread
    async def list_roots(self) -> types.ListRootsResult:
        """Ask the client which folders the user has opened for this server."""
        return await self._ask(methods.LIST_ROOTS, {}, types.ListRootsResult.model_validate)

    def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Call `function(*args, **kwargs)` unless an earlier run of this call has, and return its result.

        Under replay the result is kept as JSON of its return type. `name` and the arguments tell steps apart.
        """
        return self._step(name, functools.partial(function, *args, **kwargs), Origin.here())

    @waits_from_any_thread
    async def _step(self, name: str, work: functools.partial[Any], origin: Origin) -> Any:
        return await run_step(self._run, self._worker.threads, name, work, origin)

    @waits_from_any_thread
    async def become_task(self) -> None:
        """In a tool with `task="later"`: the rest runs as a task, if the client can follow one."""
        if not self._run.is_task_tool:
            raise RuntimeError('ctx.become_task() is for a tool with task="later"')
        if self._run.handover is not None:
            with self._between_rounds():
                await self._run.hand_over()

    @property
    def input_responses(self) -> dict[str, types.InputResponse] | None:
        """The answers to a hand-returned `InputRequiredResult`; None in the first round."""
        answers: dict[str, types.InputResponse] = {}
        for key, answer in answers_in(self._request).items():
            for kind in (types.ElicitResult, types.ListRootsResult, types.CreateMessageResult):
                try:
                    answers[key] = kind.model_validate(answer)
                    break
                except ValueError:
                    continue
        return answers or None

    @property
    def request_state(self) -> str | None:
        """The `request_state` of a hand-returned `InputRequiredResult`, unsealed and verified."""
        return self._run.own_state

    # State between calls

    def _handles(self) -> "Handles":
        from briskmcp.server.handles import Handles

        return Handles(self._worker.store, self._run.exchange)

    @from_any_thread
    async def create_handle(self, value: Any, *, ttl: float = 3600, prefix: str = "h") -> str:
        """Keep `value` for `ttl` seconds, for this caller on any replica. Returns its handle."""
        return await self._handles().create(value, ttl, prefix)

    @from_any_thread
    async def read_handle(self, handle: str, kind: type[T]) -> T:
        """The value behind a handle, as `kind`. Raises ToolError if it is unknown, expired or somebody else's."""
        value: T = await self._handles().read(handle, kind)
        return value

    @from_any_thread
    async def update_handle(
        self, handle: str, kind: type[T], change: Callable[[T], T | None], *, ttl: float | None = None
    ) -> T:
        """Change the value behind a handle atomically, and return the new one.

        `change` alters the value or returns a new one, and runs again if another call came first. With `ttl`, the
        handle lives that many seconds from now.
        """
        value: T = await self._handles().update(handle, kind, change, ttl)
        return value

    @from_any_thread
    async def expire_handle(self, handle: str) -> None:
        """Forget one of this caller's handles now. One that is unknown is no error."""
        await self._handles().expire(handle)
