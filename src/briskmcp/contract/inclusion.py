"""Whether every value that is sent under one schema fits another, and if not, where.

The proof is a graph of claims, each of which needs all, or one, of some others. A claim stands unless it is refuted,
so a cycle proves itself, and each pair of subschemas is looked at once. What cannot be proved is a gap.

Two things are taken for granted, without which no argument could ever be added, and no generator be changed:

- An object that lists its properties and says nothing of others is sent with no others.
- An optional argument that keeps its default still takes null, also if it no longer lists it.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

from briskmcp.contract.cases import OPAQUE, AllOf, Case, CaseReader, Union
from briskmcp.contract.changes import Change, Verdict, canonical, named, quoted, remarks, went
from briskmcp.contract.keywords import say_the_same
from briskmcp.protocol.handler import JSON

_PLURALS = {"null": "null", "fraction": "fractions"}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
_ON_A_STRING = ("pattern", "format", "contentEncoding", "contentMediaType")
_MAX_PLACE = 300


@dataclass(eq=False)
class _Claim:
    """Steps and the places of `changes` start from the claim's own place."""

    needs: list[tuple[str, "_Claim"]] = field(default_factory=list)
    needs_only_one: bool = False
    changes: list[Change] = field(default_factory=list)
    is_refuted: bool = False

    def say(self, verdict: Verdict, what: str, step: str = "") -> None:
        self.changes.append(Change(verdict, step, what))


class Inclusion:
    """One direction of a comparison.

    Args:
        sender_is_old: Which of the two came first; only the words depend on it.
        is_input: Callers are the senders, so the properties that they know must stay, and defaults matter.
            Otherwise they are the receivers, and it is the receiver's properties that must stay.
    """

    def __init__(self, sender: CaseReader, receiver: CaseReader, *, sender_is_old: bool, is_input: bool) -> None:
        self._sender, self._receiver = sender, receiver
        self._sender_is_old, self._is_input = sender_is_old, is_input
        self._claims: dict[tuple[Union, Union, bool], _Claim] = {}
        self._unread: deque[tuple[_Claim, Callable[[_Claim], None]]] = deque()

    def changes(self, place: str) -> list[Change]:
        """The gaps, as `breaks` or `unknown`, and the notes. Each is told at the nearest place that has it."""
        root = _Claim()
        self._relate(root, "", (self._sender.document.root,), (self._receiver.document.root,))
        claims = [root]
        while self._unread:
            claim, read = self._unread.popleft()
            self._sender.document.spend()
            read(claim)
            claims.append(claim)
        _refute(claims)
        return list(_told(root, place))

    def _later(self, read: Callable[[_Claim], None]) -> _Claim:
        self._unread.append((claim := _Claim(), read))
        return claim

    def _old_and_new(self, sent: Any, received: Any) -> tuple[Any, Any]:
        return (sent, received) if self._sender_is_old else (received, sent)

    def _went(self, keyword: str, sent: Any, received: Any) -> str:
        return went(keyword, *self._old_and_new(sent, received))

    def _only_sent(self, what: str) -> str:
        return f"{'no longer' if self._sender_is_old else 'now'} allows {what}"

    def _relate(self, claim: _Claim, step: str, sent: AllOf, received: AllOf, *, is_optional: bool = False) -> None:
        """Have `claim` need that what is sent at a place is received there. `is_optional` is for arguments."""
        ours, theirs = self._sender.union(sent), self._receiver.union(received)
        said, heard = self._sender.document.annotations(sent), self._receiver.document.annotations(received)
        defaults = said.get("default"), heard.get("default")
        keeps_default = canonical(defaults[0]) == canonical(defaults[1])
        takes_null = is_optional and keeps_default
        if takes_null and "null" in ours.of_kind and "null" not in theirs.of_kind:
            claim.say("note", "is optional, and no longer lists null", step)
        had_default = "default" in self._old_and_new(said, heard)[0]
        if is_optional and had_default and not keeps_default:
            claim.say("unknown", self._went("default", *defaults), step)
        for what in remarks(*self._old_and_new(said, heard)) if said or heard else ():
            claim.say("note", what, step)
        key = ours, theirs, takes_null
        if key not in self._claims:
            self._claims[key] = self._later(partial(self._read_unions, *key))
        claim.needs.append((step, self._claims[key]))

    def _read_unions(self, ours: Union, theirs: Union, takes_null: bool, claim: _Claim) -> None:
        lost = [kind for kind in ours.of_kind if kind not in theirs.of_kind and (kind != "null" or not takes_null)]
        if lost:
            kinds = ", ".join(_PLURALS.get(kind, f"{kind}s") for kind in lost)
            claim.say("breaks", self._only_sent(kinds if theirs.cases else "any value"))
        for case in (case for case in ours.singly if case.kind in theirs.of_kind and not case.is_impossible):
            is_plain = case.values is None and len(theirs.of_kind[case.kind]) == 1 == len(ours.of_kind[case.kind])
            near = theirs.of_kind[case.kind] if is_plain else theirs.near(case)
            options = [("", self._later(partial(self._read_cases, case, theirs.cases[at]))) for at in near]
            if len(options) > 1:
                claim.needs.append(("", self._later(partial(self._read_options, case, options))))
            elif options:
                claim.needs += options
            else:
                claim.say("breaks", self._only_sent(_described(case)))

    def _read_options(self, case: Case, options: list[tuple[str, _Claim]], claim: _Claim) -> None:
        claim.needs, claim.needs_only_one = options, True
        claim.say("unknown", f"the alternatives for {_described(case)} changed")

    def _read_cases(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        if theirs.values is not None and ours.values is None:
            claim.say("breaks", self._only_sent(f"values other than {quoted(list(theirs.values.values()))}"))
        elif ours.values is not None and not all(map(theirs.admits, ours.values.values())):
            claim.say("breaks", self._only_sent(_described(ours)))
        if ours.kind in ("array", "object") or (ours.values is None and ours.kind == "string"):
            self._compare_sizes(ours, theirs, claim)
        if ours.kind == "string":
            self._compare_strings(ours, theirs, claim)
        elif ours.kind == "array":
            self._compare_arrays(ours, theirs, claim)
        elif ours.kind == "object":
            self._compare_objects(ours, theirs, claim)
        elif ours.values is None:
            self._compare_numbers(ours, theirs, claim)
        for part in theirs.parts:
            for keyword in part.keys() & OPAQUE.keys():
                if ours.kind in OPAQUE[keyword][0] and not self._is_met(keyword, part, ours):
                    claim.say("unknown", f"{keyword} changed")

    def _is_met(self, keyword: str, part: JSON, ours: Case) -> bool:
        """A keyword that is not taken apart is met by a sender that says the same."""
        if keyword == "oneOf" and self._receiver.branches_near(part, ours) < 2:
            return True
        sender, receiver = self._sender.document, self._receiver.document
        return any(
            say_the_same(sender, _with_siblings(keyword, own), receiver, _with_siblings(keyword, part))
            for own in ours.parts
            if keyword in own
        )

    def _compare_sizes(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        least, most = f"min{_SIZES[ours.kind]}", f"max{_SIZES[ours.kind]}"
        sent, received = (max(case.stated(least), default=0) for case in (ours, theirs))
        if sent < received:
            claim.say("breaks", self._went(least, sent or None, received))
        sent, received = (min(case.stated(most), default=None) for case in (ours, theirs))
        if received is not None and (sent is None or sent > received):
            claim.say("breaks", self._went(most, sent, received))

    def _compare_numbers(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        for bound in (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)):
            if _reach(ours, *bound) < _reach(theirs, *bound):
                claim.say("breaks", self._went(bound[0], _bound_words(ours, *bound), _bound_words(theirs, *bound)))
        steps = ours.stated("multipleOf")
        known = [Fraction(str(step)) for step in steps + [1] * (ours.kind == "integer")]
        for step in theirs.stated("multipleOf"):
            if not any(own % Fraction(str(step)) == 0 for own in known):
                claim.say("breaks", self._went("multipleOf", next(iter(steps), None), step))

    def _compare_strings(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        for keyword in _ON_A_STRING if ours.values is None else _ON_A_STRING[1:]:
            sent = ours.stated(keyword)
            for rule in (rule for rule in theirs.stated(keyword) if rule not in sent):
                verdict: Verdict = "unknown" if sent or ours.values else "breaks"
                claim.say(verdict, self._went(keyword, next(iter(sent), None), rule))

    def _compare_arrays(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        most = min(ours.stated("maxItems"), default=math.inf)
        if any(theirs.stated("uniqueItems")) and not any(ours.stated("uniqueItems")) and most > 1:
            claim.say("breaks", self._only_sent("repeated items"))
        placed = max(map(len, ours.stated("prefixItems") + theirs.stated("prefixItems")), default=0)
        for index in (index for index in range(placed + 1) if index < most):
            self._relate(claim, f"[{index}]" if index < placed else "[]", ours.item(index), theirs.item(index))

    def _compare_objects(self, ours: Case, theirs: Case, claim: _Claim) -> None:
        gone = ours.declared - theirs.declared if self._is_input else theirs.declared - ours.declared
        for name in gone:
            claim.say("breaks", "was removed" if self._is_input == self._sender_is_old else "was added", _step(name))
        for name in theirs.required - ours.required - gone:
            claim.say("breaks", f"is {'now' if self._sender_is_old else 'no longer'} required", _step(name))
        names = ours.declared | ours.required | (frozenset() if ours.is_silent_on_others else theirs.declared)
        optional = (ours.declared & theirs.declared) - ours.required - theirs.required
        for name in sorted(names - gone):
            sent = ours.member(name)
            if name in theirs.declared or self._receiver.union(theirs.member(name)).cases:
                is_optional = self._is_input and name in optional
                self._relate(claim, _step(name), sent, theirs.member(name), is_optional=is_optional)
            elif self._sender.union(sent).cases:
                claim.say("breaks", self._only_sent("this member"), _step(name))
        if not ours.is_silent_on_others:
            self._relate(claim, ".*", ours.member(None), theirs.member(None))
        elif self._is_input and False in theirs.stated("additionalProperties"):
            claim.say("note", "members that are not declared are now refused")


def _refute(claims: list[_Claim]) -> None:
    needed_by: dict[_Claim, list[_Claim]] = {claim: [] for claim in claims}
    for claim in claims:
        for _, needed in claim.needs:
            needed_by[needed].append(claim)
    lives = {claim: len(claim.needs) if claim.needs_only_one else 1 for claim in claims}
    falling = [claim for claim in claims if not claim.needs_only_one and any(one.may_break for one in claim.changes)]
    while falling:
        if not (claim := falling.pop()).is_refuted:
            claim.is_refuted = True
            for other in needed_by[claim]:
                lives[other] -= 1
                if lives[other] == 0:
                    falling.append(other)


def _told(root: _Claim, place: str) -> Iterator[Change]:
    waiting, seen = deque([(place, root)]), {root}
    while waiting:
        place, claim = waiting.popleft()
        needs = claim.needs
        if claim.needs_only_one:
            needs = [need for need in needs if not need[1].is_refuted][:1]
        if not (claim.needs_only_one and needs):
            yield from (change._replace(place=place + change.place) for change in claim.changes)
        for step, needed in needs:
            if needed not in seen:
                seen.add(needed)
                waiting.append((place + step if len(place) < _MAX_PLACE else place.rstrip(".") + "...", needed))


def _with_siblings(keyword: str, part: JSON) -> JSON:
    siblings = OPAQUE[keyword][1]
    if siblings is None:
        return part
    if keyword == "patternProperties" and part.get("additionalProperties", True) is True:
        siblings = ()
    return {name: part[name] for name in (keyword, *siblings) if name in part}


def _step(name: str) -> str:
    return f".{named(name)}"


def _described(case: Case) -> str:
    if case.values is not None:
        return ", ".join(map(quoted, case.values.values()))
    tags = [f"{named(str(name))} is {' or '.join(texts)[:80]}" for name, texts in case.tags.items()]
    return f"objects whose {' and '.join(tags)}" if tags else _PLURALS.get(case.kind, f"{case.kind}s")


def _reach(case: Case, keyword: str, exclusive: str, sign: int) -> tuple[float, bool]:
    """For integers, more than 0 is the same as at least 1."""
    value, is_open = case.bound(keyword, exclusive, sign)
    if case.kind != "integer" or value == -math.inf:
        return value, is_open
    return math.floor(value) + 1 if is_open else math.ceil(value), False


def _bound_words(case: Case, keyword: str, exclusive: str, sign: int) -> Any:
    value, is_open = case.bound(keyword, exclusive, sign)
    if value == -math.inf:
        return None
    return f"{canonical(sign * value)}, exclusive" if is_open else sign * value
