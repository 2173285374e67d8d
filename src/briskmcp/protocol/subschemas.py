"""Finding one's way in a JSON Schema, from draft 4 to 2020-12.

A schema may be a stranger's, so a part of the wrong shape counts as absent, and every search ends. `true` and `false`
are schemas too, but they hold nothing, and are passed over.
"""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from briskmcp.protocol.handler import JSON

MAX_DEPTH = 128
# The keys and indexes that lead from the root to a subschema, such as ("properties", "tags", "anyOf", 0).
SchemaPath = tuple[str | int, ...]
_Edit = Callable[[JSON], None]

HOLDS_ONE_OR_LIST = frozenset(
    "additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf prefixItems "
    "propertyNames then unevaluatedItems unevaluatedProperties".split()
)
HOLDS_BY_NAME = frozenset("$defs definitions dependencies dependentSchemas patternProperties properties".split())
_HOLDS_DATA = frozenset("const default dependentRequired enum examples required type".split())
_TOO_DEEP = f"the schema holds itself, or is nested more than {MAX_DEPTH} deep"


def walk(root: Any, *, into_unknown: bool = False) -> Iterator[tuple[SchemaPath, JSON]]:
    """`root` and each schema in it, with its path, in the order of the text. No `$ref` is followed.

    Args:
        into_unknown: Also take the objects under unknown keywords for schemas, as a `$ref` to them would.

    Raises:
        ValueError: It is nested more than `MAX_DEPTH` deep.
    """
    waiting: list[tuple[SchemaPath, JSON, int]] = [((), root, 0)] if isinstance(root, dict) else []
    while waiting:
        path, schema, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        yield path, schema
        for steps, child in reversed(_children(schema, into_unknown)):
            waiting.append((path + steps, child, depth + 1))


def rewrite(root: JSON, *, before: _Edit | None = None, after: _Edit | None = None) -> JSON:
    """A copy of `root` in which each schema has been edited. What is no schema is shared with `root`.

    Args:
        before: Edits the keywords of a schema's copy, before the schemas that it then holds are reached.
        after: Edits it once those are copied and edited, so it may change them too.

    Raises:
        ValueError: The copy is nested more than `MAX_DEPTH` deep.
    """
    return _rewritten(root, before, after, 0)


def _rewritten(original: JSON, before: _Edit | None, after: _Edit | None, depth: int) -> JSON:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    schema = dict(original)
    if before is not None:
        before(schema)
    copied = set()
    for (keyword, *member), child in _children(schema, False):
        edited = _rewritten(child, before, after, depth + 1)
        if not member:
            schema[keyword] = edited
            continue
        if keyword not in copied:
            copied.add(keyword)
            schema[keyword] = schema[keyword].copy()
        schema[keyword][member[0]] = edited
    if after is not None:
        after(schema)
    return schema


def _children(schema: JSON, into_unknown: bool) -> list[tuple[tuple[Any, ...], JSON]]:
    """Each schema that `schema` holds itself, after its keyword and, if that holds several, its name or index."""
    children: list[tuple[tuple[Any, ...], JSON]] = []
    for keyword, value in schema.items():
        if type(value) is str:  # most are
            continue
        if keyword in HOLDS_BY_NAME:
            if isinstance(value, dict):
                children += [((keyword, name), item) for name, item in value.items() if isinstance(item, dict)]
        elif keyword in HOLDS_ONE_OR_LIST or (into_unknown and keyword not in _HOLDS_DATA):
            if isinstance(value, dict):
                children.append(((keyword,), value))
            elif isinstance(value, list):
                children += [((keyword, index), item) for index, item in enumerate(value) if isinstance(item, dict)]
    return children


def pointer_to(path: SchemaPath) -> str:
    """The `$ref` for a path, such as `#/properties/tags`."""
    return "#" + "".join("/" + str(step).replace("~", "~0").replace("/", "~1").replace("%", "%25") for step in path)


def resolve(reference: Any, root: Any) -> JSON | None:
    """The schema that a `$ref` points to. None unless it is a JSON Pointer into `root`: nothing is fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target = root
    for escaped in unquote(reference).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            is_index = step.isdecimal() and len(step) < 10 and int(step) < len(target)
            target = target[int(step)] if is_index else None
        else:
            target = target.get(step) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else None


def properties_of(schema: Any) -> dict[str, JSON]:
    """The schema of each property, by name; an empty one where it is no object."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(properties, dict):
        return {}
    return {name: field if isinstance(field, dict) else {} for name, field in properties.items()}


def alternatives(schema: Any) -> list[JSON]:
    """The members of its `anyOf` and `oneOf`."""
    children = _children(schema, False) if isinstance(schema, dict) else []
    return [child for steps, child in children if steps[0] in ("anyOf", "oneOf")]


def shapes_of(schema: JSON, root: Any) -> Iterator[JSON]:
    """`schema` and all that a value may fit in its stead, through `$ref`, `anyOf` and `oneOf`. Each comes once."""
    waiting, seen = [schema], set()
    while waiting:
        shape = waiting.pop()
        if id(shape) in seen:
            continue
        seen.add(id(shape))
        yield shape
        waiting += reversed(alternatives(shape))
        if (target := resolve(shape.get("$ref"), root)) is not None:
            waiting.append(target)


def types_of(schema: JSON, root: Any) -> list[str]:
    """The names in the `type` of any of its shapes."""
    names: list[Any] = []
    for shape in shapes_of(schema, root):
        declared = shape.get("type")
        names += declared if isinstance(declared, list) else [declared]
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))
