"""What the tests of composed servers share."""

from briskmcp import AccessToken, types
from tests.support.wire import text_of

FORM = {"type": "object", "properties": {"why": {"type": "string"}}}


def user(name, *scopes):
    return AccessToken(token="", client_id=name, scopes=list(scopes))


def because(why):
    return lambda context, params: types.ElicitResult(action="accept", content={"why": why})


async def tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def said(client, name, /, **arguments):
    return text_of(await client.call_tool(name, arguments))
