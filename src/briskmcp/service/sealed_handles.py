"""Upstreams see one principal, so a gateway or a mount seals each `requestState` and task id for its caller.

The seal also names the replica, where only that replica can reach the holder: a child process, or a session of an
older revision. A request that comes to another one is relayed through the store.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from briskmcp.extensions.tasks.names import require_tasks
from briskmcp.protocol import methods
from briskmcp.protocol.errors import INTERRUPTED, INVALID_PARAMS, MCPError, invalid_params, method_not_found
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.listen_filter import TASK_IDS
from briskmcp.protocol.sending import has_begun
from briskmcp.runtime.rounds import INPUT_REQUIRED, binding, digest
from briskmcp.service.relay.relay import Relay
from briskmcp.worker.worker import Worker

# A task's lifetime may grow after its id is handed out; its upstream is the one that expires it.
_TASK_SECONDS = 90 * 24 * 3600
_MAX_ENDED_WORKERS = 1024


class _Sealed(NamedTuple):
    """What a token holds, as a JSON array."""

    handle: Any  # the upstream's own `requestState` or task id
    holder: str  # the id of the worker whose upstream holds it; empty if every worker can reach that upstream


class SealedHandles:
    """`is_stateless` says of an upstream whether any replica may send it a retry."""

    def __init__(
        self,
        worker: Worker,
        send: Callable[[str, Request, Exchange], Awaitable[Result]],
        is_stateless: Callable[[str], bool],
    ) -> None:
        self.relay = Relay(worker, send)
        self._worker = worker
        self._is_stateless = is_stateless
        self._send = send
        self._ended: set[str] = set()

    async def __call__(self, server: str, request: Request, exchange: Exchange) -> Result:
        params, holder = request.params, ""
        if request.method.startswith("tasks/"):
            return await self._about_task(server, request, exchange)
        if request.method == methods.LISTEN:
            return await self._listen(server, request, exchange)
        if params.get("requestState") is not None:
            call = _tied_to_call(server, request, exchange)
            state, holder = await self._worker.seal.open(params["requestState"], call)
            request = request.replace(params={**params, "requestState": state})
        if holder and holder != self._worker.id:
            result = await self.relay.forward(holder, server, request, exchange)
        else:
            result = await self._send(server, request, exchange)
        if result.get("resultType") not in (INPUT_REQUIRED, "task"):
            return result
        with has_begun():
            return await self._sealed(result, server, holder, request, exchange)

    async def _sealed(self, result: Result, server: str, holder: str, request: Request, exchange: Exchange) -> Result:
        kind = result.get("resultType")
        if kind == INPUT_REQUIRED and result.get("requestState") is not None:
            value = _Sealed(result["requestState"], holder or await self._holder(server))
            call = _tied_to_call(server, request, exchange)
            return {**result, "requestState": await self._worker.seal.seal(value, call, self._worker.input_timeout)}
        if kind == "task":
            value = _Sealed(result.get("taskId"), holder or await self._holder(server))
            ttl = result.get("ttlMs")
            seconds = _TASK_SECONDS + (min(ttl / 1000, 40 * _TASK_SECONDS) if type(ttl) is int and ttl > 0 else 0)
            return {**result, "taskId": await self._worker.seal.seal(value, _tied_to_owner(server, exchange), seconds)}
        return result

    async def _holder(self, server: str) -> str:
        if self._is_stateless(server):
            return ""
        await self.relay.listen()
        return self._worker.id

    async def _open_task(self, server: str, token: Any, exchange: Exchange) -> _Sealed:
        try:
            return _Sealed(*await self._worker.seal.open(token, _tied_to_owner(server, exchange)))
        except MCPError as error:
            if error.code != INVALID_PARAMS:
                raise
            raise invalid_params("Task not found: it has expired, or is not yours") from None

    async def _about_task(self, server: str, request: Request, exchange: Exchange) -> Result:
        if request.method not in methods.METHODS:
            raise method_not_found(request.method)  # such as a list of tasks, which would be everybody's
        require_tasks(request, f"{request.method} is about a task")
        token = request.params.get("taskId")
        task_id, holder = await self._open_task(server, token, exchange)
        request = request.replace(params={**request.params, "taskId": task_id})
        if holder in ("", self._worker.id):
            result = await self._send(server, request, exchange)
        else:
            result = await self._ask_holder(holder, server, request, exchange)
        return {**result, "taskId": token} if "taskId" in result else result

    async def _ask_holder(self, holder: str, server: str, request: Request, exchange: Exchange) -> Result:
        """A durable task outlives its process, so our own copy of its server may know it when the holder is silent."""
        if holder in self._ended:
            try:
                return await self._send(server, request, exchange)
            except MCPError as error:
                if error.code != INVALID_PARAMS:
                    raise
                self._ended.discard(holder)  # it may only have paused
        try:
            return await self.relay.forward(holder, server, request, exchange)
        except MCPError as error:
            if error.code != INTERRUPTED:
                raise
        self._ended = {holder, *list(self._ended)[:_MAX_ENDED_WORKERS]}
        return await self._send(server, request, exchange)

    async def _listen(self, server: str, request: Request, exchange: Exchange) -> Result:
        wanted, tokens = request.params["notifications"], dict[str, str]()
        if not wanted.get(TASK_IDS):
            return await self._send(server, request, exchange)
        require_tasks(request, f"{TASK_IDS} names tasks")
        for token in wanted[TASK_IDS]:
            with suppress(MCPError):  # it is just not honoured
                tokens[(await self._open_task(server, token, exchange)).handle] = token

        async def notify(method: str, params: JSON) -> None:
            agreed = params.get("notifications")
            if method == methods.ACKNOWLEDGED and type(agreed) is dict and type(agreed.get(TASK_IDS)) is list:
                ids = [tokens[task_id] for task_id in dict.fromkeys(map(str, agreed[TASK_IDS])) if task_id in tokens]
                await exchange.notify(method, {**params, "notifications": {**agreed, TASK_IDS: ids}})
            elif "taskId" not in params:
                await exchange.notify(method, params)
            elif (token := tokens.get(str(params["taskId"]))) is not None:
                await exchange.notify(method, {**params, "taskId": token})

        request = request.replace(params={"notifications": {**wanted, TASK_IDS: list(tokens)}})
        return await self._send(server, request, exchange.redirect(notify))


def _tied_to_call(server: str, request: Request, exchange: Exchange) -> str:
    return digest(["v1", server, binding(request, exchange)])


def _tied_to_owner(server: str, exchange: Exchange) -> str:
    return digest(["v1", server, "task", exchange.owner])
