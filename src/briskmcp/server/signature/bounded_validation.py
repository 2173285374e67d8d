"""Validation whose faults take little memory, however large the value is.

pydantic collects every fault, each with a copy of the JSON that it is about, so a wrong value can cost hundreds of
times its size. A large one is therefore given to a validator that takes the same values but stops early.
"""

import contextlib
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import CoreConfig, ErrorDetails, SchemaValidator, core_schema

from briskmcp.lazy import computed_once
from briskmcp.protocol.codec import encode
from briskmcp.protocol.weight import weigh
from briskmcp.server.signature.core_schemas import (
    PASSED,
    RECORDS,
    Node,
    extra_settings,
    nodes_in,
    refusing,
    with_children,
)

NO_MEMBER_FITS = "no_member_fits"
_SHORT = 16 * 1024  # bytes of JSON that need no weighing
_ORDINARY_WEIGHT = 512 * 1024  # of a heavier value only the first faults are looked for
_MOST_FAULTS = 20_000
MAX_FIELDS = 1000  # more keys than a class has fields
_MAY_BE_WIDE = 2**20  # the unknown keys of less JSON than this do no harm

_COLLECTIONS = "list tuple set frozenset dict deque frozendict ordered-dict counter".split()
_FIELDS = ("typed-dict-field", "model-field", "dataclass-field")
# These refuse a foreign object, and run none of the author's code on it.
_CLOSED = [*_COLLECTIONS, *"str bytes int float bool decimal date time datetime timedelta uuid url literal".split()]
# What lax mode would let through: a bool for a number, and a number for a bool or a date.
_MISTAKEN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("int", "float", "enum", "literal"), (bool,)),
    **dict.fromkeys(("bool", "date", "time"), (int, float)),
}


class FoundFaults(NamedTuple):
    faults: list[ErrorDetails]
    complete: bool  # or else these are only the first ones


def _found_in(error: ValidationError, complete: bool) -> FoundFaults:
    return FoundFaults(list(map(_as_reported, error.errors(include_url=False, include_context=False))), complete)


class BoundedValidator:
    """Validators that take the same values as a type's own, or as its `schema` if that was changed.

    Each is built on first use.
    """

    def __init__(self, adapter: TypeAdapter[Any], config: CoreConfig | None = None, schema: Node | None = None) -> None:
        self._schema: Any = schema or adapter.core_schema
        self._config = config
        self.whole: Any = adapter.validator if self._schema == adapter.core_schema else self._built(dict)

    @computed_once
    def quick(self) -> SchemaValidator:
        """Stops at the first wrong member of each collection."""
        return self._built(_stopping_early)

    @computed_once
    def careful(self) -> SchemaValidator:
        """Also stops at a flood of unknown keys, and mistakes no value's kind in lax mode. It is slower."""
        return self._built(_guarded)

    def for_json(self, data: bytes, value: Any = None) -> Any:
        """The validator that is safe for `data`, which is the JSON of `value`."""
        if len(data) <= _SHORT:
            return self.whole
        if type(value) is dict and len(value) > MAX_FIELDS:
            return self.careful
        is_wide = len(data) > _MAY_BE_WIDE and self._forbids_keys_within and _has_wide_object(value)
        return self.careful if is_wide else self.quick

    def faults_in(self, error: ValidationError, data: Any, strict: bool | None) -> FoundFaults:
        """What is wrong with `data` (JSON, or plain data), given the `error` of one of these validators."""
        is_json = type(data) is bytes
        if not is_json and len(data) <= MAX_FIELDS and all(type(value) is str for value in data.values()):
            return _found_in(error, True)  # as from a URI or a prompt: there was nothing to stop early in
        if weigh(data if is_json else encode(data))[0] > _ORDINARY_WEIGHT:
            return _found_in(error, False)
        full = error if is_json and len(data) <= _SHORT else _error_from(self.whole, data, strict)
        if full is not None and full.error_count() <= _MOST_FAULTS:
            return _found_in(full, True)
        return _found_in(_error_from(self.careful, data, strict) or error, False)

    @computed_once
    def _forbids_keys_within(self) -> bool:
        schema = self._schema
        root = schema["schema"] if schema["type"] == "definitions" else schema
        within = (node for node in nodes_in(schema) if node is not root)
        return any("forbid" in extra_settings(node) or node.get("type") == "named-tuple" for node in within)

    def _built(self, change: Callable[[Node], Node]) -> SchemaValidator:
        schema: Any = change(dict(self._schema))
        build: Any = SchemaValidator
        # A model would bring its own validator, and only this private keyword declines it. Without it the same values
        # pass, but faults in a model are not bounded: test_wrong_arguments.py notices that.
        with contextlib.suppress(TypeError):
            return build(schema, self._config, _use_prebuilt=False)  # type: ignore[no-any-return]
        return SchemaValidator(schema, self._config)


def _error_from(validator: Any, data: Any, strict: bool | None) -> ValidationError | None:
    try:
        (validator.validate_json if type(data) is bytes else validator.validate_python)(data, strict=strict)
    except ValidationError as error:
        return error
    return None


class _Absent:
    """The default of a required field: a fault about it holds no copy of the whole object, as `missing` does."""

    def __init__(self, alias: object) -> None:
        self.alias = alias


def _as_reported(fault: ErrorDetails) -> ErrorDetails:
    if PASSED in fault["loc"]:
        fault["loc"] = tuple(key for key in fault["loc"] if key != PASSED)
    if type(absent := fault["input"]) is _Absent:
        place = (*fault["loc"][:-1], absent.alias) if type(absent.alias) is str else fault["loc"]
        return {"type": "missing", "loc": place, "msg": "Field required", "input": None}
    if type(fault["input"]) in (list, dict):
        fault["input"] = _start_of(fault["input"])  # pydantic made a copy of it
    return fault


def _stopping_early(node: Node, change: Callable[[Node], Node] | None = None) -> Node:
    changed, kind = with_children(node, change or _stopping_early), node.get("type")
    if kind in _COLLECTIONS:
        changed["fail_fast"] = True
    elif kind == "union" and "custom_error_type" not in node:  # so that no member's faults are kept
        changed |= {"custom_error_type": NO_MEMBER_FITS, "custom_error_message": "Input fits none of the allowed types"}
    elif kind in _FIELDS and node.get("required", True) and node.get("init", True) and _is_closed(node["schema"]):
        absent = _Absent(node.get("validation_alias"))
        changed["schema"] = core_schema.with_default_schema(changed["schema"], default=absent, validate_default=True)
        changed |= {"required": False} if kind == "typed-dict-field" else {}
    elif kind == "call" and isinstance(node["function"], type) and issubclass(node["function"], tuple):
        # Before pydantic 2.14 a NamedTuple is this, with a fault for each item too many.
        message = f"Input has more than {MAX_FIELDS} items"
        return refusing(changed, lambda value: type(value) in (list, dict) and len(value) > MAX_FIELDS, message)
    return changed


def _is_closed(node: Node) -> bool:
    return _is_closed(node["schema"]) if node["type"] in ("nullable", "function-after") else node["type"] in _CLOSED


def _guarded(node: Node, forbids: bool = False) -> Node:
    settings = extra_settings(node)
    forbids = "forbid" in settings or (forbids and not any(settings) and "config" not in node)
    changed, kind = _stopping_early(node, lambda child: _guarded(child, forbids)), node.get("type", "")
    if (kind in RECORDS and forbids) or kind == "named-tuple":
        message = f"Input has more than {MAX_FIELDS} fields, most of them unknown"
        return refusing(changed, lambda value: type(value) is dict and len(value) > MAX_FIELDS, message)
    allowed = [getattr(member, "value", member) for member in node.get("expected") or node.get("members") or ()]
    if kind in _MISTAKEN and bool not in map(type, allowed):
        return refusing(changed, lambda value: type(value) in _MISTAKEN[kind], f"Input should be a valid {kind}")
    return changed


def _has_wide_object(value: Any) -> bool:
    # Level by level and without a loop over the members, since valid values pay for this too.
    level = [value]
    while not (kinds := set(map(type, level))).isdisjoint((dict, list)):
        objects = level if kinds == {dict} else list(filter(dict.__instancecheck__, level))
        if max(map(len, objects), default=0) > MAX_FIELDS:
            return True
        lists = filter(list.__instancecheck__, level) if list in kinds else ()
        level = list(chain.from_iterable(chain(map(dict.values, objects), lists)))
    return False


def _start_of(value: Any, depth: int = 3) -> Any:
    """The part of a large value that is worth showing."""
    if type(value) not in (list, dict):
        return value[:61] if type(value) is str else value
    if not depth:
        return ...
    if type(value) is list:
        return [_start_of(item, depth - 1) for item in value[:21]]
    return {key: _start_of(item, depth - 1) for key, item in islice(value.items(), 21)}
