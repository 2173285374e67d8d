"""Messages between workers, in the one way that lets two releases share a store.

A format never changes its meaning. It may gain members with defaults, which an earlier release skips; any other change
takes a new channel name, with the next version in it. A name with no version in it is version 1.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from briskmcp.protocol.codec import encode
from briskmcp.store.base import Store

logger = logging.getLogger("briskmcp.store")

T = TypeVar("T")


@dataclass(frozen=True)
class Channel(Generic[T]):
    """A channel's name and the format of its messages. `read` raises ValueError for one of another format."""

    name: str
    read: Callable[[bytes], T]
    write: Callable[[T], bytes] = encode

    @staticmethod
    def of(name: str, kind: type[T]) -> "Channel[T]":
        """For messages that are JSON of a type that msgspec can check."""
        return Channel(name, msgspec.json.Decoder(kind).decode)

    def to(self, address: str) -> "Channel[T]":
        """The same format, for one receiver. `address` is added to the name."""
        return Channel(self.name + address, self.read, self.write)

    async def publish(self, store: Store, message: T) -> None:
        """Reach every current subscriber in every process, this one included."""
        await store.publish(self.name, self.write(message))

    async def subscribe(self, store: Store, receive: Callable[[T | None], None]) -> None:
        """Until the store is closed. `receive` gets None when messages may have been lost, or one cannot be read."""
        await store.subscribe(self.name, _Subscriber(self, receive))


@dataclass(frozen=True)
class _Subscriber(Generic[T]):
    """Equal to another for the same function, so that subscribing again changes nothing."""

    channel: Channel[T]
    receive: Callable[[T | None], None]

    def __call__(self, data: bytes | None) -> None:
        try:
            message = None if data is None else self.channel.read(data)
        except (ValueError, msgspec.DecodeError):
            logger.warning("The store's channel %r has a message that this release cannot read", self.channel.name)
            message = None
        self.receive(message)
