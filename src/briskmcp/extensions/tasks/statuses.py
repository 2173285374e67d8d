"""A status carries a task's result, so a listener gets what its own poll would get, through all middleware."""

import asyncio
from functools import partial

from briskmcp.extensions.tasks.names import GET, STATUS
from briskmcp.protocol import meta
from briskmcp.protocol.errors import MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.listen_filter import TASK_IDS, filter_of
from briskmcp.protocol.methods import ACKNOWLEDGED
from briskmcp.worker.worker import Worker

_RETRY_SECONDS = 1


def with_polled_statuses(worker: Worker, listen: Request, listener: Exchange) -> Exchange:
    requested = listen.params.get("notifications")
    if not isinstance(requested, dict) or TASK_IDS not in requested:
        return listener
    return listener.redirect(partial(_tell, worker, listen, listener))


async def listen_to_both(
    worker: Worker, ours: list[str], request: Request, listener: Exchange, inner: Handler
) -> Result:
    """One stream, with the statuses of the tasks `ours` from `worker`, and all else from `inner`."""
    own_request = request.replace(params={"notifications": {TASK_IDS: ours}})
    rest = {**filter_of(request), TASK_IDS: [name for name in filter_of(request)[TASK_IDS] if name not in ours]}
    rest = {member: wanted for member, wanted in rest.items() if wanted}
    polled = with_polled_statuses(worker, own_request, listener)
    if not rest:
        return await worker.subscriptions.listen(own_request, polled)
    subscribed, acknowledged = asyncio.Event(), asyncio.Event()

    async def from_worker(method: str, params: JSON) -> None:
        if method == ACKNOWLEDGED:
            subscribed.set()
            await acknowledged.wait()
        else:
            await polled.notify(method, params)

    async def from_inner(method: str, params: JSON) -> None:
        if method == ACKNOWLEDGED:
            await subscribed.wait()
            honoured = params.get("notifications") or {}
            params = {**params, "notifications": {**honoured, TASK_IDS: [*honoured.get(TASK_IDS, ()), *ours]}}
        await listener.notify(method, params)
        acknowledged.set()

    streams = [
        asyncio.ensure_future(worker.subscriptions.listen(own_request, listener.redirect(from_worker))),
        asyncio.ensure_future(inner(request.replace(params={"notifications": rest}), listener.redirect(from_inner))),
    ]
    try:
        return (await asyncio.wait(streams, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
    finally:
        for stream in streams:
            stream.cancel()
        await asyncio.gather(*streams, return_exceptions=True)


async def _tell(worker: Worker, listen: Request, listener: Exchange, method: str, params: JSON) -> None:
    if method != STATUS:
        await listener.notify(method, params)
        return
    poller = listener.redirect(None)
    with listener.claim.another() as poller.claim:  # the stream outlasts the status
        if task := await _poll(worker, listen.replace(method=GET, params={"taskId": params["taskId"]}), poller):
            fields = {name: value for name, value in task.get("_meta", {}).items() if name != meta.SERVER_INFO}
            members = {name: value for name, value in task.items() if name != "resultType"}
            await listener.notify(method, {**members, "_meta": fields | {meta.SUBSCRIPTION_ID: listen.id}})


async def _poll(worker: Worker, request: Request, poller: Exchange) -> Result | None:
    """None if it is refused for good."""
    while not worker.draining:
        try:
            return await worker(request, poller)
        except MCPError as error:
            if not is_temporary(error):
                break
        await asyncio.sleep(_RETRY_SECONDS)
    return None
