"""Rounds on the server: starts, holds or replays a function, and seals what the client carries between rounds."""

import functools
from typing import TYPE_CHECKING, Any

from briskmcp.extensions.tasks.names import BECOME_TASK, IDENTIFIER as TASKS
from briskmcp.protocol import methods
from briskmcp.protocol.codec import decode, encode
from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError, interrupted
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.sending import has_begun
from briskmcp.runtime.held import HeldCalls, Paused
from briskmcp.runtime.rounds import INPUT_REQUIRED, answers_in, binding, require_capability
from briskmcp.server.asking.replay import Run
from briskmcp.server.context import Context
from briskmcp.server.items.catalog import Item

if TYPE_CHECKING:
    from briskmcp.server.mcpserver import MCPServer
    from briskmcp.service.relay import Relay


class Questions:
    def __init__(self, server: "MCPServer") -> None:
        self._server = server
        self.held = HeldCalls(server.limits.max_held_calls)
        self._relay: Relay | None = None

    @property
    def relay(self) -> "Relay":
        if self._relay is None:
            from briskmcp.service.relay import Relay

            self._relay = Relay(self._server, self._resume_relayed)
        return self._relay

    async def serve(self, item: Item, request: Request, exchange: Exchange) -> Result:
        """One round of a request for `item`."""
        token = request.params.get("requestState")
        state = {} if token is None else await self._open(token, request, exchange)
        if "held" in state:
            if state["worker"] == self._server.worker_id:
                return await self._resume(state["held"], request, exchange)
            if not self._server.shared:
                raise interrupted("the process that held it has ended")
            return await self.relay.forward(state["worker"], state["held"], request, exchange)
        if not item.takes_context:
            try:
                result = await item.run(request, None)
            except MCPError:
                with has_begun():  # only here, so that a quick call does not pay for it
                    raise
            if "resultType" not in result:
                return result
            with has_begun():
                return await self._finish(result, request, exchange, {})
        with has_begun():
            run = Run(request, exchange, item.replay, state, answers_in(request))
            run.start(item.run(request, Context(self._server, run)))
            if not item.replay:
                return await self._finish(await self.held.run(run, self._server.input_timeout), request, exchange, {})
            outcome = await run.replay_round()
            if outcome is not None:
                return await self._finish(outcome, request, exchange, run.memory())
            state = {**run.memory(), "asked": list(run.last_questions), "own": run.own_state}
            return await self._ask({"inputRequests": run.last_questions}, state, request, exchange)

    async def _resume(self, ticket: str, request: Request, exchange: Exchange) -> Result:
        with has_begun():
            return await self._finish(await self.held.resume(ticket, request, exchange), request, exchange, {})

    async def _resume_relayed(self, ticket: str, request: Request, exchange: Exchange) -> Result:
        # A held call becomes a task on the worker that holds it, so that the function and the lease end together.
        resume, tasks = functools.partial(self._resume, ticket), self._server.extensions.get(TASKS)
        return await (resume(request, exchange) if tasks is None else tasks(request, exchange, resume))

    async def _finish(self, outcome: Result | Paused, request: Request, exchange: Exchange, memory: JSON) -> Result:
        if isinstance(outcome, Paused):
            self.held.keep(outcome.ticket, self._ttl(exchange, outcome.questions))
            try:
                if self._server.shared and exchange.journal is None:
                    await self.relay.listen()
                state = {"held": outcome.ticket, "worker": self._server.worker_id}
                return await self._ask({"inputRequests": outcome.questions}, state, request, exchange)
            except BaseException:
                self.held.drop(outcome.ticket)
                raise
        if outcome.get("resultType") != INPUT_REQUIRED:
            return outcome
        # Returned by hand.
        for question in outcome.get("inputRequests", {}).values():
            if question.get("method") not in (methods.ELICIT, methods.SAMPLE, methods.LIST_ROOTS):
                raise MCPError(INTERNAL_ERROR, "input_requests may hold only elicitation, sampling and roots requests")
            require_capability(request, question["method"], question.get("params") or {})
        if "requestState" in outcome:
            memory = {**memory, "own": outcome["requestState"]}
        elif not outcome.get("inputRequests"):
            raise MCPError(INTERNAL_ERROR, "An InputRequiredResult needs input_requests or a request_state")
        return await self._ask(outcome, memory, request, exchange) if memory else outcome

    async def _ask(self, result: Result, state: JSON, request: Request, exchange: Exchange) -> Result:
        if exchange.journal is None:
            ttl = self._ttl(exchange, result.get("inputRequests", {}))
            token = await self._server.seal.seal(state, binding(request, exchange), ttl)
        else:
            # A task's runner is in this process. A seal would need the store, which a task must be able to wait for.
            token = encode(state).decode()
        return {**result, "resultType": INPUT_REQUIRED, "requestState": token}

    async def _open(self, token: Any, request: Request, exchange: Exchange) -> JSON:
        # No task begins with a state that its client chose; one that asked first begins with a sealed one.
        if exchange.journal is not None and token.startswith("{"):
            return dict(decode(token.encode()))
        return dict(await self._server.seal.open(token, binding(request, exchange)))

    def _ttl(self, exchange: Exchange, questions: JSON) -> float:
        """A call that is a task, or waits only to become one, is kept for as long as the task lives."""
        if exchange.journal is not None:
            return exchange.journal.expires_in
        lives = [q["params"]["ttl"] if q["method"] == BECOME_TASK else 0 for q in questions.values()]
        return min(lives, default=0) or self._server.input_timeout

    async def close(self) -> None:
        if self._relay is not None:
            self._relay.close()
        await self.held.close()
