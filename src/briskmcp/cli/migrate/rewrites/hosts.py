"""The `Host` check, which the old libraries leave out beyond loopback and briskmcp always makes."""

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import expression, is_name, text_of

LOOPBACK = ("127.0.0.1", "localhost", "::1")
ANY_HOST = 'use.briskmcp.TransportSecuritySettings(allowed_hosts=["*"])'
OTHER_NAMES_ADVICE = "Clients that use another name than the host's need transport_security= to allow it"
ANY_HOST_ADVICE = 'Any Host is accepted, as before: put your names in place of "*". Web pages need allowed_origins'


def security_for(source: Source, library: Library, host: cst.BaseExpression | None) -> cst.BaseExpression | None:
    """What keeps a server at `host` answering under the names that it answered under, if anything is needed."""
    if host is None or is_name(host, "None") or text_of(host) in LOOPBACK:
        return None
    security = any_host(source, host)
    if text_of(host) is not None or library is Library.FASTMCP:
        return security
    return expression('None if HOST in ("127.0.0.1", "localhost", "::1") else ANY', HOST=host, ANY=security)


def any_host(source: Source, at: cst.CSTNode) -> cst.BaseExpression:
    """`Origin` is still checked, which keeps web pages from calling tools."""
    source.advise(at, ANY_HOST_ADVICE)
    return expression(ANY_HOST)
