"""What is stored of a task: its state, which every poll reads, and the call that another worker would need."""

from datetime import UTC, datetime

import msgspec

from briskmcp.extensions.tasks.names import PROGRESS
from briskmcp.protocol.handler import JSON, AccessToken, Request

# The keys of a task's notes.
CALL, STEP, ANSWER = "call", "step:", "answer:"

_SHORTEST_POLL_SECONDS = 0.025


class StoredCall(msgspec.Struct):
    """It holds no token and no header's value: a task is kept for a long time, and any header may be a secret."""

    request: Request
    principal: AccessToken | None
    over_http: bool
    replay: bool
    held: bool  # the function began before the task did, and waits in some worker's memory
    address: str = ""  # of an anonymous caller, whom limits know by nothing else
    route: str = ""


class _Outline(msgspec.Struct, omit_defaults=True):
    """The part of a state that is always small."""

    owner: str
    tool: str
    ttl: float
    created: float
    updated: float
    status: str = "working"
    message: str | None = None
    progress: JSON | None = None


class State(_Outline):
    """Its times, and every `now`, are by the store's clock."""

    questions: JSON | None = None
    result: JSON | None = None
    error: JSON | None = None

    def time_left(self, now: float) -> float:
        return self.created + self.ttl - now

    def become(self, now: float, status: str, message: str | None = None, questions: JSON | None = None) -> None:
        self.status, self.message, self.questions, self.updated = status, message, questions, max(now, self.updated)

    def to_json(self, task_id: str, poll_interval: float, now: float) -> JSON:
        """A young task asks to be polled sooner, so that a quick one is not waited for."""
        interval = min(max((now - self.created) / 4, _SHORTEST_POLL_SECONDS), poll_interval)
        task: JSON = {
            "taskId": task_id,
            "status": self.status,
            "createdAt": _timestamp(self.created),
            "lastUpdatedAt": _timestamp(self.updated),
            "ttlMs": int(self.ttl * 1000),
            "pollIntervalMs": max(1, int(interval * 1000)),
        }
        if self.message is not None:
            task["statusMessage"] = self.message
        if self.message is not None or self.progress is not None:
            task["_meta"] = {PROGRESS: self.progress or {}}
        if self.questions:
            task["inputRequests"] = self.questions
        if self.result is not None:
            task["result"] = self.result
        if self.error is not None:
            task["error"] = self.error
        return task


read_state = msgspec.json.Decoder(State).decode
read_call = msgspec.json.Decoder(StoredCall).decode


def read_outline(data: bytes) -> State:
    """Its questions, result and error are skipped, and take no memory."""
    return State(*msgspec.structs.astuple(msgspec.json.decode(data, type=_Outline)))


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
