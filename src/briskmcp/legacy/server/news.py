"""What replicas tell each other of a Streamable HTTP session, on one channel: `[sender, key, kind, body]`.

Release 0.1.0 ignores a kind that it does not know, which is LargeAnswer.
"""

from typing import Any, NamedTuple

import msgspec

from briskmcp.protocol.codec import encode, to_builtins
from briskmcp.protocol.handler import JSON
from briskmcp.store.channel import Channel
from briskmcp.store.mail import Parcel


class Changed(msgspec.Struct, array_like=True, tag="changed"):
    """Its record has been written."""

    body: None = None


class Ended(msgspec.Struct, array_like=True, tag="ended"):
    body: None = None


class Confirm(msgspec.Struct, array_like=True, tag="confirm"):
    """Asks the replica that has its stream to say when the subscriptions of this edition are in force."""

    edition: int


class Confirmed(msgspec.Struct, array_like=True, tag="confirmed"):
    edition: int


class FromClient(msgspec.Struct, array_like=True, tag="message"):
    """An answer or a cancellation, about something that is not on the replica that it reached."""

    message: JSON


class AnswerParcel(NamedTuple):
    question_id: str
    parcel: Parcel


class LargeAnswer(msgspec.Struct, array_like=True, tag="parcel"):
    body: AnswerParcel


News = Changed | Ended | Confirm | Confirmed | FromClient | LargeAnswer


class Bulletin(NamedTuple):
    sender: str
    key: str  # the session's
    news: News


_decode = msgspec.json.Decoder(tuple[str, str, str, Any]).decode


def _read(data: bytes) -> Bulletin:
    sender, key, kind, body = _decode(data)
    return Bulletin(sender, key, msgspec.convert([kind, body], News))


def _write(bulletin: Bulletin) -> bytes:
    kind, body = to_builtins(bulletin.news)
    return encode([bulletin.sender, bulletin.key, kind, body])


BULLETINS = Channel("sessions:1", _read, _write)
