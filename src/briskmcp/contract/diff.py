"""What changed between two definitions of an item, and what that means for its callers."""

import difflib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from briskmcp import types
from briskmcp.contract.cases import CaseReader
from briskmcp.contract.changes import Change, Verdict, canonical, gravest_first, named, remarks, went
from briskmcp.contract.inclusion import Inclusion
from briskmcp.contract.keywords import CannotJudgeError, Document, say_the_same
from briskmcp.protocol.handler import JSON

# The value by which each hint makes a promise. Absent, it makes none.
_PROMISES = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
_FOLLOW_FROM_READ_ONLY = {"destructiveHint", "idempotentHint"}
_WORDS = frozenset("description icons name size title".split())
# A member that has another shape, as a tool's own `arguments` may, is one that the specification does not define.
_JUDGED: dict[str, Any] = {
    **dict.fromkeys(("_meta", "annotations", "inputSchema", "outputSchema"), dict),
    "arguments": list[types.PromptArgument],
    "mimeType": str,
}


def changes_of(old: JSON | None, new: JSON | None) -> list[Change]:
    """Of a tool, resource, template or prompt, the gravest first. None stands for one that is not there."""
    if old is None or new is None:
        return [Change("safe", "", "was added") if old is None else Change("breaks", "", "was removed")]
    (old, old_rest), (new, new_rest) = _sorted_out(old), _sorted_out(new)
    changes = [
        *_of_schemas("input", old.get("inputSchema"), new.get("inputSchema")),
        *_of_schemas("output", old.get("outputSchema"), new.get("outputSchema")),
        *_of_arguments(old.get("arguments") or [], new.get("arguments") or []),
        *_of_hints(old.get("annotations") or {}, new.get("annotations") or {}),
        *_of_media_types(old.get("mimeType"), new.get("mimeType")),
        *_of_meta(old.get("_meta") or {}, new.get("_meta") or {}),
    ]
    for name in old_rest.keys() | new_rest.keys():
        verdict: Verdict = "note" if name in _WORDS else "unknown"
        said = remarks({name: old_rest.get(name)}, {name: new_rest.get(name)})
        changes += [Change(verdict, "", what) for what in said]
    return gravest_first(changes)


def diff_lines(old: JSON | None, new: JSON | None) -> list[str]:
    """Every difference of the text, as a unified diff. It is escaped to ASCII, so that invisible characters show."""
    before, after = (
        [] if item is None else json.dumps(item, indent=2, sort_keys=True).split("\n") for item in (old, new)
    )
    return list(difflib.unified_diff(before, after, lineterm=""))[2:]


def _sorted_out(item: JSON) -> tuple[JSON, JSON]:
    """The members that have a rule of their own, and the rest."""
    judged, rest = {}, dict(item)
    for name in item.keys() & _JUDGED.keys():
        with suppress(msgspec.ValidationError):
            msgspec.convert(item[name], _JUDGED[name])
            judged[name] = rest.pop(name)
    hints = judged["annotations"] = dict(judged.get("annotations", {}))
    rest.setdefault("title", hints.pop("title", None))  # a tool's may stand in either place
    return judged, rest


def _of_schemas(place: str, old: JSON | None, new: JSON | None) -> list[Change]:
    if canonical(old) == canonical(new):
        return []
    if old is None or new is None:
        if old is None:
            return [Change("safe", place, "now has a schema")]
        return [Change("breaks", place, "no longer has a schema")]
    is_input, before, after = place == "input", CaseReader(old), CaseReader(new)
    narrowed = Inclusion(before, after, sender_is_old=True, is_input=is_input)
    widened = Inclusion(after, before, sender_is_old=False, is_input=is_input)
    harmful, harmless = (narrowed, widened) if is_input else (widened, narrowed)
    try:
        changes = harmful.changes(place)
        others = [change._replace(verdict="safe") for change in harmless.changes(place) if change.may_break]
    except CannotJudgeError as reason:
        return (
            [] if _differ_only_in_words(old, new) else [Change("unknown", place, f"changed, and the schema {reason}")]
        )
    return changes + others


def _differ_only_in_words(old: JSON, new: JSON) -> bool:
    before, after = Document(old), Document(new)
    try:
        return say_the_same(before, before.keywords(old), after, after.keywords(new))
    except CannotJudgeError:
        return False


def _of_arguments(old: list[JSON], new: list[JSON]) -> Iterator[Change]:
    """A prompt's."""
    before, after = ({argument["name"]: dict(argument) for argument in arguments} for arguments in (old, new))
    for name in before.keys() | after.keys():
        place = f"arguments.{named(name)}"
        was_required, is_required = (bool(side.get(name, {}).pop("required", False)) for side in (before, after))
        if name not in after:
            yield Change("breaks", place, "was removed")
        elif is_required and not was_required:
            yield Change("breaks", place, "is now required")
        elif name not in before or was_required != is_required:
            yield Change("safe", place, "is no longer required" if name in before else "was added")
        if name in before and name in after:
            yield from (Change("note", place, what) for what in remarks(before[name], after[name]))
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield Change("note", "arguments", "are in another order")


def _of_hints(old: JSON, new: JSON) -> Iterator[Change]:
    before, after = _promises(old), _promises(new)
    for name in before ^ after:
        if old.get(name) != new.get(name):  # otherwise it only follows from readOnlyHint, which is told
            yield Change(
                "breaks" if name in before else "safe", "annotations", went(name, old.get(name), new.get(name))
            )
    others = ({name: value for name, value in hints.items() if name not in _PROMISES} for hints in (old, new))
    yield from (Change("note", "annotations", what) for what in remarks(*others))


def _promises(hints: JSON) -> set[str]:
    made = {name for name, value in _PROMISES.items() if hints.get(name) is value}
    return made | _FOLLOW_FROM_READ_ONLY if "readOnlyHint" in made else made


def _of_media_types(old: str | None, new: str | None) -> Iterator[Change]:
    if (old or "").replace(" ", "").lower() != (new or "").replace(" ", "").lower():
        # SDKs list text/plain for a resource whose author named no type.
        verdict: Verdict = "safe" if old is None else "note" if (old, new) == ("text/plain", None) else "breaks"
        yield Change(verdict, "", went("mimeType", old, new))


def _of_meta(old: JSON, new: JSON) -> Iterator[Change]:
    for caller in ("model", "app"):
        before, after = _is_visible(old, caller), _is_visible(new, caller)
        if before != after:
            words = f"is {'now' if after else 'no longer'} visible to the {caller}"
            yield Change("safe" if after else "breaks", "", words)
    yield from (Change("note", "_meta", what) for what in remarks(old, new))


def _is_visible(fields: JSON, caller: str) -> bool:
    """By the Apps extension."""
    visibility: Any = ui.get("visibility") if isinstance(ui := fields.get("ui"), dict) else None
    return not isinstance(visibility, list) or caller in visibility
