"""A status carries a task's result, so a listener gets what its own poll would get, through all middleware."""

import asyncio
from functools import partial

from briskmcp.extensions.tasks.names import GET, STATUS
from briskmcp.protocol import meta
from briskmcp.protocol.errors import MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Exchange, Request, Result
from briskmcp.protocol.listen_filter import TASK_IDS
from briskmcp.worker.worker import Worker

_RETRY_SECONDS = 1


def with_polled_statuses(worker: Worker, listen: Request, listener: Exchange) -> Exchange:
    requested = listen.params.get("notifications")
    if not isinstance(requested, dict) or TASK_IDS not in requested:
        return listener
    return listener.redirect(partial(_tell, worker, listen, listener))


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
