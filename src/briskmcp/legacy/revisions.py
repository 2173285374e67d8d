"""The older revisions, and the names that only they have. Revisions are dates, so they compare as strings."""

from typing import Any

from briskmcp.protocol.handler import JSON

PREVIEW = "2024-10-07"  # never published, but some servers of the first revision give it as theirs
FIRST = "2024-11-05"
WITH_BATCHES = "2025-03-26"  # also brought Streamable HTTP, audio and tool annotations
WITH_STRUCTURE = "2025-06-18"  # structured output, resource links, titles, elicitation
LAST = "2025-11-25"  # icons, URL elicitation, titled choices
REVISIONS = (LAST, WITH_STRUCTURE, WITH_BATCHES, FIRST)

INITIALIZE = "initialize"
INITIALIZED = "notifications/initialized"
PING = "ping"
SET_LEVEL = "logging/setLevel"
SUBSCRIBE = "resources/subscribe"
UNSUBSCRIBE = "resources/unsubscribe"

RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042
SESSION_NOT_FOUND = -32001  # what the SDKs of that era send with their 404

SESSION_HEADER = "mcp-session-id"
VERSION_HEADER = "mcp-protocol-version"


def without(value: JSON, *members: str) -> JSON:
    return {key: item for key, item in value.items() if key not in members}


def without_tasks(declared: Any) -> JSON:
    """The capabilities that can cross between the eras. Each era has its own kind of task, and neither can."""
    given = {name: value for name, value in declared.items() if type(value) is dict} if type(declared) is dict else {}
    extensions = without(given.get("extensions", {}), "io.modelcontextprotocol/tasks")
    return without(given, "tasks", "extensions") | ({"extensions": extensions} if extensions else {})
