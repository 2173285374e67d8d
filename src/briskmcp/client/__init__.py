"""Calling MCP servers."""

from briskmcp.lazy import lazy_names

# Type checkers read the same names from __init__.pyi.
__getattr__ = lazy_names(
    globals(),
    {
        "client.blocking": "BlockingClient",
        "client.cache": "CacheConfig",
        "client.callbacks": "ClientRequestContext Notification",
        "client.client": "Client",
        "client.stdio": "stdio_client",
        "client.streamable_http": "streamable_http_client",
        "client.subscriptions": (
            "EventsMissed PromptsListChanged ResourceUpdated ResourcesListChanged Subscription ToolsListChanged"
        ),
        "transport.stdio.child": "StdioServerParameters",
    },
)
