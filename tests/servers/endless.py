"""A stdio server written by hand. `pages` lists for ever, `noisy` floods stderr, and `slow` has a slow pattern."""

import json
import sys

kind = sys.argv[1]
WORDS = {"type": "array", "items": {"type": "string", "pattern": r"^(?:(a*)*\1(?=b)|a+c)$"}}


def result_of(method, params):
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list" and kind == "pages":
        page = int(params.get("cursor", 0)) + 1
        tool = {"name": f"tool{page}", "description": "x" * 5_000_000, "inputSchema": {"type": "object"}}
        return {"tools": [tool], "nextCursor": str(page)}
    if method == "tools/list":
        output = {"outputSchema": {"type": "object", "properties": {"words": WORDS}}} if kind == "slow" else {}
        return {"tools": [{"name": "go", "inputSchema": {"type": "object"}, **output}]}
    if method == "tools/call" and kind == "noisy":
        sys.stderr.write("a line of noise\n" * 1_000_000)
        sys.stderr.flush()
    if method == "tools/call":
        arguments = params.get("arguments") or {}
        return {"content": [], "structuredContent": {"words": [arguments.get("word")] * arguments.get("times", 0)}}
    return None


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = result_of(request["method"], request.get("params", {}))
        outcome = {"error": {"code": -32601, "message": "Unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
