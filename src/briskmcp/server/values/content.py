"""Python values as content blocks. `json_data` is imported on first need, since it loads pydantic."""

from pathlib import Path
from typing import Any

from briskmcp import types
from briskmcp.protocol.codec import base64_text, encode, require_finite
from briskmcp.protocol.handler import JSON
from briskmcp.server.values.errors import InvalidOutputError


class _Media:
    _kind = ""
    _default_format = ""
    _aliases = {"jpg": "jpeg", "svg": "svg+xml", "mp3": "mpeg", "m4a": "mp4"}

    def __init__(self, path: str | Path | None = None, data: bytes | None = None, format: str | None = None) -> None:
        if (path is None) == (data is None):
            raise ValueError(f"{type(self).__name__} takes either path= or data=")
        self.path = None if path is None else Path(path)
        self.data = self.path.read_bytes() if self.path is not None else data or b""
        name = (format or (self.path and self.path.suffix[1:]) or self._default_format).lower()
        self.mime_type = f"{self._kind}/{self._aliases.get(name, name)}"

    def _fields(self) -> JSON:
        return {"type": self._kind, "data": base64_text(self.data), "mimeType": self.mime_type}


class Image(_Media):
    """An image to return from a tool, a prompt or a resource.

    Args:
        path: A file, which is read at once.
        data: The bytes, in place of `path`.
        format: Such as `"jpeg"`. By default the file's suffix, or else `"png"`.

    Attributes:
        path: The file, if it came from one.
        data: The bytes, wherever they came from.
        mime_type: Such as `"image/png"`.

    Raises:
        ValueError: Both `path` and `data` are given, or neither.
        OSError: The file cannot be read.
    """

    _kind, _default_format = "image", "png"

    def to_image_content(self) -> types.ImageContent:
        """Its block, for a result or a message that you put together by hand."""
        return types.ImageContent(**self._fields())


class Audio(_Media):
    """A sound to return from a tool, a prompt or a resource.

    Args:
        path: A file, which is read at once.
        data: The bytes, in place of `path`.
        format: Such as `"mp3"`. By default the file's suffix, or else `"wav"`.

    Attributes:
        path: The file, if it came from one.
        data: The bytes, wherever they came from.
        mime_type: Such as `"audio/wav"`.

    Raises:
        ValueError: Both `path` and `data` are given, or neither.
        OSError: The file cannot be read.
    """

    _kind, _default_format = "audio", "wav"

    def to_audio_content(self) -> types.AudioContent:
        """Its block, for a result or a message that you put together by hand."""
        return types.AudioContent(**self._fields())


CONTENT_CLASSES = (types.Content, types.ResourceLink, _Media)


def block_of(value: Any) -> JSON:
    """One block: content as it is, and any other value as text. Raises InvalidOutputError."""
    if isinstance(value, _Media):
        return value._fields()
    if isinstance(value, types.Content | types.ResourceLink):
        return wire_form(value)
    if isinstance(value, str):
        return {"type": "text", "text": value}
    from briskmcp.server.values.json_data import block_text

    return {"type": "text", "text": block_text(value)}


def blocks_of(value: Any) -> list[JSON]:
    """None gives no block, and a list one for each item. An empty list is text, so that the model sees an answer."""
    if isinstance(value, list | tuple) and value:
        nested = (blocks_of(item) if holds_content(item) else [block_of(item)] for item in value)
        return [block for blocks in nested for block in blocks]
    return [] if value is None else [block_of(value)]


def holds_content(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, CONTENT_CLASSES) for item in value)


def wire_form(value: types.Model) -> JSON:
    """A protocol object that a function returned, as plain data. Raises InvalidOutputError."""
    for field, name in (("structured_content", "result.structuredContent"), ("meta", "result._meta")):
        if (untyped := getattr(value, field, None)) is not None:
            from briskmcp.server.values.json_data import JsonWriter

            value = value.model_copy(update={field: JsonWriter().containers(untyped, name)})
    try:
        data = value.to_json()
    except (TypeError, ValueError) as error:
        raise InvalidOutputError(str(error)) from error
    check_finite(data)
    return data


def check_finite(value: Any) -> None:
    try:
        require_finite(value, "result")
    except ValueError as error:
        raise InvalidOutputError(str(error)) from None


def json_text(value: Any) -> str:
    """Any value as JSON text. Raises InvalidOutputError."""
    from briskmcp.server.values.json_data import to_data

    return text_of(to_data(value))


def text_of(data: Any) -> str:
    """What is JSON data already, as text."""
    try:
        return encode(data).decode()
    except UnicodeError as error:
        raise InvalidOutputError(f"the result cannot be written as UTF-8 JSON ({type(error).__name__})") from error
