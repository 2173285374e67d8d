"""Sets up CPython for Windows under wine, in .tools/windows, for the tests in tests/windows.

It needs wine, micromamba and mingw's binutils, which .ci/run installs. briskmcp itself is not installed there: each run
of the tests makes a virtual environment that leads to its own checkout.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environment import ROOT, development, once

FOLDER = ROOT / ".tools/windows"
PYTHON, PREFIX = FOLDER / "python", FOLDER / "prefix"
PACKAGES = PYTHON / "Lib/site-packages"
VERSION = "3.12"
TEST_TOOLS = ("httpx2", "hypothesis", "psutil", "pyjwt", "pytest", "pytest-asyncio", "pytest-timeout")
_SECONDS = 600


def _run(*command, **options):
    # Output goes to a file, since wine's own services would keep a pipe open.
    with tempfile.TemporaryFile("w+") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        if subprocess.run(command, timeout=_SECONDS, **streams, **options).returncode:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()}")


def install_python():
    shutil.rmtree(PYTHON, ignore_errors=True)
    conda = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "--platform", "win-64"]
    _run(*conda, "-p", PYTHON, f"python={VERSION}")
    shutil.rmtree(PYTHON / "lib", ignore_errors=True)  # pip, laid out for Linux; to Windows it is the same name as Lib
    # `platform.system()` asks WMI through this, which aborts in wine 8. Python has another way for when it is missing.
    (PYTHON / "DLLs/_wmi.pyd").unlink()


def install_packages(uv):
    shutil.rmtree(PACKAGES, ignore_errors=True)
    target = ["--target", PACKAGES, "--python-platform", "x86_64-pc-windows-msvc", "--python-version", VERSION]
    wanted = ["-r", "pyproject.toml", *TEST_TOOLS, "-c", "requirements-dev.txt"]
    _run(uv, "pip", "install", "--only-binary", ":all:", *target, *wanted, cwd=ROOT)


def create_prefix():
    shutil.rmtree(PREFIX, ignore_errors=True)
    unwanted = "mscoree,mshtml,winemenubuilder.exe="  # installers' dialogs, and entries in the desktop's menu
    env = {**os.environ, "WINEPREFIX": str(PREFIX), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": unwanted}
    try:
        _run("wine", "wineboot", "-i", env=env)
        _run("wineserver", "-w", env=env)
        _run("wine", "winecfg", "-v", "win10", env=env)
        _run("wineserver", "-w", env=env)
    finally:
        subprocess.run(["wineserver", "-k"], env=env, timeout=_SECONDS)
    # They lead to / and the home folder, and whatever walks the checkout would follow them. The tests make their own.
    for link in [path for path in PREFIX.rglob("*") if path.is_symlink()]:
        link.unlink()
    library = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        link_random_numbers(library)


def link_random_numbers(library):
    """Rust's wheels import ProcessPrng, which wine 8 lacks. An older function does the same."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "exports.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        _run("x86_64-w64-mingw32-as", "-o", "empty.o", cwd=folder)
        _run("x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", library, "empty.o", "exports.def", cwd=folder)


def lacking():
    return [name for name in ("wine", "micromamba", "x86_64-w64-mingw32-ld") if not shutil.which(name)]


def set_up():
    uv, script = development() / "uv", "scripts/windows.py"
    once(PYTHON, [script], install_python)
    once(PACKAGES, [script, "pyproject.toml", "requirements-dev.txt"], lambda: install_packages(uv))
    once(PREFIX, [script], create_prefix)


if __name__ == "__main__":
    if lacking():
        sys.exit(f"Install {', '.join(lacking())} first, as .ci/run does")
    set_up()
