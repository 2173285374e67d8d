"""The libraries that a project may use, their objects, and the new home of each name."""

from enum import Enum

from briskmcp import types


class Library(Enum):
    SDK1 = "the SDK 1.x"
    SDK2 = "the SDK 2.x"
    FASTMCP = "FastMCP"
    BRISKMCP = "briskmcp"


OLD_PACKAGES = ("mcp", "mcp_types", "fastmcp")

# The kinds of object that are followed through a project, by their class's name.
_KINDS = {
    "FastMCP": "server",
    "MCPServer": "server",
    "Server": "lowlevel",
    "Context": "context",
    "ServerSession": "context.session",
    "Client": "client",
    "McpError": "error",
    "MCPError": "error",
    "Middleware": "middleware",
    "ToolResult": "result",
}
# The same for functions, by what they return.
RETURNS = {"get_context": "context", "CurrentContext": "context", "get_server": "server"}

# The way to one object from another. `()` is a call, and `[]` an item.
SAME_AS = {
    "context.fastmcp": "server",
    "context.mcp_server": "server",
    "context.request_context.session": "context.session",
    "server.get_context()": "context",
    "server._mcp_server.request_context": "context.request_context",
    "lowlevel.request_context": "context.request_context",
    "server._tool_manager.get_tool()": "registered",
    "server._tool_manager.list_tools()[]": "registered",
    "server._tool_manager._tools[]": "registered",
    "server._tool_manager._tools.get()": "registered",
    "server._tool_manager._tools.values()[]": "registered",
    "server._tool_manager._tools.items()[]": "registered",
    "server.streamable_http_app()": "app",
    "server.sse_app()": "app",
    "server.http_app()": "app",
}

_SAME_NAME = """
    AcceptedElicitation AccessToken Apps AssistantMessage Audio AuthSettings CacheHint CancelledElicitation
    ConnectionClosedError Context DeclinedElicitation Depends Elicit ElicitationResult Image ListRoots MCPError
    MCPServer Message PathEscapeError RequestStateSecurity RequestTimeoutError Resolve ResourceCsp ResourceError
    ResourceNotFoundError ResourcePermissions ResourceSecurity Sample StaticTokenVerifier TokenVerifier ToolError
    TransportSecuritySettings UserMessage client_supports_apps get_access_token get_context safe_join
"""
_SDK_CLIENT = """
    CacheConfig Client ClientRequestContext PromptsListChanged ResourcesListChanged ResourceUpdated
    StdioServerParameters Subscription ToolsListChanged stdio_client streamable_http_client
"""
_HOMES = {name: f"briskmcp.{name}" for name in (_SAME_NAME + _SDK_CLIENT).split()} | {
    "FastMCP": "briskmcp.MCPServer",
    "Server": "briskmcp.MCPServer",
    "McpError": "briskmcp.MCPError",
    "FastMCPError": "briskmcp.ToolError",
    "PromptError": "briskmcp.ToolError",
    "ServerRequestContext": "briskmcp.Request",
    "CallNext": "briskmcp.Handler",
    "HandlerResult": "typing.Any",
    "AnyUrl": "pydantic.AnyUrl",
    "get_logger": "logging.getLogger",
    "Content": "briskmcp.types.ContentBlock",
    "ResourceReference": "briskmcp.types.ResourceTemplateReference",
    "ToolResult": "briskmcp.types.CallToolResult",
    "StarletteWithLifespan": "starlette.applications.Starlette",
}
_BY_PATH = {
    "mcp.types": "briskmcp.types",
    "mcp_types": "briskmcp.types",
    "fastmcp.server.lifespan.lifespan": "contextlib.asynccontextmanager",
}
# FastMCP's classes of these names work in another way than ours.
_UNLIKE_IN_FASTMCP = ("Client", "TokenVerifier", "CallNext", "CallToolResult")
_ITEM_CLASSES = ("Tool", "Prompt", "Resource", "ResourceTemplate", "PromptArgument")

# What a client that is not moved takes from its library. Agent frameworks take the SDK's parameters too.
_SESSIONS = ("ClientSession", "ClientSessionGroup", "sse_client", "streamablehttp_client")
CLIENT_NAMES = (*_SESSIONS, *_SDK_CLIENT.split())


def is_staying_client(path: str) -> bool:
    name = path.rpartition(".")[2]
    return is_old(path) and (name in _SESSIONS or path.startswith(("fastmcp.Client", "fastmcp.client.")))


def is_old(path: str) -> bool:
    return path.partition(".")[0] in OLD_PACKAGES


def library_of(path: str) -> Library | None:
    package, *parts = path.split(".")
    if package in ("briskmcp", "fastmcp"):
        return Library.BRISKMCP if package == "briskmcp" else Library.FASTMCP
    if package not in OLD_PACKAGES:
        return None
    return Library.SDK2 if {"mcpserver", "MCPServer", "MCPError"} & {*parts} else Library.SDK1


def kind_of(path: str) -> str | None:
    """What an instance of this class is."""
    if is_item_class(path):
        return "item"
    return None if library_of(path) is None else _KINDS.get(path.rpartition(".")[2])


def is_item_class(path: str) -> bool:
    """A high-level server's own class for a function, which has the name of a protocol object."""
    *parts, name = path.split(".")
    is_high_level = is_old(path) and bool({"fastmcp", "mcpserver"} & {*parts})
    return is_high_level and name.removeprefix("Function") in _ITEM_CLASSES


def new_home(path: str) -> str | None:
    """The dotted name that takes the place of one in an old library."""
    if not is_old(path) or is_item_class(path):
        return None
    module, _, name = path.rpartition(".")
    if library_of(path) is Library.FASTMCP and name in _UNLIKE_IN_FASTMCP:
        return None
    if path in _BY_PATH:
        return _BY_PATH[path]
    if name in _HOMES:
        return _HOMES[name]
    is_protocol_object = name[:1].isupper() and hasattr(types, name) and not module.startswith("mcp.server.auth")
    return f"briskmcp.types.{name}" if is_protocol_object else None
