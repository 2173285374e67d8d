"""A request's row in the timeline, and what its reply says of how it went."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from briskmcp.protocol import methods
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON

_MAX_CAUSE = 4000


@dataclass(eq=False)
class Row:
    number: int
    method: str = ""
    task_id: str = ""  # of the task that it asks about
    outcome: str = ""
    reply: bytes = b""
    faults: list[str] = field(default_factory=list)

    def result_as_sent(self) -> str | None:
        """The JSON of its result, or of the result of its task, before the client read and mended it."""
        # The decoder refuses half a surrogate pair, so it looks for the result in a copy that has none.
        masked = self.reply.replace(rb"\ud", rb"\u0").replace(rb"\uD", rb"\u0")
        try:
            result = msgspec.json.decode(masked, type=_Holder).result
            if self.method == methods.TASK:
                result = msgspec.json.decode(result, type=_Holder).result
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        start = masked.index(bytes(result))
        return self.reply[start : start + len(result)].decode(errors="replace")


class _Holder(msgspec.Struct):
    result: msgspec.Raw


@dataclass
class Latest:
    row: Row | None = None


_watching: ContextVar[tuple[Latest, ...]] = ContextVar("watching", default=())


@contextmanager
def latest_request() -> Iterator[Latest]:
    """Gets the row of each request that is sent from inside it, whose id only the transport knows."""
    latest = Latest()
    token = _watching.set((*_watching.get(), latest))
    try:
        yield latest
    finally:
        _watching.reset(token)


def sent_last() -> Row | None:
    """The row of the request that the running task is busy with."""
    return next((latest.row for latest in reversed(_watching.get())), None)


def note_sent(row: Row) -> None:
    for latest in _watching.get():
        latest.row = row


class Outcome(NamedTuple):
    label: str
    cause: str | None = None  # of a failure


def outcome_of(reply: JSON, method: str) -> Outcome:
    result = reply.get("result")
    if reply.get("error") or not isinstance(result, dict):
        return Outcome("error", _words_of(reply.get("error") or "The result is not an object"))
    if method == methods.TASK or result.get("resultType") == "task":
        if result.get("status") == "failed":
            return Outcome("task failed", _words_of(result.get("error") or result.get("statusMessage")))
        if isinstance(result.get("result"), dict):
            return outcome_of(result, methods.TOOL)
    if result.get("isError"):
        blocks = result["content"] if isinstance(result.get("content"), list) else []
        texts = [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
        return Outcome("tool error", _words_of("\n".join(texts)))
    kind = result.get("resultType")
    return Outcome(kind if kind in ("input_required", "task") else "ok")


def _words_of(error: object) -> str:
    words = error.get("message", error) if isinstance(error, dict) else error
    text = words if isinstance(words, str) else encode(words).decode()
    return text[:_MAX_CAUSE] if words else "The server gave no reason"
