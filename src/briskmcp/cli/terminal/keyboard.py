"""Lines that the user types, read without blocking the event loop."""

import asyncio
import concurrent.futures
import sys
import threading
import time
from contextlib import suppress

import click

from briskmcp.protocol.errors import printable

# Nobody reads a question and answers it sooner.
_READING_SECONDS = 0.5
# A read cannot be taken back, so one that a cancelled prompt left waiting serves the next prompt.
_reads: list[concurrent.futures.Future[bytes]] = []


async def read_line(prompt: str) -> str:
    """Raises EOFError at the end of input. The thread is a daemon, so Ctrl-C does not wait for it."""
    click.echo(printable(prompt), err=True, nl=False)
    if not _reads or _reads[0].done():
        line: concurrent.futures.Future[bytes] = concurrent.futures.Future()
        line.set_running_or_notify_cancel()
        _reads[:] = [line]
        threading.Thread(target=_read_into, args=[line], daemon=True).start()
    data = await asyncio.wrap_future(_reads[0])
    if not data or not sys.stdin.isatty():
        click.echo(err=True)
    if not data:
        raise EOFError
    return data.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n")


def _read_into(line: concurrent.futures.Future[bytes]) -> None:
    try:
        # Unbuffered: a daemon thread that holds the buffer's lock aborts the interpreter at exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as raw:
            line.set_result(raw.readline())
    except (OSError, AttributeError):  # nohup leaves it unreadable, and with none at all, sys.stdin is None
        line.set_result(b"")


async def read_answer(prompt: str) -> str:
    """A line that was meant for this prompt, and not for what was on the screen before. A pipe's lines all count."""
    if sys.stdin is None or not sys.stdin.isatty():
        return await read_line(prompt)
    _discard_typed_ahead()
    shown_at = time.monotonic()
    line = await read_line(prompt)
    while time.monotonic() - shown_at < _READING_SECONDS:
        shown_at = time.monotonic()
        line = await read_line(f"That came too soon to count. {prompt}")
    return line


def _discard_typed_ahead() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress(termios.error):  # the terminal has gone, which the read will find
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def choose(prompt: str, *choices: str) -> str:
    """One of `choices`, typed in full or by its first letter."""
    while True:
        typed = (await read_answer(f"{prompt} [{'/'.join(choices)}] ")).strip().lower()
        for choice in choices:
            if typed in (choice, choice[0]):
                return choice
