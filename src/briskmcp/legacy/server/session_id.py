"""A session id carries the client's greeting, so any replica can serve it, even after a restart.

It is not signed, because it grants nothing: all that it holds is what the client said of itself, and could say
again in a new `initialize`. What does need protecting (calls, questions, subscriptions) is filed under a hash of the
id together with the verified principal, so it takes both to reach it. The check value tells an id that was damaged,
or issued to somebody else, from a good one.
"""

import base64
import hashlib
import os
from typing import NamedTuple

import msgspec

from briskmcp.legacy.server.session import QUESTION_FEATURES, Greeting, read_greeting
from briskmcp.protocol.codec import encode

MAX_LENGTH = 1024  # well inside the 4 KiB that proxies allow for all the headers of a response
_MAX_GREETING = 640
_FORMAT = "1"
_APPS = "io.modelcontextprotocol/ui"


class Content(NamedTuple):
    """What an id carries."""

    nonce: str
    issued: float  # by the store's clock
    greeting: Greeting


_decode = msgspec.json.Decoder(Content).decode


def key_of(session_id: str, owner: str) -> str:
    return hashlib.sha256(encode([owner, session_id])).hexdigest()[:32]


def issue(greeting: Greeting, owner: str, now: float) -> str:
    """`now` is the time by the store's clock."""
    content = encode(Content(os.urandom(16).hex(), round(now, 2), _shortened(greeting)))
    body = f"{_FORMAT}.{base64.urlsafe_b64encode(content).rstrip(b'=').decode()}"
    return f"{body}.{key_of(body, owner)[:12]}"


def read(session_id: str, owner: str) -> Content | None:
    """None unless it is an id of ours, for this owner."""
    body, _, check = session_id.rpartition(".")
    if len(session_id) > MAX_LENGTH or not body.startswith(_FORMAT + ".") or check != key_of(body, owner)[:12]:
        return None
    try:
        nonce, issued, greeting = _decode(base64.urlsafe_b64decode(body[2:] + "=="))
    except (ValueError, msgspec.DecodeError):
        return None
    # A client can make an id of its own, so it is read with the same care as an `initialize`.
    params = {"protocolVersion": greeting.version, "capabilities": greeting.capabilities, "clientInfo": greeting.info}
    return Content(nonce, issued, read_greeting(params))


def _shortened(greeting: Greeting) -> Greeting:
    """The most of the greeting that fits."""
    declared, info = greeting.capabilities, greeting.info
    short_info = info and {key: info[key][:48] for key in ("name", "version")}
    questions = {name: declared[name] for name in QUESTION_FEATURES if name in declared}
    extensions = declared.get("extensions", {})
    choices = [(declared, info), (declared, short_info)]
    if extensions:
        choices.append(({**questions, "extensions": extensions}, short_info))
    if _APPS in extensions:
        choices.append(({**questions, "extensions": {_APPS: extensions[_APPS]}}, short_info))
    candidates = (Greeting(greeting.version, *choice) for choice in [*choices, (questions, short_info)])
    return next((c for c in candidates if len(encode(c)) <= _MAX_GREETING), Greeting(greeting.version, questions))
