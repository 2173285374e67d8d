"""A client with the terminal behind its callbacks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from briskmcp.cli.target import Target
from briskmcp.cli.terminal.display import ProgressDisplay, show_log
from briskmcp.cli.terminal.questions import terminal_elicitation
from briskmcp.client.client import Client


@asynccontextmanager
async def terminal_client(target: Target) -> AsyncIterator[tuple[Client, ProgressDisplay]]:
    """The open client, and the progress callback to give to its calls."""
    with ProgressDisplay() as progress:
        ask = terminal_elicitation(progress.stop)
        async with target.client(elicitation_callback=ask, logging_callback=show_log, log_level="info") as client:
            yield client, progress
