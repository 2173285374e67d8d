"""The ceiling: an ASGI app on the same server that reads the request and sends fixed bytes."""

import sys

import uvicorn

from briskmcp.service.runner import uvicorn_options

BODY = b'{"jsonrpc":"2.0","id":1,"result":{"structuredContent":{"result":1234}}}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]


async def app(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": BODY})


uvicorn.run(app, port=int(sys.argv[2]), **{**uvicorn_options(None), "lifespan": "off"})
