"""A declared type's serializer, rebuilt so that we write whatever the type leaves open.

Left to itself, pydantic writes `{}` for a field that is declared as `BaseModel`, and where a value has no declared type
it merges keys that read the same, turns NaN into null, and cuts a pandas time short.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

from pydantic_core import (
    PydanticSerializationError,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    to_jsonable_python,
)
from pydantic_core.core_schema import (
    any_schema,
    plain_serializer_function_ser_schema as plain,
    wrap_serializer_function_ser_schema as wrap,
)

from briskmcp.server.signature.core_schemas import (
    Node,
    choice_schema,
    definitions_in,
    extra_settings,
    has_text_keys,
    is_base,
    nodes_in,
    with_children,
)
from briskmcp.server.signature.defaults import MISFIT, Fitter
from briskmcp.server.signature.type_hints import is_pydantic_class
from briskmcp.server.values.arrays import native, native_dict, native_list

Write = Callable[[Any], Any]

_UNTYPED = ("any", "is-instance", "function-plain", "call")
_MISFITS = (PydanticSerializationError, PydanticSerializationUnexpectedValue, TypeError, UnicodeError)
_CLASSES = ("model", "dataclass")
_MEMBERS = {
    "dict": "values_schema",
    **dict.fromkeys(["list", "set", "frozenset", "deque", "generator"], "items_schema"),
}
_SCALARS = "nullable union none int float bool str bytes date time datetime timedelta decimal literal tuple".split()
_NATIVE = {**dict.fromkeys(_SCALARS, native), "list": native_list, "dict": native_dict}


class SerializerBuilder:
    """Changes a core schema so that pydantic calls back for what we write.

    Args:
        write: Gets each value that has no declared type.
        list_items: Gives the items of an iterable as a list.
        converts: Also write numpy values in typed fields, defaults of another type, and bytes that are no text.

    Attributes:
        calls_back: Whether anything was changed. If not, the type's own serializer will do.
    """

    def __init__(self, schema: Any, write: Write, list_items: Write, *, converts: bool = False) -> None:
        self._write = write
        self._list_items = list_items
        self._converts = converts
        self._untyped = any_schema(serialization=plain(write))
        self._definitions = {node["ref"]: node for node in nodes_in(schema) if "ref" in node}
        self._shared = definitions_in(schema)
        self.calls_back = False
        self._schema = self._changed(schema)

    def serializer(self, config: Node) -> SchemaSerializer:
        settings: Any = {**config, "ser_json_inf_nan": "constants"}
        return SchemaSerializer(self._schema, settings)

    def _changed(self, node: Node) -> Node:
        kind, own = node.get("type"), node.get("serialization")
        if own is None and (fits := untyped_shape(node)) is not None:
            return self._written_by(node, plain(self._write if kind in _UNTYPED else self._write_if(fits)))
        if kind == "union":  # of stand-ins the first that fits is taken, so a subclass must come before its base
            node = {**node, "choices": sorted(node["choices"], key=self._class_depth, reverse=True)}
        changed = with_children(self._with_explicit_members(node), self._changed)
        if kind in _CLASSES:
            return self._changed_class(changed, own)
        if own is not None:
            return self._written_by(changed, self._own_serializer(own))
        if kind == "generator":
            listed: Any = {"type": "list", "items_schema": changed["items_schema"]}
            return self._written_by(
                changed, wrap(lambda value, handler: handler(self._list_items(value)), schema=listed)
            )
        if kind == "dict" and not has_text_keys(node):
            return self._written_by(changed, wrap(self._every_key))
        if self._converts and kind == "default":
            return self._written_by(changed, wrap(self._write_default(node)))
        if self._converts and kind == "bytes":
            return self._written_by(changed, wrap(_write_bytes))
        if self._converts and kind in _NATIVE:
            return self._written_by(changed, wrap(lambda value, handler: handler(_NATIVE[kind](value))))
        return changed

    def _changed_class(self, node: Node, own: Node | None) -> Node:
        kind, is_open_base = node["cls"], is_base(node)
        if is_pydantic_class(kind) and any(map(_may_be_ours, nodes_in(node))):
            # pydantic would pass over these fields for the serializer that the class already has.
            node = {**node, "cls": _stand_in(kind)}
        if own is not None:
            return self._written_by(node, self._own_serializer(own))
        return self._written_by(node, wrap(self._own_fields(kind))) if is_open_base else node

    def _class_depth(self, choice: Any) -> int:
        """How far down its family tree the classes of a union's member go."""
        nodes = list(nodes_in(choice_schema(choice)))
        nodes += [self._definitions.get(node.get("schema_ref"), {}) for node in nodes]
        return max((len(node["cls"].__mro__) for node in nodes if node.get("type") in _CLASSES), default=0)

    def _written_by(self, node: Node, serialization: Any) -> Node:
        self.calls_back = True
        return {**node, "serialization": serialization}

    def _with_explicit_members(self, node: Node) -> Node:
        """`node`, saying outright that members are untyped where it only implied so."""
        kind = node.get("type", "")
        if kind in _MEMBERS:
            return {_MEMBERS[kind]: any_schema(), **node}
        allows_extra = "allow" in extra_settings(node)
        if allows_extra and kind == "model" and node["schema"]["type"] == "model-fields":
            return {**node, "schema": {"extras_schema": any_schema(), **node["schema"], "extra_behavior": "allow"}}
        return {"extras_schema": any_schema(), **node} if allows_extra and kind == "typed-dict" else node

    def _own_serializer(self, serialization: Node) -> Any:
        """A serializer that the type brings along stays. We write what it returns."""
        if serialization["type"] == "any":
            return plain(self._write)
        if serialization["type"] not in ("function-plain", "function-wrap"):
            return serialization
        return {"return_schema": self._untyped, **with_children(serialization, self._changed)}

    def _write_if(self, fits: Callable[[Any], bool]) -> Write:
        def write(value: Any) -> Any:
            if not fits(value) and not (self._converts and fits(value := native(value))):
                raise PydanticSerializationUnexpectedValue("another type is declared")  # a union tries its next member
            return self._write(value)

        return write

    def _write_default(self, node: Node) -> Callable[[Any, Write], Any]:
        fit = functools.cache(lambda: Fitter(node["schema"], self._shared))

        def write(value: Any, handler: Write) -> Any:
            try:
                return handler(value)
            except _MISFITS:
                if "default" in node and type(value) is not type(node["default"]):
                    raise
                fitted = fit()(value)
                if fitted is MISFIT and "default" in node and value == node["default"]:
                    return self._write(value)  # as the schema lists it
                if fitted is MISFIT or (type(fitted) is type(value) and fitted == value):
                    raise
            return handler(fitted)

        return write

    def _own_fields(self, base: type) -> Callable[[Any, Write], Any]:
        def write(value: Any, handler: Write) -> Any:
            return self._write(value) if isinstance(value, base) and type(value) is not base else handler(value)

        return write

    def _every_key(self, value: Any, handler: Write) -> Any:
        value = native_dict(value) if self._converts else value
        if not isinstance(value, dict) or set(map(type, value)) in ({str}, {int}):
            return handler(value)
        keys = self._write(dict.fromkeys(value))  # which refuses those that collide
        data = handler(value)
        if len(data) < len(value) and keys is not None:
            raise PydanticSerializationUnexpectedValue("two keys are written alike")
        return data


def _write_bytes(value: Any, handler: Write) -> Any:
    try:
        return handler(value := native(value))
    except _MISFITS:
        if not isinstance(value, bytes | bytearray):
            raise
    return to_jsonable_python(value, bytes_mode="base64")


def _may_be_ours(node: Node) -> bool:
    return "serialization" in node or node.get("type") == "definition-ref"


def _stand_in(kind: type) -> type:
    """A class that has the same instances, and nothing else."""
    stand_in = abc.ABCMeta(kind.__name__, (), {})
    stand_in.register(kind)
    return stand_in


def untyped_shape(node: Node) -> Callable[[Any], bool] | None:
    """For a type that says no more than `dict`, `list[dict]` or the like: whether a value has that shape."""
    kind = node.get("type")
    if kind in _UNTYPED and "serialization" not in node:
        return _anything
    if kind not in ("list", "dict") or "serialization" in node:
        return None
    keys = node.get("keys_schema", any_schema())
    member_fits = untyped_shape(node.get(_MEMBERS[kind], any_schema()))
    if member_fits is None or keys["type"] not in ("any", "str") or "serialization" in keys:
        return None
    container: Any = dict if kind == "dict" else list
    if member_fits is _anything:
        return lambda value: isinstance(value, container)
    members: Any = dict.values if kind == "dict" else iter
    return lambda value: isinstance(value, container) and all(map(member_fits, members(value)))


def _anything(value: Any) -> bool:
    return True
