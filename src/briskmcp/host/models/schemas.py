"""A tool's input schema as model APIs take it. One schema that an API refuses fails the whole request."""

import json
import re

import msgspec

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import rewrite, walk

_COMBINATORS = ("oneOf", "anyOf", "allOf")
# OpenAI refuses lookaround and backreferences; llama.cpp, which speaks its API, refuses a pattern with no anchors.
_NOT_PLAIN = re.compile(r"\(\?(?!:)|\\[1-9kpP]|\A(?!\^)|(?<!\$)\Z")


def lacks_items(schema: JSON) -> bool:
    kind = schema.get("type")
    return "items" not in schema and "array" in (kind if isinstance(kind, list) else [kind])


def portable(input_schema: JSON) -> JSON:
    """A copy in JSON Schema 2020-12 that accepts the same arguments, with what the APIs insist on spelt out.

    Raises:
        ValueError: It is nested too deeply.
    """
    # A copy of its data too, since the caller may change what it gets.
    root: JSON = {"type": "object", "properties": {}, **msgspec.to_builtins(input_schema)}
    return rewrite(root, before=_modernise)


def _modernise(schema: JSON) -> None:
    schema.pop("$schema", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", {})
    if lacks_items(schema) and "unevaluatedItems" not in schema:
        schema["items"] = {}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool):  # draft 4
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and bound in schema:
                schema[exclusive] = schema.pop(bound)


def with_plain_patterns(schema: JSON) -> JSON:
    """A copy that accepts at least the same arguments. A pattern that an endpoint may refuse becomes a description."""
    return rewrite(schema, before=_describe_patterns)


def _odd_patterns(schema: JSON) -> list[str]:
    patterns = [schema.get("pattern"), *schema.get("patternProperties", ())]
    return [pattern for pattern in patterns if isinstance(pattern, str) and _NOT_PLAIN.search(pattern)]


def _describe_patterns(schema: JSON) -> None:
    def holds_odd(keyword: str) -> bool:
        return keyword in schema and any(_odd_patterns(inner) for _, inner in walk({keyword: schema[keyword]}))

    odd, notes = _odd_patterns(schema), [schema.get("description", "")]
    if schema.get("pattern") in odd:
        notes.append(f"Must match the regular expression {schema.pop('pattern')}")
    dropped = []
    if any(pattern in odd for pattern in schema.get("patternProperties", ())):
        notes.append(f"Has members by the patterns of their names: {json.dumps(schema['patternProperties'])}")
        dropped += ["patternProperties", "additionalProperties", "unevaluatedProperties"]
    # Under these keywords, a looser schema would accept less.
    for keywords in (["not"], ["if", "then", "else"], ["contains", "minContains", "maxContains"]):
        if holds_odd(keywords[0]):
            notes.append(f"Must also fit {json.dumps({key: schema[key] for key in keywords if key in schema})}")
            dropped += keywords
    for keyword in dropped:
        schema.pop(keyword, None)
    if holds_odd("oneOf"):
        schema.setdefault("anyOf", schema.pop("oneOf"))
    if notes[1:]:
        schema["description"] = "\n".join(filter(None, notes))


def _refusal(schema: JSON, not_at_top: tuple[str, ...]) -> str | None:
    import jsonschema_rs

    if schema["type"] != "object":
        return 'its type is not "object"'
    if keyword := next((keyword for keyword in not_at_top if keyword in schema), None):
        return f"it has {keyword} at its top level"
    try:
        jsonschema_rs.meta.validate(schema)
    except jsonschema_rs.ValidationError as error:
        return f"it is not valid JSON Schema at {clip('/'.join(map(str, error.instance_path)))}"
    except ValueError as error:
        return f"it is not valid JSON Schema: {clip(str(error))}"
    return None


def openai_refusal(schema: JSON) -> str | None:
    """Why OpenAI's APIs refuse a portable schema, or None."""
    return _refusal(schema, (*_COMBINATORS, "enum", "not"))


def anthropic_refusal(schema: JSON) -> str | None:
    """Why Anthropic's API refuses a portable schema, or None."""
    if refusal := _refusal(schema, _COMBINATORS):
        return refusal
    odd = [name for name in schema["properties"] if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name)]
    return f"the name of its argument {clip(odd[0])} is not 1 to 64 letters, digits, _, . and -" if odd else None
