"""The questions and tasks that a server has begun, and may yet be asked about."""

import time

from briskmcp.extensions.tasks.names import FINAL
from briskmcp.protocol.handler import Request, Result
from briskmcp.protocol.limits import DEFAULT_LIMITS
from briskmcp.protocol.methods import TASK, facts_of
from briskmcp.runtime.rounds import INPUT_REQUIRED, digest, first_round, is_retry

_MAX_HANDLES = 10_000
_TASK_SECONDS = 3600


class OpenHandles:
    def __init__(self) -> None:
        self.expiries: dict[int, float] = {}  # by hash, since a server chooses how long a handle is

    @property
    def any_open(self) -> bool:
        return max(self.expiries.values(), default=0) > time.monotonic()

    def holds(self, request: Request) -> bool:
        return _asked_about(request) in self.expiries

    def track(self, request: Request, result: Result) -> None:
        is_about_task = facts_of(request.method).kind == TASK
        has_ended = not is_about_task or str(result.get("status")) in FINAL
        if has_ended and (handle := _asked_about(request)) is not None:
            self.expiries.pop(handle, None)
        if result.get("resultType") == INPUT_REQUIRED:
            self._add(_question_handle(request, result.get("requestState")), DEFAULT_LIMITS.input_timeout)
        elif result.get("resultType") == "task" and type(task_id := result.get("taskId")) is str:
            self._add(hash(task_id), _TASK_SECONDS)

    def _add(self, handle: int, seconds: float) -> None:
        self.expiries[handle] = time.monotonic() + seconds
        if len(self.expiries) > _MAX_HANDLES:
            del self.expiries[next(iter(self.expiries))]


def _question_handle(request: Request, state: object) -> int:
    """A question that came with no state is known by the call that it belongs to."""
    return hash(state if type(state) is str else digest([request.method, first_round(request.params)]))


def _asked_about(request: Request) -> int | None:
    """None for a request that begins something new."""
    if facts_of(request.method).kind == TASK:
        return hash(str(request.params.get("taskId")))
    return _question_handle(request, request.params.get("requestState")) if is_retry(request.params) else None
