"""FastMCP's functions for the HTTP request, which become short functions of the project's own."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library, library_of
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.scopes import local_name
from briskmcp.cli.migrate.source import Source

DEFINED_ANEW = (".get_http_headers", ".get_http_request")
_HEADERS = '''
def NAME(include_all: bool = False, include: set[str] | None = None) -> dict[str, str]:
    """The HTTP request's headers; by default only those that can be passed on."""
    try:
        headers = use.briskmcp.get_context().headers or {{}}
    except RuntimeError:
        return {{}}
    left_out = {{"host", "content-length", "content-type", "connection", "transfer-encoding", "upgrade", "te"}}
    left_out |= {{"accept", "keep-alive", "expect", "proxy-authenticate", "proxy-authorization", "proxy-connection"}}
    left_out |= {{"mcp-session-id"{credentials}}}
    left_out -= {{name.lower() for name in include or ()}}
    return {{name: value for name, value in headers.items() if include_all or name not in left_out}}
'''
_REQUEST = '''
def NAME() -> use.briskmcp.Context:
    """What has the HTTP request's `headers`."""
    context = use.briskmcp.get_context()
    if context.headers is None:
        raise RuntimeError("No active HTTP request found.")
    return context
'''


def rewrite(project: Project, source: Source) -> None:
    for alias in source.all(cst.ImportAlias):
        path = project.path(source, alias)
        if path.endswith(".get_http_request") and library_of(path) is Library.FASTMCP:
            source.define(_REQUEST, NAME=local_name(alias))
        elif path.endswith(".get_http_headers") and library_of(path) is Library.FASTMCP:
            source.define(_HEADERS.format(credentials=_credentials(project, source)), NAME=local_name(alias))


def _credentials(project: Project, source: Source) -> str:
    """FastMCP 2 gave them, and later versions do not. A file that reads them without asking was written for 2."""
    text = source.content.lower()
    reads_them = b"authorization" in text and b"include=" not in text and b"include_all" not in text
    return "" if reads_them or project.is_pinned_below("fastmcp", "3") else ', "authorization", "cookie"'
