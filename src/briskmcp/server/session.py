"""`ctx.session`: the official SDK's spellings of what a Context does."""

from collections.abc import Coroutine, Sequence
from typing import Any, Unpack

from briskmcp import types
from briskmcp.server.base_context import BaseContext, SamplingOptions


class Session:
    """There is no session behind it. A request's own stream carries all that it sends, so no id is needed.

    Attributes:
        list_roots: `Context.list_roots`.
        send_tool_list_changed: `Context.notify_tools_changed`.
        send_prompt_list_changed: `Context.notify_prompts_changed`.
        send_resource_list_changed: `Context.notify_resources_changed`.
        send_resource_updated: `Context.notify_resource_updated`.
    """

    def __init__(self, context: BaseContext) -> None:
        self._context = context
        self.list_roots = context.list_roots
        self.send_tool_list_changed = context.notify_tools_changed
        self.send_prompt_list_changed = context.notify_prompts_changed
        self.send_resource_list_changed = context.notify_resources_changed
        self.send_resource_updated = context.notify_resource_updated

    def create_message(
        self,
        messages: Sequence[types.SamplingMessage],
        *,
        max_tokens: int = 1024,
        related_request_id: object = None,
        **options: Unpack[SamplingOptions],
    ) -> Coroutine[Any, Any, types.CreateMessageResult]:
        """`Context.sample`."""
        return self._context.sample(messages, max_tokens=max_tokens, **options)

    def send_log_message(
        self, level: types.LoggingLevel, data: Any, logger: str | None = None, related_request_id: object = None
    ) -> Coroutine[Any, Any, None]:
        """`Context.log`."""
        return self._context.log(level, data, logger_name=logger)

    @property
    def client_capabilities(self) -> types.ClientCapabilities:
        """`Context.client_capabilities`."""
        return self._context.client_capabilities

    def check_client_capability(self, capability: types.ClientCapabilities) -> bool:
        """Whether the client declares all that `capability` holds."""
        return _covers(self.client_capabilities.to_json(), capability.to_json())


def _covers(declared: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return wanted is False or bool(declared == wanted)
    return isinstance(declared, dict) and all(_covers(declared.get(key), part) for key, part in wanted.items())
