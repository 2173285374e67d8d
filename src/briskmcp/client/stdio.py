"""A child process as a target, at the import path that the official SDK has."""

import dataclasses
from typing import TextIO

from briskmcp.transport.stdio.child import StdioServerParameters


def stdio_client(server: StdioServerParameters, errlog: TextIO | None = None) -> StdioServerParameters:
    """Give a copy of `server` whose stderr goes to `errlog`, or with None to this process's own."""
    return dataclasses.replace(server, errlog=errlog)
