"""Every bound on size, count and time."""

from dataclasses import dataclass

MiB = 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds for a server or a client. Times are in seconds, sizes in bytes."""

    max_message_size: int = 32 * MiB
    max_depth: int = 128
    max_concurrent_calls: int = 1024
    max_streams: int = 20_000
    max_subscriptions: int = 4096
    max_held_calls: int = 10_000
    max_sessions: int = 100_000
    max_upstream_sessions: int = 64
    max_buffered_bytes: int | None = None
    threads: int = 40
    read_timeout: float = 30
    write_timeout: float = 30
    keep_alive_interval: float = 15
    input_timeout: float = 600
    session_timeout: float = 24 * 3600
    upstream_idle_timeout: float = 600
    shutdown_grace: float = 10

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            value = self.memory if name == "max_buffered_bytes" else getattr(self, name)
            if not value > 0:
                raise ValueError(f"Limits.{name} must be greater than 0, not {value!r}")

    @property
    def memory(self) -> int:
        """`max_buffered_bytes`, which by default is 512 MiB, and grows with a larger `max_message_size`."""
        given = self.max_buffered_bytes
        return max(512 * MiB, 16 * self.max_message_size) if given is None else given


DEFAULT_LIMITS = Limits()
