"""The facts about each method, in one table."""

from typing import NamedTuple

from briskmcp.protocol.handler import JSON


class Method(NamedTuple):
    name_param: str | None = None  # mirrored in the Mcp-Name header
    cacheable: bool = False
    may_ask: bool = False  # may be answered with input_required
    capability: str | None = None  # the server capability that offers it
    items: str | None = None  # the member that holds a list's page
    changed_by: str | None = None  # the notification that outdates a cached result


LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
LOG_MESSAGE = "notifications/message"
TOOLS_CHANGED = "notifications/tools/list_changed"
PROMPTS_CHANGED = "notifications/prompts/list_changed"
RESOURCES_CHANGED = "notifications/resources/list_changed"
RESOURCE_UPDATED = "notifications/resources/updated"

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
LIST_ROOTS = "roots/list"


def _listing(capability: str, items: str, changed_by: str) -> Method:
    return Method(cacheable=True, capability=capability, items=items, changed_by=changed_by)


METHODS = {
    "server/discover": Method(cacheable=True),
    "tools/list": _listing("tools", "tools", TOOLS_CHANGED),
    "tools/call": Method("name", may_ask=True, capability="tools"),
    "prompts/list": _listing("prompts", "prompts", PROMPTS_CHANGED),
    "prompts/get": Method("name", may_ask=True, capability="prompts"),
    "resources/list": _listing("resources", "resources", RESOURCES_CHANGED),
    "resources/templates/list": _listing("resources", "resourceTemplates", RESOURCES_CHANGED),
    "resources/read": Method("uri", cacheable=True, may_ask=True, capability="resources", changed_by=RESOURCE_UPDATED),
    "completion/complete": Method(capability="completions"),
    LISTEN: Method(),
    "tasks/get": Method("taskId"),
    "tasks/update": Method("taskId"),
    "tasks/cancel": Method("taskId"),
    "skills/list": Method(cacheable=True, items="skills"),
    "resources/directory/read": Method(items="resources"),
}
UNKNOWN = Method()

# The boolean members of a listen filter, and the notification that each asks for.
LIST_FILTERS = {
    "toolsListChanged": TOOLS_CHANGED,
    "promptsListChanged": PROMPTS_CHANGED,
    "resourcesListChanged": RESOURCES_CHANGED,
}


def is_safe_to_repeat(method: str) -> bool:
    """A method that may ask runs a user's function, and an unknown one may do anything."""
    return method in METHODS and not METHODS[method].may_ask


def name_of(method: str, params: JSON) -> str | None:
    """The tool, prompt, resource or task that a request is about."""
    member = METHODS.get(method, UNKNOWN).name_param
    name = None if member is None else params.get(member)
    return name if type(name) is str else None
