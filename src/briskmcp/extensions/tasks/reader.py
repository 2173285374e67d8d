"""Any worker's tasks, read for a caller within the memory budget."""

from functools import partial

from briskmcp.extensions.tasks.records import ANSWER, State, read_outline, read_state
from briskmcp.extensions.tasks.slots import Slots
from briskmcp.protocol.budget import SMALL
from briskmcp.protocol.handler import Exchange
from briskmcp.runtime.rounds import INPUT_REQUIRED
from briskmcp.store.base import read_counted
from briskmcp.store.tasks import TaskTable


class Reader:
    def __init__(self, table: TaskTable) -> None:
        self._table = table
        self._turn = Slots(1)

    async def whole(self, task_id: str, caller: Exchange) -> State | None:
        """Raises MCPError if it is large and the caller has no room for it."""
        data = await read_counted(partial(self._table.read_within, task_id), caller.claim)
        return None if data is None else await self._without_answered(task_id, read_state(data))

    async def outline(self, task_id: str, caller: Exchange) -> State | None:
        """A large one comes without its questions, result and error. It needs no room, since those take turns."""
        data = await self._table.read_within(task_id, SMALL)
        if isinstance(data, bytes):
            return await self._without_answered(task_id, read_state(data))
        if data is None:
            return None
        await self._turn.acquire(caller.account)
        try:
            data = await self._table.read(task_id)
            return None if data is None else read_outline(data)
        finally:
            self._turn.release(caller.account)

    async def _without_answered(self, task_id: str, state: State) -> State:
        if state.questions:
            answered = await self._table.noted(task_id, [ANSWER + key for key in state.questions])
            state.questions = {key: value for key, value in state.questions.items() if ANSWER + key not in answered}
            state.status = INPUT_REQUIRED if state.questions else "working"
        return state
