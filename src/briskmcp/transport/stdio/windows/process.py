"""Finding and starting a program. asyncio's own way needs a proactor loop, and cannot quote for a batch file."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from briskmcp.transport.stdio.blocking import BlockingReader, BlockingWriter, call_on
from briskmcp.transport.stdio.command_line import for_batch_file

assert sys.platform == "win32"

from briskmcp.transport.stdio.windows.job import CREATE_SUSPENDED, Job  # noqa: E402

_BATCH_FILES = (".bat", ".cmd")
_PROGRAMS = (".com", ".exe", *_BATCH_FILES)


def which(command: str, path: str) -> str | None:
    """`shutil.which` prefers the current folder to `path`, and also finds scripts that cannot be started."""
    names = [command] if command.lower().endswith(_PROGRAMS) else [command + suffix for suffix in _PROGRAMS]
    folders = [*filter(None, path.replace('"', "").split(os.pathsep)), os.curdir]
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders for name in names)), None)


def _command_line(words: Sequence[str], environment: Mapping[str, str]) -> str:
    if not words[0].lower().endswith(_BATCH_FILES):
        return subprocess.list2cmdline(words)
    try:
        return for_batch_file(os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe"), words, environment)
    except ValueError as error:
        advice = "change the argument, or start the program that the batch file runs"
        raise ValueError(f"{os.path.basename(words[0])} is a batch file, and {error}: {advice}") from None


class _Pipe(asyncio.Protocol):
    def __init__(self, descriptor: int, protocol: asyncio.SubprocessProtocol) -> None:
        self._descriptor = descriptor
        self._protocol = protocol

    def data_received(self, data: bytes) -> None:
        self._protocol.pipe_data_received(self._descriptor, data)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._protocol.pipe_connection_lost(self._descriptor, exc)


class WindowsProcess(asyncio.SubprocessTransport):
    """A process in a `job` of its own, on any event loop. Raises OSError, or ValueError for its arguments."""

    def __init__(
        self,
        protocol: asyncio.SubprocessProtocol,
        words: Sequence[str],
        environment: Mapping[str, str],
        cwd: str | Path | None,
    ) -> None:
        super().__init__()
        line = _command_line(words, environment)
        self.job = Job()
        try:
            self._popen = popen = self._start(line, environment, cwd)
        except BaseException:
            self.job.close()
            raise
        assert popen.stdin and popen.stdout and popen.stderr
        self._pipes: list[asyncio.BaseTransport] = [
            BlockingWriter(popen.stdin, _Pipe(0, protocol)),
            BlockingReader(popen.stdout, _Pipe(1, protocol)),
            BlockingReader(popen.stderr, _Pipe(2, protocol)),
        ]
        protocol.connection_made(self)
        loop = asyncio.get_running_loop()

        def wait() -> None:
            popen.wait()
            call_on(loop, protocol.process_exited)

        threading.Thread(target=wait, name="briskmcp-wait", daemon=True).start()

    def _start(self, line: str, environment: Mapping[str, str], cwd: str | Path | None) -> subprocess.Popen[bytes]:
        # With a console of its own that has no window, none pops up under a desktop program, and Ctrl-C stays here.
        flags, pipe = CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW, subprocess.PIPE
        popen = subprocess.Popen(
            line, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=cwd, creationflags=flags
        )
        try:
            self.job.adopt(popen.pid)
        except BaseException:
            with popen:
                popen.kill()
            raise
        return popen

    def get_pid(self) -> int:
        return self._popen.pid

    def get_returncode(self) -> int | None:
        return self._popen.returncode

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport:
        return self._pipes[fd]

    def close(self) -> None:
        self.job.close()
        for pipe in self._pipes:
            pipe.close()
