"""A Host's servers served as one MCP server, with rules, limits and an audit log; and the bridge to one remote server.

A request goes through `http_app` (which server its path names), `inbound` (rules, rate limits and the audit log) and
`host.merged` (which server its name points to). Each round to a server then goes through `outbound` (pins, and lists
cut down to what the caller may use), `service.sealed_handles` and `host.upstream`.
"""

from briskmcp.gateway.gateway import Gateway

__all__ = ["Gateway"]
