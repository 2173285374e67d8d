"""What one task holds of its worker's limits: a place among the tasks, and memory."""

from briskmcp.protocol.budget import UNCOUNTED, Budget, Claim
from briskmcp.protocol.errors import MCPError, interrupted

# So much a task may always keep of steps and answers: others' use of memory must not end an ordinary one.
_SMALL_BYTES = 32 * 1024


class Share:
    """`claim` has the call, and goes with it to a thread that outlasts the task."""

    def __init__(self, places: Budget, memory: Budget) -> None:
        self.account = ""
        self.claim = UNCOUNTED
        self._places = places
        self._memory = memory
        self._wanted = 0
        self._has_place = False
        self._kept = 0

    def require_again(self) -> None:
        """Raise MCPError while there is no room for what `take` last asked for."""
        if self._wanted:
            self._places.require(self.account, 1)
            self._memory.require(self.account, self._wanted)

    def take(self, account: str, weight: int) -> None:
        """Raises MCPError if there is no room. A task that has outgrown any share needs half of all memory."""
        self.account, self._wanted = account, min(weight, self._memory.limit // 2)
        self.require_again()
        self.claim = Claim(self._memory, account)
        self.claim.add_result(weight)
        self._places.take(self.account, anyway=True)
        self._has_place = True

    def keep(self, weight: int) -> None:
        """Count what exists already, whether it fits or not."""
        if self._has_place:
            self._memory.take(self.account, weight, anyway=True)
            self._kept += weight

    def grow(self, weight: int) -> None:
        """Count a step or an answer. Raises MCPError if the task must not go on."""
        self.keep(weight)
        if self._kept > _SMALL_BYTES:
            try:
                self._memory.require(self.account, 0)
            except MCPError as error:
                raise interrupted(f"there is no room for its steps and answers. {error.message}") from None

    def release(self) -> None:
        self.claim.release()
        if self._has_place:
            self._has_place = False
            self._places.give_back(self.account)
            self._memory.give_back(self.account, self._kept)
