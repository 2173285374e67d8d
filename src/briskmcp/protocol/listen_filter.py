"""The `notifications` member of `subscriptions/listen`, as every server of ours reads it."""

from briskmcp.protocol.errors import invalid_params
from briskmcp.protocol.handler import JSON, Request
from briskmcp.protocol.limits import Limits
from briskmcp.protocol.methods import LIST_FILTERS

URIS, TASK_IDS = "resourceSubscriptions", "taskIds"


def filter_of(request: Request) -> JSON:
    """Raises MCPError if the request has none."""
    requested = request.params.get("notifications")
    if not isinstance(requested, dict):
        raise invalid_params("subscriptions/listen needs a `notifications` object")
    return requested


def lists_in(requested: JSON) -> JSON:
    """The part of a filter that asks for changes of lists."""
    return {member: True for member in LIST_FILTERS if requested.get(member) is True}


def names_in(requested: JSON, member: str, limits: Limits) -> list[str]:
    """A member that lists names, without repeats. Raises MCPError if it is malformed or too long."""
    names, limit = requested.get(member) or [], limits.max_subscriptions
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise invalid_params(f"notifications.{member} must be a list of strings")
    if len(names) > limit:
        raise invalid_params(f"notifications.{member} has more than {limit} entries (Limits.max_subscriptions)")
    return list(dict.fromkeys(names))
