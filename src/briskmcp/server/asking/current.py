"""The Context of the call that is running, for code that was not handed it."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, NoReturn

from briskmcp.protocol.handler import JSON, Exchange, Request, current_caller
from briskmcp.server.asking.replay import Run
from briskmcp.server.base_context import BaseContext
from briskmcp.worker.worker import Worker

_Noted = tuple[Exchange | None, Callable[[], BaseContext | None]] | None
current_context: ContextVar[_Noted] = ContextVar("briskmcp.context", default=None)


def note_context(context: BaseContext) -> Token[_Noted]:
    # A run holds its task, and so this note: held strongly, it would make a cycle that keeps the call's arguments.
    find = (lambda: context) if isinstance(context._run, PassingRun) else weakref.ref(context)
    return current_context.set((current_caller.get(), find))


def noted_context(worker: Worker) -> BaseContext | None:
    """A call in process, or to a mounted server, begins with the outer call's note, which is not about it."""
    caller, find = current_context.get() or (None, lambda: None)
    context = find()
    return context if context is not None and context._worker is worker and caller is current_caller.get() else None


class PassingRun(Run):
    """Of a function that takes no Context. It runs in its transport's task, so it cannot outlive a round."""

    def __init__(self, request: Request, exchange: Exchange) -> None:
        super().__init__(request, exchange, {}, replay=False, is_task_tool=False)
        self.handover = None

    @property
    def is_over(self) -> bool:
        return self.exchange.request is None

    @property
    def is_given_up(self) -> bool:
        return self.is_over

    async def ask(self, method: str, params: JSON, parse: Callable[[JSON], Any] = dict) -> NoReturn:
        raise RuntimeError("To ask, the tool, prompt or resource itself needs a parameter: add `ctx: Context` to it")
