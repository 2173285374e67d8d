"""A stdio server written by hand, whose kind is its argument.

`pages` lists for ever, `large` and `tardy` list so, `noisy` floods stderr, and `slow` has a slow pattern.
`late` logs, in each call, the words of earlier ones.
"""

import json
import sys
import time

kind, earlier_words = sys.argv[1], []
WORDS = {"type": "array", "items": {"type": "string", "pattern": r"^(?:(a*)*\1(?=b)|a+c)$"}}


def result_of(method, params):
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list" and kind == "pages":
        page = int(params.get("cursor", 0)) + 1
        tool = {"name": f"tool{page}", "description": "x" * 5_000_000, "inputSchema": {"type": "object"}}
        return {"tools": [tool], "nextCursor": str(page)}
    if method == "tools/list" and kind == "large":
        return {"tools": [{"name": "go", "description": "x" * 15_000_000, "inputSchema": {"type": "object"}}]}
    if method == "tools/list":
        time.sleep(0.05 if kind == "tardy" else 0)
        output = {"outputSchema": {"type": "object", "properties": {"words": WORDS}}} if kind == "slow" else {}
        return {"tools": [{"name": "go", "inputSchema": {"type": "object"}, **output}]}
    if method == "tools/call" and kind == "noisy":
        sys.stderr.write("a line of noise\n" * 1_000_000)
        sys.stderr.flush()
    if method == "tools/call" and kind == "late":
        for word in earlier_words:
            log = {"level": "info", "data": word}
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": log}), flush=True)
        earlier_words.append(params["arguments"]["word"])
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
