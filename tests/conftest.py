import functools
import os
import subprocess
import sys

import httpx2
import hypothesis
import pytest

from briskmcp import Client
from tests.support import quick, wire
from tests.support.clock import FakeClock
from tests.support.docs import Example
from tests.support.kitchen import FILE, WAYS
from tests.support.processes import Process, redis_server, served
from tests.support.programs import BRISKMCP, program

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
_ABOUT_THE_SERVER = {
    *("server", "limits", "transport"),
    *("test_authorization.py", "test_bounds.py", "test_resource_server.py", "test_server.py", "test_hosts.py"),
    *("test_events.py", "test_refusals.py", "test_session_bounds.py", "test_sessions.py", "test_shapes.py"),
    "test_policy.py",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the quick tier; see tests/support/quick.py")


def pytest_configure(config):
    if config.getoption("quick"):
        hypothesis.settings.register_profile("quick", hypothesis.settings.get_profile("seeded"), max_examples=20)
        hypothesis.settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """Whatever tests the server's side of HTTP runs on both drivers."""
    path = metafunc.definition.path
    is_about_server = path.parent.name in _ABOUT_THE_SERVER or path.name in _ABOUT_THE_SERVER
    if is_about_server and "serving" in quick.names_used_by(metafunc.definition):
        metafunc.parametrize("_driver_in_use", wire.DRIVERS, indirect=True)


@pytest.fixture(autouse=True)
def _driver_in_use(request, monkeypatch):
    monkeypatch.setitem(wire.DRIVER, "protocol", wire.DRIVERS[getattr(request, "param", "direct")])


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        chosen = quick.choose(items)
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test touches the stores, logins or settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        for name in [name for name in os.environ if name.startswith("BRISKMCP_")]:
            patch.delenv(name)
        yield


@pytest.fixture
async def http():
    async with httpx2.AsyncClient(timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """The settings of a server whose authority, like many a company's, breaks a MUST of RFC 5280."""
    folder = tmp_path_factory.mktemp("tls")
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name=dn\n[dn]\n")
    names = "DNS:mcp.corp.test,IP:127.0.0.1"
    new = "req -config empty.cnf -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=authority -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.pem",
        f"-subj /CN=s -addext subjectAltName={names} -CA ca.pem -CAkey ca.key -keyout key -out cert",
    ):
        subprocess.run([program("openssl"), *f"{new} {options}".split()], check=True, capture_output=True, cwd=folder)
    return {"ssl_keyfile": folder / "key", "ssl_certfile": folder / "cert", "ssl_ca_certs": str(folder / "ca.pem")}


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch)


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request, tmp_path):
    """The URL of a store that several processes can share."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/store.db"
    else:
        with redis_server() as redis:
            yield redis.url


@pytest.fixture(scope="session")
def kitchen_url(private_folders):
    with served(FILE) as server:
        yield server.url


@pytest.fixture(scope="session")
def kitchen_asgi(private_folders):
    """The kitchen server under plain uvicorn."""
    app = ["--factory", "tests.servers.kitchen:mcp.streamable_http_app", "--no-access-log"]
    with Process(sys.executable, "-m", "uvicorn", *app, "--port", "{port}") as server:
        yield server.url


@pytest.fixture(scope="session")
def kitchen_sse(private_folders):
    """The kitchen server's process, with both HTTP transports."""
    with Process(*BRISKMCP, "run", FILE, "--transport", "sse", "--port", "{port}") as server:
        yield server


@pytest.fixture(params=WAYS, ids="-".join)
def way(request):
    """Each era, on each of its transports."""
    return request.param


@pytest.fixture
def connect(way, request):
    """Makes clients of the kitchen server in each `way`. It takes the options of Client."""
    return functools.partial(Client, way.target(request), mode="legacy" if way.era == "legacy" else "auto")


@pytest.fixture
def example(request, tmp_path):
    """The block of the manual that the test's `@runs(...)` names, in `tmp_path`."""
    assert request.param, "No marked block of that page has the phrase in @runs(...)"
    return Example(request.param, tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if isinstance(example := pyfuncitem.funcargs.get("example"), Example):
        assert not example.commands_left, f"The test did not run {example.commands_left}"
    return result
