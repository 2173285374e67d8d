"""Which of a session's subscriptions the service refuses. A page of them goes in one listen, which fails as a whole."""

import asyncio
from contextlib import suppress

from briskmcp.legacy.server.session import ServedSession
from briskmcp.protocol import methods
from briskmcp.protocol.errors import MCPError, is_temporary
from briskmcp.protocol.handler import JSON, Exchange
from briskmcp.worker.worker import Worker

_PATIENCE_SECONDS = 10


async def try_listening(worker: Worker, session: ServedSession, caller: Exchange, uris: list[str]) -> None:
    """Open a listen and leave it at once. Raises the MCPError that it is refused with."""

    async def notify(method: str, params: JSON) -> None:
        if method == methods.ACKNOWLEDGED and not deadline.expired():
            deadline.reschedule(0)

    prober = caller.redirect(notify)
    with suppress(TimeoutError), caller.claim.another() as prober.claim:
        async with asyncio.timeout(_PATIENCE_SECONDS) as deadline:
            await worker(session.listen_request(uris, with_lists=True), prober)


async def refused_among(
    worker: Worker, session: ServedSession, caller: Exchange, uris: list[str]
) -> dict[str, MCPError]:
    """The URIs to leave out, and why. Raises an MCPError that no URI is to blame for."""

    async def refusal_of(some: list[str]) -> MCPError | None:
        try:
            await try_listening(worker, session, caller, some)
        except MCPError as error:
            if is_temporary(error):
                raise
            return error
        return None

    async def by_halving(some: list[str]) -> dict[str, MCPError]:
        if (error := await refusal_of(some)) is None:
            return {}
        if half := len(some) // 2:
            return await by_halving(some[:half]) | await by_halving(some[half:])
        return dict.fromkeys(some, error)

    await try_listening(worker, session, caller, [])
    refused = await by_halving(uris)
    # The rest may be refused only together, as too many. Then the newest give way.
    rest = [uri for uri in uris if uri not in refused]
    while rest and (error := await refusal_of(rest)) is not None:
        refused[rest.pop()] = error
    return refused
