"""Lines that the user types, read without blocking the event loop."""

import asyncio
import concurrent.futures
import sys
import threading

import click

from briskmcp.protocol.errors import printable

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


async def choose(prompt: str, *choices: str) -> str:
    """One of `choices`, typed in full or by its first letter."""
    while True:
        typed = (await read_line(f"{prompt} [{'/'.join(choices)}] ")).strip().lower()
        for choice in choices:
            if typed in (choice, choice[0]):
                return choice
