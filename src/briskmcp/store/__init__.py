"""All that workers share: seal keys, change events, relayed answers, handles, tasks and rate counters."""

from briskmcp.protocol.errors import missing_extra
from briskmcp.store.base import Store, StoreError
from briskmcp.store.channel import Channel

__all__ = ["Channel", "Store", "StoreError", "default_url", "open_store"]


def open_store(url: str, namespace: str) -> Store:
    """Make a store for a `store=` setting. It connects on first use, and every key and channel carries `namespace`.

    Raises:
        ValueError: `url` is not one of a store.
    """
    scheme, separator, rest = url.partition("://")
    if separator and scheme == "memory":
        from briskmcp.store.sqlite.memory import MemoryStore

        return MemoryStore(namespace)
    if separator and scheme == "sqlite" and rest.startswith("/") and len(rest) > 1:
        from briskmcp.store.sqlite.store import SqliteStore

        return SqliteStore(rest[1:], namespace)
    if separator and scheme in ("redis", "rediss", "valkey", "valkeys"):
        try:
            from briskmcp.store.redis.store import RedisStore
        except ImportError:
            raise missing_extra("A Redis store", "redis") from None
        return RedisStore(f"{scheme.replace('valkey', 'redis')}://{rest}", namespace)
    raise ValueError("store= (or BRISKMCP_STORE) must be sqlite:///PATH, redis://HOST, rediss://HOST or memory://")


def default_url(name: str, source: str) -> str:
    """A file in the user's state folder, one for each server name and program. `source` made the server."""
    import platformdirs

    from briskmcp.store.sqlite.default_file import default_file

    return f"sqlite:///{default_file(platformdirs.user_state_path('briskmcp') / 'stores', name, source)}"
