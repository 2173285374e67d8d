"""What the two ends of a relayed retry tell each other, on a channel that each worker has.

The forwarder sends Retry and Cancel. The holder sends Notify and Alive, and at last Success or Failure. From version 2,
which a retry states, a message may come InParcel. Release 0.1.0 has version 1, and ignores that kind.
"""

from typing import Any, NamedTuple

import msgspec

from briskmcp.protocol.errors import MCPError, unavailable
from briskmcp.protocol.handler import JSON, AccessToken, Request, Result
from briskmcp.store.channel import Channel
from briskmcp.store.mail import Parcel

VERSION = 2


class RetryBody(msgspec.Struct):
    """A caller's request, without the caller's secrets."""

    ticket: str  # names the held call
    request: Request
    principal: AccessToken | None
    headers: dict[str, str] | None
    give_up_at: float  # by the store's clock; the forwarder waits at least until then
    address: str = ""
    version: int = 1


class NotifyBody(NamedTuple):
    method: str
    params: JSON


class FailureBody(msgspec.Struct, omit_defaults=True):
    code: int
    message: str
    status: int
    data: Any = None
    headers: dict[str, str] = {}

    @staticmethod
    def of(error: MCPError) -> "FailureBody":
        return FailureBody(error.code, error.message, error.http_status, error.data, dict(error.http_headers))

    def error(self) -> MCPError:
        return MCPError(self.code, self.message, self.data, http_status=self.status, http_headers=self.headers)


class ParcelBody(NamedTuple):
    kind: str  # of the message whose body the parcel holds
    parcel: Parcel
    account: str  # the caller's, against which the receiver counts it


class RelayMessage(msgspec.Struct, array_like=True):
    """`[kind, sender, number, body]`. The forwarder picks the number. A sender may give the body as `msgspec.Raw`."""

    sender: str
    number: int
    body: Any = None


class Retry(RelayMessage, tag="retry"):
    """The holder itself reads the body as a RetryBody, so that it can answer one that it cannot read."""

    body: JSON


class Cancel(RelayMessage, tag="cancel"):
    """The caller has left, or has been told of an interruption."""


class Notify(RelayMessage, tag="notify"):
    body: NotifyBody


class Alive(RelayMessage, tag="alive"):
    """The holder is still at work."""


class Echo(RelayMessage, tag="echo"):
    """From the forwarder to itself, to learn whether the store works."""


class Success(RelayMessage, tag="result"):
    body: Result


class Failure(RelayMessage, tag="error"):
    body: FailureBody


class InParcel(RelayMessage, tag="parcel"):
    body: ParcelBody

    def holds(self, kind: type[RelayMessage]) -> bool:
        return self.body.kind == name_of(kind)

    def unpack(self, content: Any) -> RelayMessage:
        """The message that it stands for, given the parcel's content. Raises MCPError if that cannot be read."""
        try:
            message: RelayMessage = msgspec.convert([self.body.kind, self.sender, self.number, content], _Known)
        except msgspec.ValidationError:
            raise unavailable("Another replica passed on a kind of message that this one does not read") from None
        return message


def name_of(kind: type[RelayMessage]) -> str:
    return str(kind.__struct_config__.tag)


_Known = Retry | Cancel | Notify | Alive | Echo | Success | Failure | InParcel
# A worker's id follows the name.
RELAY: Channel[RelayMessage] = Channel("relay:", msgspec.json.Decoder(_Known).decode)
