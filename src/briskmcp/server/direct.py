"""A server as its own code uses it: past the layers, with the rights of the current caller."""

import asyncio
import copy
from collections.abc import Callable

from briskmcp.protocol import methods
from briskmcp.protocol.handler import JSON, Request, Result, for_current_caller
from briskmcp.protocol.meta import CLIENT_CAPABILITIES
from briskmcp.protocol.pages import all_pages
from briskmcp.runtime.rounds import INPUT_REQUIRED, run_rounds
from briskmcp.server.asking.current import PassingRun, current_context, note_context, noted_context
from briskmcp.server.asking.replay import Run
from briskmcp.server.base_context import BaseContext
from briskmcp.server.registry import Items


class DirectUse:
    def __init__(self, items: Items, context_for: Callable[[Run], BaseContext]) -> None:
        self._items = items
        self._worker = items.service.worker
        self._context_for = context_for

    async def listed(self, method: str) -> list[JSON]:
        member = methods.CATALOGUES[method].items
        whole = await all_pages(lambda params: self._alone(Request(method, params)), member)
        return copy.deepcopy(list(whole[member]))

    async def call(self, request: Request, context: BaseContext | None) -> Result:
        result = await (self._alone(request) if context is None else self._as_part_of(context._run, request))
        if result.get("resultType") == INPUT_REQUIRED:
            raise TypeError("A function that returns an InputRequiredResult can only be called by a client")
        return result

    async def _alone(self, request: Request) -> Result:
        """It declares no capability, so a function that asks fails instead of waiting for ever."""
        self._items.add_waiting()
        exchange = for_current_caller()
        exchange.request = request
        with self._worker.as_current():
            noted = note_context(noted_context(self._worker) or self._context_for(PassingRun(request, exchange)))
            try:
                await self._worker.catch_up()
                return await self._worker.handler(request, exchange)
            finally:
                current_context.reset(noted)
                exchange.request = None

    async def _as_part_of(self, run: Run, request: Request) -> Result:
        """It shares the rights, questions and progress of the outer call."""
        items, name = self._items, methods.name_of(request.method, request.params)
        if items.mounts is None or name is None or items.mounts.is_own(request.method, name):
            return await items.item_for(request, run.exchange).run(request, self._context_for(run))

        async def answer(questions: JSON) -> JSON:
            asked = (run.ask(question["method"], question.get("params") or {}) for question in questions.values())
            return dict(zip(questions, await asyncio.gather(*asked), strict=True))

        # With no extension declared, the result is no task.
        capabilities = {name: value for name, value in run.request.capabilities.items() if name != "extensions"}
        request = request.replace(meta={**run.request.meta, CLIENT_CAPABILITIES: capabilities})
        exchange = for_current_caller(lambda method, params: run.exchange.notify(method, params))
        exchange.principal, exchange.headers = run.exchange.principal, run.exchange.headers
        return await run_rounds(self._worker.handler, request, exchange, answer)
