import contextlib

import pytest

from briskmcp.store import open_store
from tests.support.clock import RealClock
from tests.support.processes import redis_server, valkey_server

SERVERS = {"redis": redis_server, "valkey": valkey_server}


@pytest.fixture(params=["memory", "sqlite", *SERVERS])
async def stores(request, tmp_path):
    """Two workers of one server, and a worker of another."""
    urls = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/a b/s.db"}
    with SERVERS.get(request.param, contextlib.nullcontext)() as process:
        url = urls.get(request.param) or process.url
        first, stranger = open_store(url, "one"), open_store(url, "one:two")
        second = first if request.param == "memory" else open_store(url, "one")
        yield first, second, stranger
        for store in (first, second, stranger):
            await store.close()


@pytest.fixture
def store_clock(request, stores):
    """The clock that `stores` go by. Redis keeps its own."""
    return RealClock() if request.node.callspec.params["stores"] in SERVERS else request.getfixturevalue("clock")
