"""A Chat Completions message, put together from a stream's deltas in the shape that its endpoint takes back."""

import os
from contextlib import suppress
from typing import Any

from briskmcp.protocol.codec import encode, parse
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import DEFAULT_LIMITS

# Endpoints of models that reason refuse a conversation from which that is missing.
_REASONING_TEXTS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_opaque")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")
# The member in which each type of part goes on in the next delta.
_CONTINUED_IN = {"text": "text", "thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


def _extend(parts: list[JSON], pieces: list[JSON]) -> None:
    for piece in pieces:
        last, member = parts[-1] if parts else {}, _CONTINUED_IN.get(piece.get("type", ""))
        is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if member is None or not is_same or last.get("signature"):  # a signature ends the part that it signs
            parts.append(piece)
            continue
        last |= {key: value for key, value in piece.items() if value and key != member}
        if isinstance(more := piece.get(member), list):
            _extend(last.setdefault(member, []), more)
        elif more:
            last[member] = (last.get(member) or "") + more


def _text_in(parts: list[JSON]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def for_history(message: JSON) -> JSON:
    """An endpoint's chat template parses the arguments of earlier calls, so bad ones would fail every later request."""
    calls = [
        call | {"function": call["function"] | {"arguments": _object_or_empty(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | ({"tool_calls": calls} if calls else {})


def _object_or_empty(arguments: str) -> str:
    with suppress(MCPError):
        if isinstance(parse(arguments.encode(), DEFAULT_LIMITS), dict):
            return arguments
    return "{}"


class StreamedMessage:
    """A delta of the wrong shape raises an AttributeError, a LookupError or a TypeError."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._content: list[JSON] = []
        self._reasoning: JSON = {}
        self._calls: list[JSON] = []
        self._by_index: dict[Any, JSON] = {}

    def add(self, delta: JSON) -> str:
        """Returns the text in it that is for the user."""
        for name in _REASONING_TEXTS:
            if isinstance(piece := delta.get(name), str):
                self._reasoning[name] = self._reasoning.get(name, "") + piece
        for name in _REASONING_LISTS:
            if pieces := delta.get(name):
                _extend(self._reasoning.setdefault(name, []), pieces)
        for position, call in enumerate(delta.get("tool_calls") or ()):
            self._add_call({"index": position, **call})
        content = delta.get("content") or delta.get("refusal") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        text = _text_in(parts)
        _extend(self._content, parts)
        return text

    def _add_call(self, delta: JSON) -> None:
        call = self._by_index.get(delta.get("index"))
        function = delta.get("function") or {}
        # Some endpoints give every call the same index, or none; then a new id with a name begins the next.
        if call is None or (function.get("name") and delta.get("id") not in (None, "", call["id"])):
            call = {"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": {"name": "", "arguments": ""}}
            self._calls.append(call)
            self._by_index[delta.get("index")] = call
        # Members that we do not know go back as they came: Gemini signs its calls in one.
        call |= {key: value for key, value in delta.items() if value and key not in ("index", "function")}
        arguments = function.get("arguments") or ""
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else encode(arguments).decode()

    def as_choice(self) -> JSON:
        is_text = all(part.get("type") == "text" for part in self._content)
        message = {"role": "assistant", "content": _text_in(self._content) if is_text else self._content}
        calls = {"content": message["content"] or None, "tool_calls": self._calls} if self._calls else {}
        return {"message": message | self._reasoning | calls, "finish_reason": self.finish_reason}
