"""Building and serving MCP servers."""

from briskmcp.lazy import lazy_names

# Type checkers read the same names from __init__.pyi.
__getattr__ = lazy_names(
    globals(),
    {
        "server.items.catalog": "CacheHint",
        "server.values.content": "Audio Image",
        "server.context": "Context get_context",
        "server.asking.elicitation": "AcceptedElicitation CancelledElicitation DeclinedElicitation ElicitationResult",
        "server.mcpserver": "MCPServer",
        "server.items.messages": "AssistantMessage Message UserMessage",
        "server.items.paths": "PathEscapeError ResourceSecurity safe_join",
        "service.rate_limit": "RateLimit",
        "server.signature.resolve": "Depends Elicit ListRoots Resolve Sample",
        "worker.seal": "RequestStateSecurity",
        "service.service": "Service",
        "service.http.guard": "TransportSecuritySettings",
    },
)
