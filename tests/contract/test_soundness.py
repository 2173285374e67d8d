"""Whenever a change is said to break nobody, no value contradicts that; and a respelling is never a change."""

import copy
import functools
import itertools
import random

import jsonschema_rs
import pytest
from hypothesis import assume, given, settings, strategies as st
from hypothesis_jsonschema import from_schema

from briskmcp.contract.diff import changes_of
from briskmcp.protocol.subschemas import rewrite, walk

SCALARS = [None, True, False, -1, 0, 1, 2, 3, 4, 6, 0.5, 1.5, 2.5, "", "a", "b", "ab", "ba", "abc"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
NAMES = ["a", "b", "c"]
SELF = {"$ref": "#/$defs/it"}


THEMES = [
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "minLength maxLength pattern enum const",
    "items prefixItems minItems maxItems uniqueItems contains",
    "properties additionalProperties required minProperties maxProperties dependentRequired",
    "properties additionalProperties patternProperties unevaluatedProperties",
    "anyOf oneOf allOf properties required const",
    "anyOf items minimum maxLength",
    "not if then else enum",
]


class Dice(random.Random):
    """Faults lie where keywords meet, so most schemas are made of a few that belong together."""

    def pick_keywords(self):
        self.keywords = {"type", *" ".join(self.sample(THEMES, self.choice([1, 1, 2, len(THEMES)]))).split()}


def some(rng, items, most=3):
    return rng.sample(items, rng.randint(1, most))


def keyword(rng, depth, may_recur):
    def inner(recurs=may_recur):
        return schema(rng, depth - 1, recurs)

    def below():
        return dict(SELF) if may_recur and rng.random() < 0.3 else inner()

    flat = {
        "type": lambda: rng.choice([rng.choice(TYPES), some(rng, TYPES)]),
        "enum": lambda: some(rng, [*SCALARS, [], {"a": 1}], 4),
        "const": lambda: rng.choice(SCALARS),
        "multipleOf": lambda: rng.choice([0.5, 1, 2, 3]),
        "pattern": lambda: rng.choice(["^a", "b$"]),
        "uniqueItems": lambda: rng.random() < 0.7,
        "required": lambda: some(rng, NAMES, 2),
        "dependentRequired": lambda: {"a": [rng.choice("bc")]},
    }
    for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        flat[name] = lambda: rng.choice([0, 0.5, 1, 2, 3])
    for end, what in itertools.product(("min", "max"), ("Length", "Items", "Properties")):
        flat[end + what] = lambda: rng.randint(0, 2)
    deep = {
        "properties": lambda: {name: below() for name in some(rng, NAMES)},
        "patternProperties": lambda: {rng.choice(["^a", "^[bc]"]): inner()},
        "prefixItems": lambda: [below() for _ in range(rng.randint(1, 2))],
        **dict.fromkeys(("items", "additionalProperties"), lambda: rng.choice([below(), below(), False, True])),
        **dict.fromkeys(("anyOf", "oneOf", "allOf"), lambda: [inner() for _ in range(rng.randint(1, 3))]),
        **dict.fromkeys(("not", "if", "then", "else", "contains", "unevaluatedProperties"), lambda: inner(False)),
    }
    name = rng.choice([name for name in (*flat, *(deep if depth > 0 else ())) if name in rng.keywords])
    return name, {**flat, **deep}[name]()


def schema(rng, depth, may_recur=False):
    typed = {"type": rng.choice(TYPES)} if rng.random() < 0.4 else {}
    return typed | dict(keyword(rng, depth, may_recur) for _ in range(rng.randint(0, 3)))


def edited(rng, original):
    """Unrelated schemas seldom include each other, so the second is the first with a keyword or two changed."""
    result = copy.deepcopy(original)
    for _ in range(rng.randint(1, 2)):
        part = rng.choice([part for _, part in walk(result)])
        if part and rng.random() < 0.4:
            del part[rng.choice(list(part))]
            continue
        drawn = [keyword(rng, 1, False) for _ in range(rng.choice([1, 20]))]
        name, value = next((pair for pair in drawn if pair[0] in part), drawn[0])
        part[name] = value
    return result


def as_sent(original, member):
    """With what the check takes for granted: no undeclared members, and no null for an optional argument."""
    if not isinstance(original, dict):
        return original
    result, inner = dict(original), functools.partial(as_sent, member=member)
    for name in result.keys() & {"items", "additionalProperties"}:
        result[name] = inner(result[name])
    for name in result.keys() & {"anyOf", "allOf", "prefixItems"}:
        result[name] = list(map(inner, result[name]))
    if "oneOf" in result:
        result["allOf"] = [*result.get("allOf", ()), {"anyOf": list(map(inner, result["oneOf"]))}]
    if "properties" in result:
        fields = result["properties"] = {name: inner(field) for name, field in result["properties"].items()}
        result.setdefault("additionalProperties", False)
        for name in fields.keys() - result.get("required", ()) if member == "inputSchema" else ():
            fields[name] = {"type": TYPES[1:], "allOf": [fields[name]]}
    return result


def whole(part):
    return {"type": "object", "properties": {"v": SELF}, "required": ["v"], "$defs": {"it": part}}


def fits(part):
    is_valid = jsonschema_rs.Draft202012Validator(whole(part)).is_valid
    return lambda value: is_valid({"v": value})


def judged(member, sender, receiver):
    old, new = (sender, receiver) if member == "inputSchema" else (receiver, sender)
    return changes_of({member: whole(old)}, {member: whole(new)})


def harmless_pairs(rng, may_recur):
    while True:
        rng.pick_keywords()
        first = schema(rng, 2, may_recur)
        sender, receiver = rng.sample([first, edited(rng, first)], 2)
        changes = judged(member := rng.choice(["inputSchema", "outputSchema"]), sender, receiver)
        if sender != receiver and not any(change.may_break for change in changes):
            yield sender, as_sent(sender, member), receiver


def value(rng, depth):
    kind = rng.choice(["scalar", "array", "object"]) if depth else "scalar"
    if kind == "array":
        return [value(rng, rng.randrange(depth)) for _ in range(rng.randint(0, 3))]
    if kind == "object":
        return {name: value(rng, rng.randrange(depth)) for name in rng.sample([*NAMES, "d"], rng.randint(0, 3))}
    return rng.choice(SCALARS)


@settings(max_examples=min(settings().max_examples, 100))
@given(st.integers(0, 2**32), st.data())
def test_no_value_made_from_the_senders_schema_contradicts_a_verdict(seed, data):
    sender, sent, receiver = next(harmless_pairs(Dice(seed), may_recur=False))
    made = from_schema(sent)
    # It knows draft 7 alone, so the validator has the last word on what the sender may send.
    values = [one for one in (data.draw(made) for _ in range(3)) if fits(sender)(one) and fits(sent)(one)]
    assume(values)
    assert all(map(fits(receiver), values)), (sender, receiver)


@pytest.mark.parametrize("seed", range(2))
def test_no_small_value_contradicts_a_verdict_also_in_schemas_that_hold_themselves(seed):
    rng, tried = Dice(seed), 0
    values = [*SCALARS, *(one for _ in range(600) if isinstance(one := value(rng, 3), list | dict))]
    for sender, sent, receiver in itertools.islice(harmless_pairs(rng, may_recur=True), 6 * settings().max_examples):
        valid = list(filter(fits(sent), filter(fits(sender), values)))
        assert list(itertools.filterfalse(fits(receiver), valid)) == [], (sender, receiver)
        tried += len(valid)
    assert tried > 1000


def respelled(rng, original):
    definitions = {}

    def respell(part):
        for name in part.keys() & {"required", "enum"}:
            part[name] = part[name][::-1]
        if "const" in part and "enum" not in part:
            part["enum"] = [part.pop("const")]
        if rng.random() < 0.3 and part:
            definitions[name := f"d{len(definitions)}"] = dict(part)
            part.clear()
            part["$ref"] = f"#/$defs/{name}"
        part["title"] = "Title"

    result = whole(rewrite(original, after=respell))
    result["$defs"] |= definitions
    return result


def test_a_respelled_schema_is_no_change():
    rng = Dice(0)
    for _ in range(4 * settings().max_examples):
        rng.pick_keywords()
        part, member = schema(rng, 2, may_recur=True), rng.choice(["inputSchema", "outputSchema"])
        assert changes_of({member: whole(part)}, {member: respelled(rng, part)}) == [], part
