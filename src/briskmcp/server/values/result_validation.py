"""A returned value, checked against its declared type. A dict may stand for a model, if none of its keys is lost."""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sized
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError, SchemaValidator, core_schema

from briskmcp.server.signature.core_schemas import (
    Node,
    choice_schema,
    extra_settings,
    has_text_keys,
    nodes_in,
    with_children,
    wrapped,
)
from briskmcp.server.signature.faults import UNKNOWN_FIELD, describe, place_of
from briskmcp.server.values.arrays import converter_for, native, native_dict, native_list, without_arrays
from briskmcp.server.values.errors import InvalidOutputError, UnwritableError
from briskmcp.server.values.keys import NOT_DECLARED, is_set_to_take_extra, validate_keeping_keys

_SCALAR_FAULTS = ("int_type", "float_type", "bool_type")
_LIST_FAULTS = ("list_type", "tuple_type", "set_type", "frozen_set_type")
_MAX_PASSES = 8


class ResultValidator:
    """Validates strictly; then with arrays and iterators as plain data; and last in lax mode."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        schema: Any = adapter.core_schema
        stricter = _stricter(schema)
        validator: Any = adapter.validator if stricter == schema else SchemaValidator(stricter)
        self._validate_python = validator.validate_python
        # pydantic can be told to refuse unknown keys, but only in all classes at once.
        self._some_take_extra = any(map(_takes_extra, nodes_in(schema)))

    def validate(self, value: Any, passes_left: int = _MAX_PASSES) -> Any:
        """`value` as an instance of the type. Raises InvalidOutputError."""
        try:
            return self._validated(value)
        except ValidationError as error:
            faults = error.errors(include_url=False)
        plain_forms = _plain_forms(faults, value) if passes_left else {}
        if plain_forms and (changed := _replaced(value, plain_forms)) is not value:
            return self.validate(changed, passes_left - 1)
        faults = [fault for fault in faults if _mistakes_its_kind(fault)]
        if not faults:
            value = without_arrays(value)
            try:
                return self._validated(value, strict=None)
            except ValidationError as error:
                faults = error.errors(include_url=False)
        for fault in faults:
            if fault["type"] in UNKNOWN_FIELD:
                fault["msg"] = f"This {NOT_DECLARED}"
        raise InvalidOutputError(describe(faults, value, "result", show_input=False))

    def _validated(self, value: Any, strict: bool | None = True) -> Any:
        if not self._some_take_extra:
            return self._validate_python(value, strict=strict, by_name=True, extra="forbid")
        validate = functools.partial(self._validate_python, value, strict=strict, by_name=True)
        return validate_keeping_keys(validate, value, "result")


def _stricter(node: Node) -> Node:
    kind = node.get("type")
    if kind == "model":  # it has a validator of its own
        return node
    if kind == "float":  # pydantic takes all that has __float__, such as numpy's booleans and complex numbers
        return _only_instances(node, (float, int, Decimal, numbers.Real))
    if kind == "union":
        return _dicts_first(node)
    node = with_children(node, _stricter)
    if kind == "generator":  # or its items would be checked only while they are written
        return {**node, "type": "list"}
    untouched_keys = has_text_keys(node) or node.get("keys_schema", {"type": "any"})["type"] == "any"
    if kind in ("set", "frozenset") or (kind == "dict" and not untouched_keys):
        return wrapped(node, lambda inner: core_schema.no_info_wrap_validator_function(_every_member, inner))
    return node


def _dicts_first(union: Node) -> Node:
    """A dict stays a dict where a union allows one, and a numpy integer does not pass for a float."""
    choices: list[Any] = list(map(choice_schema, union["choices"]))
    has_integers = any(choice["type"] == "int" for choice in choices)
    choices = [
        _only_instances(choice, (float, int, Decimal))
        if has_integers and choice["type"] == "float"
        else _stricter(choice)
        for choice in choices
    ]
    union = {**union, "choices": choices}
    dicts = [choice for choice in choices if _is_dict(choice)]
    others = [choice for choice in choices if not _is_dict(choice)]
    if not dicts or not others:
        return union
    groups = [core_schema.union_schema(dicts), core_schema.union_schema(others)]
    return {**union, "choices": groups, "mode": "left_to_right"}


def _is_dict(node: Node) -> bool:
    """Behind validators too, as a Mapping's schema may be."""
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return bool(node["type"] == "dict")


def _only_instances(node: Node, classes: tuple[type, ...]) -> Node:
    guard = core_schema.is_instance_schema(classes, cls_repr=node["type"])
    return wrapped(node, lambda inner: core_schema.chain_schema([guard, inner]))


def _every_member(value: Any, handler: Callable[[Any], Any]) -> Any:
    valid = handler(value)
    if isinstance(value, Sized) and len(valid) < len(value):
        raise PydanticCustomError(
            "merged", "Two members or keys are the same as the declared type, so one would be lost"
        )
    return valid


def _takes_extra(node: Node) -> bool:
    if node.get("type") == "typed-dict":
        return "allow" in extra_settings(node)
    # What a model's own __init__ validates is beyond the reach of `extra=`.
    if node.get("custom_init") or node.get("computed_fields"):
        return True
    return "cls" in node and is_set_to_take_extra(node["cls"])


def _mistakes_its_kind(fault: ErrorDetails) -> bool:
    """What lax mode would let through: text for a number, a bool for a count, and a model for a list of pairs."""
    if fault["type"] in _LIST_FAULTS:
        return isinstance(fault["input"], BaseModel)
    return fault["type"] in _SCALAR_FAULTS and type(fault["input"]) in (str, bool)


def _plain_forms(faults: list[ErrorDetails], value: Any) -> dict[int, Any]:
    """By id, the plain form of each refused value that has one."""
    plain_forms: dict[int, Any] = {}
    for fault in faults:
        given, wants_list = fault["input"], fault["type"] == "list_type"
        if id(given) in plain_forms or fault["type"] in UNKNOWN_FIELD:
            continue
        if converter_for(type(given)) is not None:
            convert = native_list if wants_list else native_dict if fault["type"] == "dict_type" else native
            try:
                plain_forms[id(given)] = convert(given)
            except UnwritableError as error:
                error.place[:0] = ["result", *place_of(fault, value)]
                raise
        elif fault["type"] in _LIST_FAULTS and (isinstance(given, Iterator) or (wants_list and type(given) is tuple)):
            plain_forms[id(given)] = list(given)
    return plain_forms


def _replaced(value: Any, plain_forms: dict[int, Any]) -> Any:
    """A copy with the plain forms, or `value` itself if it holds none of them."""
    if id(value) in plain_forms:
        return plain_forms[id(value)]
    if type(value) in (list, tuple):
        items = [_replaced(item, plain_forms) for item in value]
        return value if _same(items, value) else type(value)(items)
    if isinstance(value, dict):
        keys = [plain_forms.get(id(key), key) if type(key) is not tuple else key for key in value]
        items = [_replaced(item, plain_forms) for item in value.values()]
        if not (_same(keys, value) and _same(items, value.values())) and len(set(keys)) == len(keys):
            return dict(zip(keys, items, strict=True))
    return value


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(one is other for one, other in zip(new, old, strict=True))
