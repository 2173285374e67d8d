"""Many servers as one: config files, supervision, and the formats of model APIs."""

from briskmcp.lazy import lazy_names

# Type checkers read the same names from __init__.pyi.
__getattr__ = lazy_names(
    globals(),
    {
        "host.config.load": "ConfigError load_config",
        "host.consent": "ToolCall",
        "host.host": "Host",
        "host.upstream": "ServerStatus",
    },
)
