"""Messages between workers, in the one way that lets two releases share a store.

A format never changes its meaning. A JSON object in it may gain members with defaults, which an earlier release skips.
An array may not, since release 0.1.0 counts its members. Any other change takes a new kind of message, or a new channel
name with the next version in it. A name with no version in it is version 1.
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
    """A channel of the store, and the format of its messages. It holds no connection, so it can be a constant.

    Attributes:
        name: Replicas meet under it. Put a version in it, as in `"prices:1"`, and change that with the format.
        read: Makes a message of bytes, and raises ValueError for one of another format.
        write: The reverse. By default it writes JSON.
    """

    name: str
    read: Callable[[bytes], T]
    write: Callable[[T], bytes] = encode

    @staticmethod
    def of(name: str, kind: type[T]) -> "Channel[T]":
        """Make a channel for JSON of a type that msgspec can check, such as a dataclass or a NamedTuple."""
        return Channel(name, msgspec.json.Decoder(kind).decode)

    def to(self, address: str) -> "Channel[T]":
        """Make a channel of the same format for one receiver, with `address` added to the name."""
        return self.named(self.name + address)

    def named(self, name: str) -> "Channel[T]":
        """Make a channel of the same format, for a receiver who has given its whole name."""
        return Channel(name, self.read, self.write)

    async def publish(self, store: Store, message: T) -> None:
        """Reach every current subscriber in every process, this one included. Keep messages to some kilobytes.

        Raises:
            StoreError: The store cannot be used now.
        """
        await store.publish(self.name, self.write(message))

    async def subscribe(self, store: Store, receive: Callable[[T | None], None]) -> None:
        """Have `receive` called on the event loop with each message, until the store is closed.

        It gets None when messages may have been lost, or one cannot be read. Subscribing it again changes nothing.

        Raises:
            StoreError: The store cannot be used now.
        """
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
