"""Reading content blocks. One that cannot be read becomes text, so that the model knows that it was there."""

import binascii
import re
from typing import Any

from briskmcp.protocol.codec import base64_text, encode
from briskmcp.protocol.handler import JSON
from briskmcp.transport.reading.oddities import Notes
from briskmcp.transport.reading.values import Reader, UnfitError, kind_of

_DATA_URI = re.compile(r"data:([^,;]{0,100})(?:;[^,;]{0,100})*?;base64,")
_FROM_URL_ALPHABET = str.maketrans("-_", "+/", " \t\r\n=")
# How each kind of file begins, in Base64.
_IMAGE_TYPES = {"iVBOR": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_MAX_QUOTED_BYTES = 2000


def text_block(text: str) -> JSON:
    return {"type": "text", "text": text}


def read_any_text(value: Any, notes: Notes) -> str:
    """For the text of a block or a resource, where many servers put their data itself."""
    if type(value) is str:
        return value
    notes.repaired(f"is {kind_of(value)}, and was taken as its JSON")
    return encode(value).decode()


def read_base64(value: Any, notes: Notes) -> str:
    import pybase64

    if type(value) is not str:
        raise UnfitError(f"is {kind_of(value)}, not Base64")
    try:
        pybase64.b64decode(value, validate=True)
    except (binascii.Error, ValueError):
        start = found.end() if (found := _DATA_URI.match(value)) else 0
        bare = value[start:].translate(_FROM_URL_ALPHABET)
        try:
            value = base64_text(pybase64.b64decode(bare + "=" * (-len(bare) % 4), validate=True))
        except (binascii.Error, ValueError):
            raise UnfitError("is not Base64") from None
        notes.repaired("is not plain Base64, and was written as that")
    return str(value)


def supply_media_type(block: JSON, notes: Notes) -> None:
    if block.get("mimeType") or type(data := block.get("data")) is not str:
        return
    found = _DATA_URI.match(data)
    images = _IMAGE_TYPES.items() if block.get("type") == "image" else ()
    if media_type := found[1] if found else next((kind for start, kind in images if data.startswith(start)), ""):
        block["mimeType"] = media_type
        notes.repaired("is missing, and was read from the data", ".mimeType")


def or_as_text(read_block: Reader) -> Reader:
    def read(value: Any, notes: Notes) -> Any:
        if type(value) is str:
            notes.repaired("is text, and was taken as a block of text")
            return text_block(value)
        if type(value) is dict and not value.get("type") and type(value.get("text")) is str:
            value["type"] = "text"
            notes.repaired("has no type, and was taken as a block of text")
        noted = len(notes)
        try:
            return read_block(value, notes)
        except UnfitError as error:
            if value is None or value in ({}, [], {"type": "text"}):
                raise
            del notes[noted:]
            return _as_text(value, error, notes)

    return read


def _holds_bytes(block: Any) -> bool:
    if type(block) is not dict:
        return False
    holder = resource if type(resource := block.get("resource")) is dict else block
    return type(holder.get("blob")) is str or type(holder.get("data")) is str


def _as_text(block: Any, error: UnfitError, notes: Notes) -> JSON:
    text = encode(block)
    # Bytes would flood a model, and tell it nothing.
    if len(text) > _MAX_QUOTED_BYTES and _holds_bytes(block):
        notes.lost(f"was left out: {error}")
        return text_block(f"[A block of {len(text):,} bytes was left out here: {error}]")
    notes.lost(f"was turned into a text of its JSON: {error}")
    return text_block(text.decode())
