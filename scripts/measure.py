"""Starts coverage.py. During `scripts/test.py --coverage`, every Python process of .venv runs this file first."""

import os
import signal
import sys
from pathlib import Path

import coverage

ROOT = Path(__file__).resolve().parent.parent


def save_and_die(number, frame):
    """A test's server ends by SIGKILL, which would lose its data. tests/support/processes.py sends this first."""
    try:
        coverage.Coverage.current().save()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


os.environ["COVERAGE_PROCESS_START"] = str(ROOT / "pyproject.toml")
os.environ["COVERAGE_FILE"] = str(ROOT / "results/coverage/data")
coverage.process_startup()
if sys.platform != "win32":
    signal.signal(signal.SIGVTALRM, save_and_die)
