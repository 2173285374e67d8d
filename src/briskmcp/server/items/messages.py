"""The messages that a prompt function returns."""

from briskmcp import types
from briskmcp.server.values.content import Audio, Image

Body = str | types.ContentBlock | Image | Audio


class Message:
    """One message of a prompt: text, a content block, an `Image` or an `Audio`, from the user or the assistant."""

    def __init__(self, content: Body, role: types.Role = "user") -> None:
        if role not in ("user", "assistant"):
            raise ValueError(f"A message's role is 'user' or 'assistant', not {role!r}")
        self.role = role
        self.content = types.TextContent(text=content) if isinstance(content, str) else content


class UserMessage(Message):
    """A prompt's message in the user's voice."""


class AssistantMessage(Message):
    """A prompt's message in the assistant's voice, such as the beginning of its reply."""

    def __init__(self, content: Body, role: types.Role = "assistant") -> None:
        super().__init__(content, role)
