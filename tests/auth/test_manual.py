from briskmcp import OAuth
from tests.auth.issuer import visit
from tests.support.docs import runs


@runs("docs/login.md", "auth=OAuth()")
async def test_the_first_example_lists_the_tools(example, server):
    await OAuth(redirect_handler=visit).login(server.url)
    example.replace("https://mcp.example.com/mcp", server.url)
    assert (await example.run_next()).stdout == "['whoami', 'write']\n"
