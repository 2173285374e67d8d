"""The request states and task ids that a server has handed out, and may yet be asked about."""

import time

from briskmcp.protocol.handler import JSON, Request, Result
from briskmcp.protocol.limits import DEFAULT_LIMITS

_MAX_HANDLES = 10_000
# By a result's type: the member that holds its handle, and how many seconds that is waited for.
_GIVEN = {"input_required": ("requestState", DEFAULT_LIMITS.input_timeout), "task": ("taskId", 3600)}


class OpenHandles:
    def __init__(self) -> None:
        self.expiries: dict[int, float] = {}  # by hash, since a server chooses how long a handle is

    @property
    def any_open(self) -> bool:
        return max(self.expiries.values(), default=0) > time.monotonic()

    def holds(self, request: Request) -> bool:
        return _asked_about(request) in self.expiries

    def track(self, request: Request, result: Result) -> None:
        if "requestState" in request.params or result.get("status") in ("completed", "failed", "cancelled"):
            self.expiries.pop(_asked_about(request), None)
        member, seconds = _GIVEN.get(str(result.get("resultType")), ("", 0))
        if seconds and (handle := _text(result, member)):
            self.expiries[hash(handle)] = time.monotonic() + seconds
            if len(self.expiries) > _MAX_HANDLES:
                del self.expiries[next(iter(self.expiries))]


def _asked_about(request: Request) -> int:
    return hash(_text(request.params, "taskId" if request.method.startswith("tasks/") else "requestState"))


def _text(holder: JSON, member: str) -> str:
    return value if type(value := holder.get(member)) is str else ""
