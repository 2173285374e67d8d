"""Running CPython for Windows, as scripts/windows.py has set it up."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import ROOT, missing, program

FOLDER = (ROOT / ".tools/windows").resolve()
_NO_STREAMS = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


def run_pytest(*arguments, timeout):
    """On this checkout's source. Returns the exit code, which is None if it took too long, and the output."""
    program("wine")
    if not (FOLDER / "prefix/.installed").exists():
        missing("CPython for Windows is not installed; scripts/windows.py does that")
    with tempfile.TemporaryDirectory() as name, _machine(folder := Path(name)) as env:
        create = ["-m", "venv", "--system-site-packages", "--without-pip", on_drive_z(folder / "venv")]
        code, output = _run(FOLDER / "python/python.exe", *create, env=env, timeout=120)
        assert code == 0, output
        (folder / "venv/Lib/site-packages/checkout.pth").write_text(on_drive_z(ROOT / "src"))
        # A temporary folder such as many users have: with a space, and a letter that their code page lacks.
        options = ["-p", "no:cacheprovider", "--basetemp", on_drive_z(folder / "Łukasz K")]
        return _run(folder / "venv/Scripts/python.exe", "-m", "pytest", *options, *arguments, env=env, timeout=timeout)


@contextlib.contextmanager
def _machine(folder):
    """Yields the environment of a wine server of its own, which ends with all that runs in it."""
    prefix = folder / "prefix"
    shutil.copytree(FOLDER / "prefix", prefix, ignore=shutil.ignore_patterns("drive_c"))
    (prefix / "drive_c").symlink_to(FOLDER / "prefix/drive_c")
    (prefix / "dosdevices/c:").symlink_to("../drive_c")
    (prefix / "dosdevices/z:").symlink_to("/")
    env = {
        **{name: os.environ[name] for name in ("CI", "PATH", "USER") if name in os.environ},
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "LC_ALL": "C.UTF-8",  # for file names; Windows then has the code page 1252
        "WINEPREFIX": str(prefix),
        "WINEPATH": ";".join(on_drive_z(FOLDER / name) for name in ("python", "python/Library/bin")),
        "WINEDEBUG": "-all,err+virtual",  # why a process could not start
        # No installer's dialog, no debugger after a crash, and Microsoft's own C runtime, which comes with Python.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b",
    }
    try:
        # Left to itself it shuts down between two commands, and refuses to start a process meanwhile.
        subprocess.run(["wineserver", "--persistent=30"], env=env, timeout=60, check=True, **_NO_STREAMS)
        # The first command starts wine's services, which keep its streams.
        subprocess.run(["wine", "cmd", "/c", "exit"], env=env, timeout=120, check=True, **_NO_STREAMS)
        yield env
    finally:
        subprocess.run(["wineserver", "--kill"], env=env, timeout=60)


def _run(python, *arguments, env, timeout):
    # Python does not start with a file of Linux as its stdout, and a process that is left over keeps a pipe open.
    # So `cat` stands between the two, and nothing waits long for the end of the pipe.
    with tempfile.TemporaryFile() as log, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log) as cat:
        streams = {"stdin": subprocess.DEVNULL, "stdout": cat.stdin, "stderr": cat.stdin}
        command, code = ["wine", python, *arguments], None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = subprocess.run(command, cwd=ROOT, env=env, timeout=timeout, **streams).returncode
            with contextlib.suppress(subprocess.TimeoutExpired):
                cat.communicate(timeout=10)
        finally:
            cat.kill()
        log.seek(0)
        return code, log.read().decode(errors="replace").replace("\r\n", "\n")
