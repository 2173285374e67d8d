"""asyncio's event loop for Windows, but one that goes on listening.

The usual one closes a listening socket for good when a caller resets its connection before it has been accepted.
"""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"


class _Proactor(asyncio.IocpProactor):
    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        accept_one = super().accept

        async def accept_any() -> Any:
            while True:
                with suppress(ConnectionResetError):
                    accepting = accept_one(listener)  # any other error here is the listener's own
                    with suppress(OSError):
                        return await accepting

        return asyncio.ensure_future(accept_any())


class WindowsLoop(asyncio.ProactorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Proactor())

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # A task of asyncio's own gets each of those errors too, and nobody awaits it.
        task = context.get("future")
        name = getattr(task.get_coro(), "__qualname__", "") if isinstance(task, asyncio.Task) else ""
        if not name.startswith("IocpProactor.accept."):
            super().call_exception_handler(context)
