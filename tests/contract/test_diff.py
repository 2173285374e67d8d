import time

import pytest
from hypothesis import given, strategies as st

from briskmcp.contract.diff import changes_of

INT, TEXT, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def pet(kind, **more):
    return record("kind", kind={"const": kind}, **more)


def told(old, new, member=None):
    old, new = ({member: old}, {member: new}) if member else (old, new)
    return [" ".join(str(change).split()) for change in changes_of(old, new)]


def of_argument(old, new, member="inputSchema"):
    return told(record("x", x=old), record("x", x=new), member)


@pytest.mark.parametrize(
    ("wide", "narrow", "narrowed", "widened"),
    [
        ({"type": "number"}, INT, "no longer allows fractions", "now allows fractions"),
        ({"anyOf": [TEXT, NULL]}, TEXT, "no longer allows null", "now allows null"),
        ({"enum": ["a", "b"]}, {"const": "a"}, 'no longer allows "b"', 'now allows "b"'),
        ({"enum": [1, True]}, {"enum": [1.0]}, "no longer allows booleans", "now allows booleans"),
        (TEXT, {"enum": ["a"]}, 'no longer allows values other than ["a"]', 'now allows values other than ["a"]'),
        ({"maximum": 9}, {"maximum": 5}, "maximum changed from 9 to 5", "maximum changed from 5 to 9"),
        ({}, {"minLength": 1}, "minLength 1 was added", "minLength 1 was removed"),
        ({}, {"format": "date"}, 'format "date" was added', 'format "date" was removed'),
        ({"multipleOf": 0.1}, {"multipleOf": 0.3}, *(f"multipleOf changed from 0.{a} to 0.{4 - a}" for a in (1, 3))),
        ({}, {"uniqueItems": True}, "no longer allows repeated items", "now allows repeated items"),
        (
            {"oneOf": [pet("cat"), pet("dog")]},
            {"oneOf": [pet("cat")]},
            'no longer allows objects whose kind is "dog"',
            'now allows objects whose kind is "dog"',
        ),
    ],
)
def test_inputs_may_only_widen_and_outputs_only_narrow(wide, narrow, narrowed, widened):
    assert of_argument(wide, narrow) == [f"breaks input.x: {narrowed}"]
    assert of_argument(narrow, wide) == [f"safe input.x: {widened}"]
    assert of_argument(wide, narrow, "outputSchema") == [f"safe output.x: {narrowed}"]
    assert of_argument(narrow, wide, "outputSchema") == [f"breaks output.x: {widened}"]


@pytest.mark.parametrize(
    ("old", "new", "of_input", "of_output"),
    [
        (record(), record(a=INT), "safe input.a: was added", "safe output.a: was added"),
        (record(a=INT), record(), "breaks input.a: was removed", "breaks output.a: was removed"),
        (record(a=INT), record("a", a=INT), "breaks input.a: is now required", "safe output.a: is now required"),
        (
            record("a", a=INT),
            record(a=INT),
            "safe input.a: is no longer required",
            "breaks output.a: is no longer required",
        ),
        (
            record(a={"default": 1}),
            record(a={"default": 2}),
            "unknown input.a: default changed from 1 to 2",
            "note output.a: default changed from 1 to 2",
        ),
        (
            record(a={"items": record(b={"type": "number"})}),
            record(a={"items": record(b=INT)}),
            "breaks input.a[].b: no longer allows fractions",
            "safe output.a[].b: no longer allows fractions",
        ),
        (record(), None, "breaks input: no longer has a schema", "breaks output: no longer has a schema"),
    ],
)
def test_members_are_judged_by_who_sends_them(old, new, of_input, of_output):
    assert (told(old, new, "inputSchema"), told(old, new, "outputSchema")) == ([of_input], [of_output])


def test_a_new_argument_breaks_if_it_is_required_and_a_new_result_if_none_was_allowed():
    assert told(record(), record("a", a=INT), "inputSchema")[0] == "breaks input.a: is now required"
    closed = {"additionalProperties": False}
    assert told(record() | closed, record(a=INT) | closed, "outputSchema")[0].startswith("breaks output.a")
    assert told(record() | {"additionalProperties": True}, record() | closed, "inputSchema")[0].startswith("breaks")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"anyOf": [TEXT, NULL]}, {"type": ["null", "string"]}),
        ({"oneOf": [TEXT, INT]}, {"anyOf": [INT, TEXT]}),
        ({"oneOf": [{"const": "a", "title": "A"}, {"const": "b"}]}, {"type": "string", "enum": ["b", "a"]}),
        ({"oneOf": [pet("cat"), pet("dog")], "discriminator": {}}, {"anyOf": [pet("dog"), pet("cat")]}),
        ({"allOf": [record("a", a=INT), record(b=TEXT)]}, record("a", b=TEXT, a=INT)),
        (INT | {"exclusiveMinimum": 0}, INT | {"minimum": 1}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"items": [INT], "additionalItems": False}, {"prefixItems": [INT], "items": False}),
        ({"prefixItems": [INT], "maxItems": 1}, {"prefixItems": [INT], "maxItems": 1, "items": INT}),
        ({"anyOf": [record(), record("a", a=False)]}, {"anyOf": [record("a", a={"not": {}}), record()]}),
        ({"type": "boolean"}, {"enum": [True, False]}),
        ({"type": "object"}, {"type": "object", "additionalProperties": True}),
        ({"description": "Two\n    lines.\n"}, {"description": "Two\nlines."}),
    ],
)
def test_spellings_are_the_same(one, other):
    assert of_argument(one, other) == of_argument(other, one) == of_argument(one, other, "outputSchema") == []


def test_null_may_go_unlisted_only_for_an_optional_argument_that_keeps_its_default():
    old = record(a={"anyOf": [INT, NULL], "default": None})
    assert told(old, record(a=INT), "inputSchema") == ["note input.a: is optional, and no longer lists null"]
    assert "breaks input.a: no longer allows null" in told(old, record(a=INT | {"default": 1}), "inputSchema")
    assert of_argument(old["properties"]["a"], INT)[0].startswith("breaks")
    assert told(record(a=INT), old, "outputSchema") == ["breaks output.a: now allows null"]


def test_a_member_that_only_a_pattern_allowed_is_not_taken_for_forbidden():
    old = {"patternProperties": {"^a": TEXT}, "additionalProperties": False}
    assert of_argument(old, {"properties": {"a": INT}})[0].startswith("breaks input.x.a: no longer allows")


def test_an_alternative_is_lost_when_all_of_its_own_are():
    def lists_of(*options):
        return {"anyOf": [{"type": "array", "items": option} for option in options]}

    old = lists_of(lists_of(INT))
    assert of_argument(old, lists_of(lists_of(TEXT, NULL), lists_of(NULL, {"type": "number"})))[0].startswith("safe")
    assert of_argument(old, lists_of(lists_of(TEXT, NULL), lists_of(NULL, TEXT)))[0].startswith("unknown input.x:")


def test_what_stands_beside_a_reference_counts_only_in_the_drafts_that_read_it():
    old = record(a={"$ref": "#/definitions/a", "maximum": 1}) | {"definitions": {"a": INT}}
    new = record(a=INT | {"maximum": 1})
    assert told(old, new, "inputSchema") == []
    assert told(old | {"$schema": DRAFT_7}, new, "inputSchema") == ["breaks input.a: maximum 1 was added"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"pattern": "^a"}, {"pattern": "^[ab]"}),
        ({"not": INT}, {"not": TEXT}),
        ({"anyOf": [INT, {"minimum": 1}]}, {"oneOf": [INT, {"minimum": 1}]}),
        ({"$ref": "other.json"}, {"$ref": "another.json"}),
        ({"$ref": "#/properties/x"}, INT),
        ({"$id": "inner", "items": {"$ref": "#"}}, {"items": {"$ref": "#"}}),
        ({"minimum": "1"}, {"minimum": 1}),
    ],
)
def test_what_cannot_be_judged_is_said_to_be_unknown(old, new):
    assert of_argument(old, new)[0].startswith("unknown")
    assert of_argument(old, old) == []


@pytest.mark.parametrize(
    ("old", "new", "verdicts"),
    [
        ({"annotations": {"readOnlyHint": True}}, {}, ["breaks"]),
        ({"annotations": {"destructiveHint": False}}, {"annotations": {"readOnlyHint": True}}, ["safe"]),
        ({"annotations": {"openWorldHint": False}}, {"annotations": {"openWorldHint": True}}, ["breaks"]),
        ({"annotations": {"idempotentHint": False, "title": "T"}}, {"title": "T"}, []),
        ({"description": "a"}, {"description": "b"}, ["note"]),
        ({"mimeType": "text/csv"}, {"mimeType": "application/json"}, ["breaks"]),
        ({"mimeType": "text/plain"}, {}, ["note"]),
        ({}, {"_meta": {"ui": {"visibility": ["app"]}}}, ["breaks", "note"]),
        ({}, {"price": 3}, ["unknown"]),
        ({}, {"arguments": [5], "mimeType": 3, "annotations": "x", "inputSchema": []}, ["unknown"] * 4),
        ({}, {"arguments": [{"name": "a"}]}, ["safe"]),
        ({}, {"arguments": [{"name": "a", "required": True}]}, ["breaks"]),
        ({"arguments": [{"name": "a"}]}, {"arguments": [{"name": "a", "required": False}]}, []),
        ({"arguments": [{"name": "a"}]}, {}, ["breaks"]),
        ({}, None, ["breaks"]),
        (None, {}, ["safe"]),
    ],
)
def test_the_rest_of_a_definition_is_judged(old, new, verdicts):
    assert [change.verdict for change in changes_of(old, new)] == verdicts


def to(number):
    return {"$ref": f"#/$defs/{number}"}


def linked(count, link, last):
    return record(x=to(0)) | {"$defs": {**{str(n): link(n) for n in range(count)}, str(count): last}}


HUGE = {
    "a long cycle": (lambda leaf: linked(1500, lambda n: record(a=to(n + 1), b=to(n // 2)), leaf), "breaks"),
    "2**60 paths": (lambda leaf: linked(60, lambda n: {"anyOf": [to(n + 1), to(n + 1)]}, leaf), "breaks"),
    "many properties": (lambda leaf: record(x=leaf, **{f"p{n}": dict(INT) for n in range(5000)}), "breaks"),
    "a long enum": (lambda leaf: record(x=leaf, y={"enum": list(range(10_000))}), "breaks"),
    "a wide union": (lambda leaf: record(x={"oneOf": [pet(n, v=leaf if n else INT) for n in range(2000)]}), "breaks"),
    "2**40 cases": (
        lambda leaf: record(x=leaf, y={"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(40)]}),
        "unknown",
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_cycles_and_huge_schemas_are_quick(name):
    make, verdict = HUGE[name]
    started = time.process_time()
    changes = changes_of({"inputSchema": make({"type": "number"})}, {"inputSchema": make(INT)})
    assert {change.verdict for change in changes} == {verdict} and len(changes[0].place) < 400
    assert time.process_time() - started < 15


KEYWORDS = st.sampled_from(
    "$ref $id allOf anyOf oneOf not type enum const required properties items prefixItems additionalProperties "
    "dependencies minimum exclusiveMinimum multipleOf maxItems pattern default description".split()
)
JUNK = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 1.5, 10**30, "", "#", "(", "object", "#/not"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYWORDS, JUNK, max_size=3), st.dictionaries(KEYWORDS, JUNK, max_size=2))
def test_a_malformed_schema_gets_a_verdict_in_plain_ascii(old, edits):
    assert all(line.isascii() and line.isprintable() for line in of_argument(old, old | edits))
