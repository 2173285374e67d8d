"""Our protocol class builds on uvicorn's, so it is tested at both ends of the range that is allowed."""

import importlib.metadata
import re
import sys

import pytest

from tests.support.processes import run
from tests.support.programs import ROOT

LOWEST, CAP = re.search(r'"uvicorn>=([\d.]+),<0\.(\d+)"', (ROOT / "pyproject.toml").read_text()).groups()


def test_the_whole_suite_runs_on_the_highest():
    assert importlib.metadata.version("uvicorn").startswith(f"0.{int(CAP) - 1}.")


@pytest.mark.timeout(400)
async def test_the_drivers_work_on_the_lowest(tmp_path):
    install = ["pip", "install", "--python", sys.executable, "--target", tmp_path, "--no-deps", f"uvicorn=={LOWEST}"]
    assert (await run(sys.executable, "-m", "uv", *install)).returncode == 0
    env = {"PYTHONPATH": str(tmp_path)}
    version = await run(sys.executable, "-c", "import uvicorn; print(uvicorn.__version__)", env=env)
    assert version.stdout.startswith(LOWEST)
    tests = ["tests/transport/test_drivers.py", "tests/server/test_streamable_http.py", "-k", "not asgi and not idle"]
    done = await run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, env=env, timeout=380)
    assert done.returncode == 0, done.stdout[-5000:]
