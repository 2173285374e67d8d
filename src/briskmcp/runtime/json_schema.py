"""Validation against JSON Schemas that we did not generate."""

import asyncio
import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from briskmcp.protocol.codec import encode, weight_of
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

MAX_SCHEMA_SIZE = 1024 * 1024
_INLINE_SECONDS = 0.02
_NAME_BACKTRACKS = 1000
_EXPLAINED_WEIGHT = 512 * 1024
Check = Callable[[Any], str | None]


def compile_schema(schema: JSON, *, hide_values: bool = False, trusted: bool = True) -> Check:
    """A function that returns a value's first fault, or None. Raises ValueError for a schema that cannot be used."""
    import jsonschema_rs

    text = encode(schema)
    if len(text) > MAX_SCHEMA_SIZE:
        raise ValueError(f"the schema is larger than {MAX_SCHEMA_SIZE} bytes")
    # The verdict is quick, but finding the fault walks every path through the references, of which there may be 2**n.
    explains = trusted or not any(word in text for word in (b'"$ref"', b'"$dynamicRef"', b'"$recursiveRef"'))
    # A fault of these holds every fault of every alternative, at some kilobytes each.
    gathers = b'"anyOf"' in text or b'"oneOf"' in text
    options = {} if trusted or b'"pattern' not in text else _bounded_patterns()
    mask = "the value" if hide_values else None
    try:
        validator = jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch, mask=mask, **options)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None

    def check(value: Any) -> str | None:
        if validator.is_valid(value):
            return None
        try:
            if explains and not (gathers and weight_of(value) > _EXPLAINED_WEIGHT):
                validator.validate(value)  # unlike iter_errors, it stops at the first
        except jsonschema_rs.ValidationError as fault:
            place = ".".join(str(key)[:80] for key in fault.instance_path)
            said = fault.message if len(fault.message) <= 300 else f"{fault.message[:150]} ... {fault.message[-150:]}"
            return f"{place}: {said}" if place else said
        return "the value is not valid"

    return check


async def without_blocking(check: Check, value: Any, seconds: float | None) -> str | None:
    """`check(value)`, in a thread if its patterns turn out to be slow. Raises TimeoutError after `seconds` there."""
    quick = _Patience(time.monotonic() + _INLINE_SECONDS)
    fault = quick.run(check, value)
    if not quick.ran_out:
        return fault
    patient = _Patience(math.inf)
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.to_thread(patient.run, check, value)
    finally:
        patient.deadline = 0


class _Patience:
    """Past the deadline no pattern is tried, so the check ends quickly, with a verdict that must not be used."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.ran_out = False

    def run(self, check: Check, value: Any) -> str | None:
        reset = _patience.set(self)
        try:
            return check(value)
        finally:
            _patience.reset(reset)


_patience: ContextVar[_Patience | None] = ContextVar("briskmcp.patience", default=None)


class _Pattern:
    """The validator holds the GIL throughout. As a keyword of ours, `pattern` lets it go between two strings."""

    def __init__(self, parent_schema: JSON, pattern: Any, schema_path: Any) -> None:
        import jsonschema_rs

        self._pattern = pattern
        self._matches = jsonschema_rs.validator_for({"pattern": pattern}).is_valid

    def validate(self, instance: Any) -> None:
        if (patience := _patience.get()) is not None and time.monotonic() > patience.deadline:
            patience.ran_out = True
        elif not self._matches(instance):
            raise ValueError(f"{clip(instance)} does not match {clip(self._pattern)}")


def _bounded_patterns() -> dict[str, Any]:
    import jsonschema_rs

    # The options are for `patternProperties`, which no keyword of ours can replace.
    return {"keywords": {"pattern": _Pattern}, "pattern_options": jsonschema_rs.FancyRegexOptions(_NAME_BACKTRACKS)}


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError("a $ref or dialect outside the schema is never fetched")
