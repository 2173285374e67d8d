"""A server behind an OAuthProxy, whose one user has logged in at another replica."""

from libraries import TRANSPORT, MCPServer, serve

from briskmcp import OAuthProxy

app = {"client_id": "app", "client_secret": "secret", "allow": "anyone"}
mcp = MCPServer("notes", auth=OAuthProxy(issuer="http://127.0.0.1:1", base_url=f"http://127.0.0.1:{TRANSPORT}", **app))


@mcp.tool
async def add(a: int, b: int) -> int:
    return a + b


if __name__ == "__main__":
    serve(mcp)
