"""The `Host` check, which the old libraries leave out beyond loopback and briskmcp always makes."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, text_of

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
ANY_HOST = 'use.briskmcp.TransportSecuritySettings(allowed_hosts=["*"])'


def security_for(source: Source, library: Library, host: cst.BaseExpression | None) -> cst.BaseExpression | None:
    """What keeps a server at `host` answering under the names that it answered under, if anything is needed."""
    if host is None or is_name(host, "None") or text_of(host) in _LOOPBACK:
        return None
    source.advise(host, 'Any Host is accepted, as before. Put your own names in place of "*" in allowed_hosts')
    if text_of(host) is not None or library is Library.FASTMCP:
        return expression(ANY_HOST)
    return expression(f'None if HOST in ("127.0.0.1", "localhost", "::1") else {ANY_HOST}', HOST=host)
