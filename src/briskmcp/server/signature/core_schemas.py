"""Reading and rebuilding pydantic's core schemas, which say how a declared type is validated and written."""

import abc
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import core_schema

Node = dict[str, Any]
TEMPORAL = ("date", "time", "datetime", "timedelta")
RECORDS = ("typed-dict", "model-fields", "dataclass-args")
PASSED = "<passed>"  # the one tag of a guard, which pydantic adds to the place of a fault

# The members that hold schemas: one, or a list of them, or a dict of them by name. A dict's keys are left out.
_BRANCHES = (
    "schema items_schema values_schema extras_schema return_schema lax_schema strict_schema json_schema python_schema "
    "arguments_schema choices steps definitions fields computed_fields"
).split()


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy of `node` with each schema that it holds changed."""

    def visit(member: Any) -> Any:
        if isinstance(member, dict):
            return change(member)
        return type(member)(map(visit, member)) if isinstance(member, list | tuple) else member

    changed = dict(node)
    for branch in _BRANCHES:
        member = node.get(branch)
        if branch in ("choices", "fields") and isinstance(member, dict):
            changed[branch] = {name: visit(child) for name, child in member.items()}
        elif member is not None:
            changed[branch] = visit(member)
    return changed


def nodes_in(node: Node) -> Iterator[Node]:
    """`node` and each schema in it. References are not followed: their targets stand under the root's `definitions`."""
    children: list[Node] = []

    def note(child: Node) -> Node:
        children.append(child)
        return child

    with_children(node, note)
    yield node
    for child in children:
        yield from nodes_in(child)


def wrapped(node: Node, wrap: Callable[[Any], Any]) -> Node:
    """`wrap(node)`, to which whatever referred to `node` now refers."""
    outer: Node = wrap({key: member for key, member in node.items() if key != "ref"})
    return {**outer, "ref": node["ref"]} if "ref" in node else outer


def refusing(node: Node, is_refused: Callable[[Any], bool], message: str) -> Node:
    """Unlike a validator function, a discriminator leaves JSON as JSON, where a string may stand for a date."""
    return wrapped(
        node,
        lambda inner: core_schema.tagged_union_schema(
            {PASSED: inner},
            lambda value: None if is_refused(value) else PASSED,
            custom_error_type="refused",
            custom_error_message=message,
        ),
    )


def is_authors(function: Any) -> bool:
    """Whether a validator or serializer is anyone's but pydantic's, so that nothing is known of what it does."""
    while isinstance(function, functools.partial):
        function = function.func
    return not str(getattr(function, "__module__", "")).startswith("pydantic")


def definitions_in(schema: Any) -> dict[str, Node]:
    """What the references in a whole schema point to."""
    return {node["ref"]: node for node in schema.get("definitions", ())}


def alias_paths(alias: Any) -> list[list[str | int]]:
    """A core schema has an alias as one key, one path, or a list of paths."""
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def listed_name(name: str, field: Node) -> str:
    """The key under which a field stands in an input schema: its first alias that is no path, or else its name."""
    return next((str(path[0]) for path in alias_paths(field.get("validation_alias", name)) if len(path) == 1), name)


def choice_schema(choice: Any) -> Node:
    """A union's member, which may come with a label."""
    node: Node = choice[0] if isinstance(choice, tuple) else choice
    return node


def extra_settings(node: Node) -> tuple[str | None, str | None]:
    """What a node, and the config that it carries, say to do with unknown keys: "allow", "forbid" or "ignore"."""
    return node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior")


def layers_of(schema: Any) -> Iterator[Node]:
    """From a type's root inward, through references and validators, as long as a node holds one schema."""
    definitions = definitions_in(schema)
    node = schema
    while node:
        yield node
        node = definitions.pop(node.get("schema_ref"), None) or node.get("schema")


def config_of(schema: Any) -> Node:
    """The settings of the class that a schema is for, behind any validators and references."""
    return next((dict(node["config"]) for node in layers_of(schema) if "config" in node), {})


def is_base(node: Node) -> bool:
    """Whether a class stands for its subclasses, so that writing its own fields alone would lose the result."""
    if node.get("type") not in ("model", "dataclass") or node.get("root_model"):
        return False
    kind = node["cls"]
    if inspect.isabstract(kind) or abc.ABC in kind.__bases__ or node.get("config", {}).get("polymorphic_serialization"):
        return True
    return not (node["fields"] if node["type"] == "dataclass" else kind.model_fields or kind.model_computed_fields)


def has_text_keys(node: Node) -> bool:
    """Whether no two keys of a dict can turn into one."""
    keys: Node = node.get("keys_schema", {})
    return keys.get("type") == "str" and keys.keys() <= {"type", "strict", "metadata"}
