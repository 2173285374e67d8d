"""The right to run, which tasks wait for. No account can take every slot, and accounts that wait take turns."""

import asyncio

from briskmcp.protocol.budget import Budget


class Slots:
    def __init__(self, count: int) -> None:
        self._budget = Budget(count, "tasks running", "Tasks.max_running")
        self._waiting: dict[str, dict[asyncio.Future[None], None]] = {}

    def is_free(self, account: str) -> bool:
        return account not in self._waiting and self._budget.room(account) > 0

    async def acquire(self, account: str) -> None:
        if self.is_free(account):
            self._budget.take(account, anyway=True)
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(account, {})[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(account)
            elif turn in self._waiting.get(account, ()):
                self._stop_waiting(account, turn)
            raise

    def release(self, account: str) -> None:
        self._budget.give_back(account)
        while (account_next := next((name for name in self._waiting if self._budget.room(name) > 0), None)) is not None:
            turn = next(iter(self._waiting[account_next]))
            self._stop_waiting(account_next, turn)
            if not turn.cancelled():
                self._budget.take(account_next, anyway=True)
                turn.set_result(None)

    def _stop_waiting(self, account: str, turn: asyncio.Future[None]) -> None:
        turns = self._waiting.pop(account)
        del turns[turn]
        if turns:
            self._waiting[account] = turns  # at the back
