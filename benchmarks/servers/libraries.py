"""One server file for three libraries: python FILE LIBRARY (stdio | PORT) TOOLS.

briskmcp runs on its default settings, and each peer on its fastest documented ones.
"""

import os
import sys

LIBRARY, TRANSPORT, TOOLS = sys.argv[1], sys.argv[2], int(sys.argv[3])

if LIBRARY == "briskmcp":
    from briskmcp import Context, Image, MCPServer
elif LIBRARY == "mcp":
    from mcp.server.mcpserver import Context, Image, MCPServer
else:
    from fastmcp import Context, FastMCP as MCPServer
    from fastmcp.utilities.types import Image

__all__ = ["LIBRARY", "TOOLS", "TRANSPORT", "Context", "Image", "MCPServer", "serve"]


def serve(server):
    if TRANSPORT == "stdio":
        server.run(**({"show_banner": False} if LIBRARY == "fastmcp" else {}))
    elif LIBRARY == "briskmcp":
        server.run(transport="streamable-http", port=int(TRANSPORT))
    else:
        import logging

        import uvicorn

        # The peers get the same fast loop and parser, and log no line for each request either.
        logging.disable(logging.INFO)
        make_app = server.http_app if LIBRARY == "fastmcp" else server.streamable_http_app
        app = make_app(max_request_body_size=32 * 2**20, json_response="STREAMS" not in os.environ)
        quiet = {"access_log": False, "server_header": False, "proxy_headers": False}
        uvicorn.run(app, port=int(TRANSPORT), loop="uvloop", http="httptools", **quiet)
