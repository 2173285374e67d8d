"""A server on no library that sends exactly what it is told to: python odd.py SCRIPT.json, or `app(script)` over HTTP.

A script has each method's result. A text in its place is sent as it stands, with the request's id for `ID`; a number
is an HTTP status. `tools/call NAME`, `tools/list CURSOR` and `initialize REVISION` are for those requests alone.
"""

import json
import sys
from pathlib import Path

CAPABILITIES = {"tools": {}, "prompts": {}, "resources": {}, "logging": {}}
GREETINGS = {
    "modern": {"server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES}},
    "older": {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": CAPABILITIES,
            "serverInfo": {"name": "odd", "version": "1"},
        }
    },
}


def reply_to(script, request):
    params = request.get("params") or {}
    detail = params.get("cursor", params.get("name", params.get("protocolVersion")))
    told = script.get(f"{request['method']} {detail}", script.get(request["method"]))
    if isinstance(told, str):
        return told.replace("ID", json.dumps(request["id"])).encode("utf-8", "surrogateescape")
    if isinstance(told, int):
        return told
    outcome = {"error": {"code": -32601, "message": "No such method"}} if told is None else {"result": told}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode()


def app(script, content_type=None, accepted=202):
    from starlette.requests import Request
    from starlette.responses import Response

    async def serve(scope, receive, send):
        if scope["type"] != "http":
            return
        request = await Request(scope, receive).json() if scope["method"] == "POST" else None
        reply = 405 if request is None else reply_to(script, request) if "id" in request else accepted
        if isinstance(reply, int):
            response = Response(b"" if reply < 300 else b"<h1>Sorry</h1>", reply)
        else:
            kind = "text/event-stream" if reply.startswith((b"data:", b"event:")) else "application/json"
            response = Response(reply, media_type=content_type or kind)
        await response(scope, receive, send)

    return serve


if __name__ == "__main__":
    script = json.loads(Path(sys.argv[1]).read_text())
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "method" in request:
            sys.stdout.buffer.write(reply_to(script, request) + b"\n")
            sys.stdout.flush()
