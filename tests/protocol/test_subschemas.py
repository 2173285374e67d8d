import copy

import pytest
from hypothesis import given, strategies as st

from briskmcp.protocol.headers import header_parameters
from briskmcp.protocol.subschemas import MAX_DEPTH, pointer_to, resolve, rewrite, shapes_of, types_of, walk

ONE = "items additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties propertyNames".split()
ONE += "not if then else contentSchema".split()
LISTED = "items prefixItems allOf anyOf oneOf".split()
NAMED = "properties patternProperties dependentSchemas dependencies $defs definitions".split()
DATA = "const default enum examples".split()
NAMES = st.sampled_from([*DATA, "properties", "items", "$ref", "a/b", "~1", "%41", "0", ""]) | st.text(max_size=3)
DECOY = {"title": "data", "items": {"title": "data"}}


def holding(inner):
    """Each real schema has the title "schema", and what only looks like one has "data"."""
    inner = inner | st.booleans()
    keyword = st.one_of(
        st.tuples(st.sampled_from(ONE), inner),
        st.tuples(st.sampled_from(LISTED), st.lists(inner, max_size=3)),
        st.tuples(st.sampled_from(NAMED), st.dictionaries(NAMES, inner, max_size=3)),
        st.tuples(st.sampled_from([*DATA, "x-unknown"]), st.sampled_from([DECOY, [DECOY]])),
    )
    return st.lists(keyword, max_size=3).map(lambda keywords: {"title": "schema", **dict(keywords)})


SCHEMAS = st.recursive(st.builds(lambda: {"title": "schema"}), holding, max_leaves=10)
REFERENCES = st.sampled_from(["#", "#/anyOf/0", "#/anyOf/1", "#/$defs/a", "#/oneOf/0/anyOf/0", "#a", "other.json#/a"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | REFERENCES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*LISTED, *NAMED, "$ref", "type", "a", "x-mcp-header"]), inner, max_size=4)
    ),
    max_leaves=15,
)


def marked(value, title):
    """Every object with that title, found with no knowledge of keywords."""
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    own = [value] if isinstance(value, dict) and value.get("title") == title else []
    return own + [found for member in members for found in marked(member, title)]


@given(SCHEMAS)
def test_a_walk_finds_every_schema_in_order_and_no_data(root):
    assert [id(schema) for _, schema in walk(root)] == list(map(id, marked(root, "schema")))


@given(SCHEMAS)
def test_the_pointer_to_each_schema_resolves_to_it(root):
    assert all(resolve(pointer_to(path), root) is schema for path, schema in walk(root, into_unknown=True))


@given(SCHEMAS, st.sampled_from(["before", "after"]))
def test_a_rewrite_edits_every_schema_once_and_leaves_the_original(root, when):
    original, expected = copy.deepcopy(root), copy.deepcopy(root)
    for schema in marked(expected, "schema"):
        schema["title"] = "schema!"
    assert rewrite(root, **{when: lambda schema: schema.update(title=schema["title"] + "!")}) == expected
    assert root == original


@given(ANY_JSON)
def test_a_part_of_the_wrong_shape_counts_as_absent(root):
    for _, schema in walk(root, into_unknown=True):
        shapes = list(map(id, shapes_of(schema, root)))
        assert shapes[0] == id(schema) and len(set(shapes)) == len(shapes)
        assert all(type(name) is str for name in types_of(schema, root))
        assert rewrite(schema) == schema


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


def holding_itself():
    schema = {"anyOf": []}
    schema["anyOf"] += [schema, schema]
    return schema


@pytest.mark.parametrize("visit", [lambda schema: list(walk(schema)), rewrite], ids=["walk", "rewrite"])
def test_a_schema_that_is_too_deep_or_holds_itself_is_refused(visit):
    assert visit(nested(MAX_DEPTH))
    for schema in (nested(MAX_DEPTH + 1), holding_itself()):
        with pytest.raises(ValueError, match="holds itself, or is nested"):
            visit(schema)


def test_references_that_branch_and_loop_are_followed_once():
    definitions = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in "ab"]} for n in range(2000)}
    root = {"$ref": "#/$defs/0", "$defs": {**definitions, "2000": {"type": ["string", "null"], "$ref": "#"}}}
    assert types_of(root, root) == ["string", "null"]


@pytest.mark.parametrize(
    "reference", ["a.json#/a", "#a", "#/b", "#/a/1", "#/a/-1", "#/a/" + "9" * 5000, "#/a", 1], ids=range(8)
)
def test_a_reference_that_leads_to_no_schema_in_the_root_is_not_resolved(reference):
    assert resolve(reference, {"a": [{}]}) is None


HEADER = {"type": "string", "x-mcp-header": "A"}


def test_a_header_annotation_counts_on_a_property_of_any_name_and_not_in_data():
    schema = {"properties": {"default": {"properties": {"properties": HEADER}}}, "examples": [HEADER]}
    assert header_parameters(schema) == (("Mcp-Param-A", ("default", "properties")),)


@pytest.mark.parametrize(
    "schema",
    [
        HEADER,
        {"items": {"properties": {"a": HEADER}}},
        {"anyOf": [{"properties": {"a": HEADER}}]},
        {"$defs": {"properties": HEADER}},
        {"components": {"schemas": {"a": HEADER}}},
    ],
)
def test_a_header_annotation_anywhere_else_is_refused(schema):
    with pytest.raises(ValueError, match="through `properties` alone"):
        header_parameters(schema)
