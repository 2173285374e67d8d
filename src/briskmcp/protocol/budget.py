"""A limit that callers share, and of which none can take all.

An account is a caller as limits see one (`Exchange.account`). It may hold three quarters of what the others leave,
so there is always room for one more. The empty account is the process's only user, and may take all.
"""

from collections.abc import Callable
from typing import Self

from briskmcp.protocol.errors import INTERRUPTED, MCPError, unavailable

SMALL = 16 * 1024  # the weight of a message that may be a cancellation, an answer or a poll


def share_of(room: int, account: str) -> int:
    """How much `account` may hold of the `room` that other accounts leave."""
    return room - max(1, room // 4) if account and room > 1 else room


class Budget:
    """`limit` counts `what`, such as "calls running". `setting` is how users change it."""

    __slots__ = ("_held", "_setting", "_spare", "_what", "limit", "used")

    def __init__(self, limit: int, what: str, setting: str) -> None:
        self.limit = limit
        self.used = 0
        self._what = what
        self._setting = setting
        self._held: dict[str, int] = {}
        self._spare: dict[Claim, Callable[[], object]] = {}

    def room(self, account: str) -> int:
        """How much more `account` may take now."""
        held = self._held.get(account, 0)
        return share_of(self.limit - self.used + held, account) - held

    def require(self, account: str, amount: int) -> None:
        """Raise the refusal that names the setting, unless `amount` more would fit."""
        while amount > self.room(account):
            if not self._spare:
                raise self._refusal(account, amount)
            oldest = next(iter(self._spare))
            self._spare.pop(oldest)()

    def _refusal(self, account: str, amount: int) -> MCPError:
        if not account or self.used + amount > self.limit:
            return unavailable(f"The server is at its limit of {self.limit} {self._what} ({self._setting})")
        return unavailable(f"This caller has its share of the limit of {self.limit} {self._what} ({self._setting})")

    def take(self, account: str, amount: int = 1, anyway: bool = False) -> None:
        """Count `amount` until `give_back`. Raises MCPError if it does not fit, unless it is to count `anyway`."""
        if (self.used + amount) * 2 > self.limit and not anyway:  # up to half, it is within any share
            self.require(account, amount)
        held = self._held
        held[account] = held[account] + amount if account in held else amount
        self.used += amount

    def give_back(self, account: str, amount: int = 1) -> None:
        self.used -= amount
        if left := self._held.pop(account, 0) - amount:
            self._held[account] = left


class Claim:
    """The bytes that one piece of work holds. They are given back when its last holder releases it.

    `message` is the request as it came, unless that was large: only there has a number all of its digits.
    """

    __slots__ = ("_account", "_budget", "_holders", "message", "size")

    def __init__(self, budget: Budget, account: str) -> None:
        self.size = 0
        self.message = b""
        self._budget = budget
        self._account = account
        self._holders = 1

    def add(self, amount: int, anyway: bool = False) -> None:
        """Raises MCPError if it does not fit. What counts `anyway` still leaves less room for the next request."""
        if self._holders:  # else work that was left behind would count what nobody gives back
            self._budget.take(self._account, amount, anyway)
            self.size += amount

    def add_message(self, weight: int) -> None:
        """Raises MCPError if it does not fit. A small one may be what frees memory, so it is let in a little longer."""
        budget = self._budget
        self.add(
            weight, weight <= SMALL and (budget.used + weight) * 16 <= budget.limit * (15 if self._account else 17)
        )

    @property
    def most(self) -> int:
        """What this caller may hold while nobody else holds anything."""
        return share_of(self._budget.limit, self._account)

    def add_result(self, amount: int) -> None:
        """For the result of a request that has run, so that refusing it loses work: it may cross the limit, once."""
        try:
            self.require(0)
        except MCPError as error:
            raise MCPError(INTERRUPTED, f"The request ran, but its result was dropped. {error.message}") from None
        self.add(amount, True)

    def require(self, amount: int) -> None:
        """Raise MCPError unless `amount` more would fit."""
        if (self._budget.used + amount) * 2 > self._budget.limit:
            self._budget.require(self._account, amount)

    def require_as_much_again(self) -> None:
        """For a new call, whose arguments are copied, and come again with a retry. A huge one must be alone."""
        if (self._budget.used + self.size) * 2 > self._budget.limit:
            self.require(max(0, min(self.size, self.most * 7 // 8 - self.size)))

    def another(self) -> "Claim":
        """An empty claim of the same caller, with a life of its own."""
        return Claim(self._budget, self._account)

    def keep(self) -> Self:
        """For work that outlives the request: one more `release` is needed."""
        self._holders += bool(self._holders)
        return self

    def yield_to_others(self, drop: Callable[[], object]) -> None:
        """For what is only nice to have: when anybody lacks room, `drop` is called, and must release this."""
        self._budget._spare[self] = drop

    def release(self) -> None:
        if self._holders > 1:
            self._holders -= 1
        elif self._holders:
            self._holders = 0
            if self.size:
                self._budget.give_back(self._account, self.size)
            if self._budget._spare:
                self._budget._spare.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()


# For a call that this process makes by its own choice.
UNCOUNTED = Claim(Budget(2**62, "bytes", ""), "")
UNCOUNTED.release()
