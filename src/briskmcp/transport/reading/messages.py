"""From a server's bytes to its messages. `results.py` reads what a reply holds, since that takes the request."""

import json
from typing import Any

from briskmcp.protocol import meta, methods
from briskmcp.protocol.codec import parse
from briskmcp.protocol.errors import INTERNAL_ERROR, PARSE_ERROR, MCPError, clip
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.limits import Limits
from briskmcp.transport.reading.oddities import Notes, Oddities
from briskmcp.transport.reading.shapes import read_params
from briskmcp.transport.reading.values import UnfitError, kind_of, read_integer

_REPLY = "a reply"
_START_OF_A_MESSAGE = b'{"jsonrpc"'
# Of a sentence, a progress meter, and a terminal's title.
_ENDS_OF_STRAY_OUTPUT = (b".", "…".encode(), b"!", b"%", b"\r", b"\a")


def read_messages(data: bytes, limits: Limits, oddities: Oddities) -> list[JSON]:
    """Those in one line, event or body. One with a `method` has `params`, and any other is taken for a reply.

    Raises:
        MCPError: It is not JSON, or passes a limit.
    """
    try:
        value = parse(data, limits)
    except MCPError as error:
        if error.code != PARSE_ERROR or (mended := _as_strict_json(data, notes := Notes())) is None:
            raise
        value = parse(mended, limits)
        oddities.add("a message", notes)
    if type(value) is dict:
        return [value] if _make_fit(value, oddities) else []
    batch = value if type(value) is list else ()
    return [item for item in batch if type(item) is dict and _make_fit(item, oddities)]


def _after_stray_output(data: bytes) -> int:
    """Where the message starts that follows a `print` with no line break, or 0.

    A log line that quotes a message, such as `Received: {...}`, looks much the same. To read that one would answer
    a call with the echo of another message, so only text that ends as no label does is passed over.
    """
    start = data.find(_START_OF_A_MESSAGE)
    return start if start > 0 and data[:start].endswith(_ENDS_OF_STRAY_OUTPUT) else 0


def _as_strict_json(data: bytes, notes: Notes) -> bytes | None:
    """What the usual libraries write, though JSON in UTF-8 does not allow it."""
    if not data.lstrip().startswith((b"{", b"[{")) and (start := _after_stray_output(data)):
        data = data[start:]
        notes.repaired("has other output before it, which was passed over")
    constants: set[str] = set()
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"), strict=False, parse_constant=constants.add)
        # JavaScript's slice() cuts an emoji in two. In UTF-16, decoding finds the halves that have no other.
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    except (ValueError, RecursionError):
        return None
    if constants:
        notes.lost(f"holds {' and '.join(sorted(constants))}, which JSON cannot carry; null stands there")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        notes.lost("holds half a surrogate pair, or bytes that are not UTF-8; U+FFFD stands there")
    if not notes:
        notes.repaired("has a byte order mark or a bare control character")
    return text.encode()


def _make_fit(message: JSON, oddities: Oddities) -> bool:
    """False for a notification that cannot be read."""
    notes, method = Notes(), message.get("method")
    if method is None or "result" in message or "error" in message:
        _read_reply(message, notes)
        subject, fits = _REPLY, True
    elif type(method) is str:
        subject, fits = clip(method, 60)[1:-1], _read_request(message, method, notes)
    else:
        return False
    if notes:
        oddities.add(subject, notes)
    return fits


def _read_own_id(holder: JSON, member: str, notes: Notes) -> None:
    """Our ids and tokens are integers, and some servers keep every id as text."""
    if type(holder.get(member)) in (str, float):
        noted = len(notes)
        try:
            holder[member] = read_integer(holder[member], notes)
        except UnfitError:
            del notes[noted:]
        notes.place(noted, f".{member}")


def _read_reply(reply: JSON, notes: Notes) -> None:
    reply.pop("method", None)
    _read_own_id(reply, "id", notes)
    if "id" not in reply and "jsonrpc" not in reply:
        return  # such as the body of an OAuth error
    if error := reply.get("error"):
        # Servers with one class for both kinds of reply write both members.
        if type(error) is dict and error.get("code") == 0 and not error.get("message") and "result" in reply:
            return
        reply.pop("result", None)
        reply["error"] = _read_error(error, notes)
    elif type(result := reply.get("result", {})) is not dict and result in (None, []):
        reply["result"] = {}
        notes.repaired(f"is {kind_of(result)}, and was taken as an empty object", ".result")


def _read_error(error: Any, notes: Notes) -> JSON:
    if type(error) is not dict:
        notes.repaired(f"is {kind_of(error)}, and was taken as the message of an internal error", ".error")
        return {"code": INTERNAL_ERROR, "message": str(error)}
    if type(code := error.get("code")) is not int:
        try:
            error["code"] = read_integer(code, Notes())
        except UnfitError:
            error |= {
                "code": INTERNAL_ERROR,
                "message": ": ".join(map(str, filter(None, (code, error.get("message"))))),
            }
        notes.repaired(f"is {kind_of(code)}, not an integer", ".error", ".code")
    return error


def _read_request(message: JSON, method: str, notes: Notes) -> bool:
    if message.get("id", 0) is None:
        del message["id"]
        notes.repaired("is null, and was taken as absent", ".id")
    try:
        params = message["params"] = read_params(method, message.get("params"), notes)
    except UnfitError as error:
        if "id" in message:  # it is refused where it would be answered, so that the server is not left waiting
            return type(message.setdefault("params", {})) is dict
        notes.clear()
        notes.lost(f"was left out: {error}")
        return False
    if method == methods.PROGRESS:
        _read_own_id(params, meta.PROGRESS_TOKEN, notes)
    elif "_meta" in params:
        _read_own_id(params["_meta"], meta.SUBSCRIPTION_ID, notes)
    return True
