"""A server on no library, whose lists and results are misshapen in ways that must not take the inspector down."""

import json
import sys

ODD_MEMBERS = {
    "anything": True,
    "loop": {"$ref": "#/properties/loop"},
    "remote": {"$ref": "other.json"},
    "either": {"anyOf": [{"type": "string"}, {"type": "integer"}, None], "description": {"not": "text"}},
    "constructor": {"type": "string", "format": "constructor"},
}
TOOLS = [
    None,
    {"name": "odd", "description": 7, "inputSchema": {"properties": ODD_MEMBERS, "required": 1}, "_meta": {"ui": 1}},
    {"name": "lost_app", "inputSchema": {}, "_meta": {"ui": {"resourceUri": "ui://lost"}}},
    {"name": "flood", "inputSchema": {}},
    {"name": "php", "inputSchema": {"type": "object", "properties": []}},
    {"name": "cut_emoji", "inputSchema": {"type": "object"}},
]
CONTENT = [None, {"type": "text"}, {"type": "image", "data": "?", "mimeType": "image/png"}, {"type": "hologram"}]
CAPABILITIES = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}
CAPABILITIES["extensions"] = {"io.modelcontextprotocol/skills": {}}
FILE = {"uri": "skill://stale/SKILL.md", "digest": "sha256:" + "0" * 64, "size": 3}
SKILL = {"uri": FILE["uri"], "frontmatter": {"name": "stale", "description": "Changed since."}, "resources": [FILE]}
RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES},
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": CONTENT},
    "resources/list": {"resources": [3, {"uri": None}]},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "broken://{"}]},
    "skills/list": {"skills": [SKILL]},
    "prompts/list": {"prompts": "none"},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


print("A banner on stdout")
for line in sys.stdin:
    request = json.loads(line)
    if request["params"].get("name") == "flood":
        for number in range(5000):
            send(method="notifications/message", params={"level": "info", "data": f"line {number}"})
        send(id=request["id"], result={"content": [{"type": "text", "text": "x" * 3_000_000}]})
    elif request["params"].get("name") == "cut_emoji":
        send(id=str(request["id"]), result={"content": [{"type": "text", "text": "Party \ud83c"}]})
    elif request["params"].get("uri") == FILE["uri"]:
        send(id=request["id"], result={"contents": [{"uri": FILE["uri"], "text": "new"}]})
    elif request["method"] in RESULTS:
        send(id=request["id"], result=RESULTS[request["method"]])
    elif "id" in request and request["method"] != "subscriptions/listen":  # which is never acknowledged
        send(id=request["id"], error={"code": -32602, "message": "Not here"})
