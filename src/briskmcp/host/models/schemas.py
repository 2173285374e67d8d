"""A tool's input schema as model APIs take it. One schema that an API refuses fails the whole request."""

import re

import msgspec

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import rewrite

_COMBINATORS = ("oneOf", "anyOf", "allOf")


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
