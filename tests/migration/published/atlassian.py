"""What is left to do by hand in mcp-atlassian, which overrides FastMCP's private methods and uses its OAuth proxy.

Each edit is a file, a regular expression and its replacement.
"""

# Its ASGI middleware puts each caller's token into the request's state, where the tools look for it.
_HTTP_REQUEST = """\
from contextvars import ContextVar

http_request = ContextVar("http_request", default=None)


def get_http_request():
    if http_request.get() is None:
        raise RuntimeError("Not on HTTP")
    return http_request.get()

"""
_KEEP_REQUEST = r"""        http_request.set(Request(scope_copy))
\g<0>"""

# It offers tools by their tags, which a listed tool does not have here.
_KEEP_TAGS = r"""    def add_tool(self, fn, name=None, *args, **options):
        vars(self).setdefault("tags", {})[name or fn.__name__] = set(options.get("tags", ()))
        super().add_tool(fn, name, *args, **options)

\g<0>"""
_FILTER = """\
    async def filter_tools(self, request, exchange, call_next):
        from briskmcp import MCPError, types

        def passes(check, name):
            service, _, own_name = name.partition("_")
            tags = {"jira": jira_mcp.tags, "confluence": confluence_mcp.tags}.get(service, {}).get(own_name, set())
            return check(name, SimpleNamespace(tags=tags), self._tool_filter_context())

        if request.method == "tools/call" and not passes(self._is_tool_authorized, request.params["name"]):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {request.params['name']}")
        result = await call_next(request, exchange)
        if request.method == "tools/list":
            result["tools"] = [tool for tool in result["tools"] if passes(self._is_tool_enabled, tool["name"])]
        return result

"""

# `run_async` does not pass through its `http_app`, which has the middleware.
_SERVE = """\
            import uvicorn

            app = main_mcp.http_app(final_path, transport=final_transport)
            uvicorn.run(app, host=final_host, port=final_port)
"""

_MAIN = "servers/main.py"
_PATHS = """\
from types import SimpleNamespace

fastmcp_settings = SimpleNamespace(streamable_http_path="/mcp", sse_path="/sse", message_path="/messages/")"""
BY_HAND = [
    *((file, r"^from fastmcp import settings as fastmcp_settings$", _PATHS) for file in ("__init__.py", _MAIN)),
    ("__init__.py", r"^ +asyncio\.run\(main_mcp\.run_async\(.*?\n(?=    except )", _SERVE),
    ("servers/dependencies.py", r"^def get_http_request\(.*?\n\n(?=\S)", _HTTP_REQUEST),
    (_MAIN, r"^        await self\.app\(scope_copy, ", _KEEP_REQUEST),
    (_MAIN, r'getattr\(req_context, "request", None\)', "http_request.get()"),
    (_MAIN, r"^from \.context import", r"from .dependencies import http_request\n\g<0>"),
    ("servers/error_handling.py", r"^    def tool\(", _KEEP_TAGS),
    (_MAIN, r"^    async def _list_tools_mcp\(.*?(?=^    def http_app)", _FILTER),
    (_MAIN, r"^main_mcp\.mount\(jira_mcp", r"main_mcp.middleware.append(main_mcp.filter_tools)\n\g<0>"),
    (_MAIN, r"^ +event_store=event_store,\n", ""),
    # What is left of FastMCP stands only in annotations, and in the OAuth proxy, which is off by default and goes.
    (_MAIN, r"^import base64$", r"from __future__ import annotations\n\n\g<0>"),
    (_MAIN, r"^from (fastmcp\S*|\S*\.(oauth_proxy|token_verifier|client_storage)) import [^\n]*\n", ""),
    (_MAIN, r"^    auth=_build_auth_provider\(\),\n", ""),
]
