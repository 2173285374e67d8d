"""Any value as JSON data, whole, or an error that names the place. No object turns into its printed declared."""

import contextvars
import dataclasses
import datetime as dt
import enum
import functools
import inspect
import io
import ipaddress
import math
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set, Sized
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, SchemaSerializer, to_json, to_jsonable_python

from briskmcp.server.signature.core_schemas import Node, config_of
from briskmcp.server.signature.faults import find_place, members_of
from briskmcp.server.signature.type_hints import class_names, is_pydantic_class, is_root_model, per_class
from briskmcp.server.values.arrays import converter_for, native
from briskmcp.server.values.content import Audio, Image, block_of, text_of
from briskmcp.server.values.errors import UnwritableError
from briskmcp.server.values.keys import COLLISION, key_text

if TYPE_CHECKING:
    from briskmcp.server.values.serializers import SerializerBuilder

_READY = frozenset([str, int, bool, type(None)])
_NUMBERS = frozenset([float, int, bool])
_FEW = 16  # members, which are not worth a look at all of them at once
_MISFITS = (PydanticSerializationError, TypeError, UnicodeError)
_MAX_PLACE_DEPTH = 16
# pydantic writes these, as the model that holds them is set to.
_LEAVES = (dt.date, dt.time, dt.timedelta, Decimal, uuid.UUID, complex, re.Pattern)
_ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)
# Their text is their value: it can be read back.
_TEXTS = frozenset(
    "bson.ObjectId collections.UserString datetime.timezone httpx.URL httpx2.URL packaging.Version pydantic.NameEmail "
    "pydantic_core.MultiHostUrl pydantic_core.Url starlette.URL ulid.ULID yarl.URL zoneinfo.ZoneInfo".split()
)

_write_leaf = SchemaSerializer({"type": "any"}).to_python
# The writer that pydantic is to call back. A serializer is built once for all calls, and its only argument that reaches
# a callback is `context=`, which the user's own serializers would get too. It is set only around that one plain call.
_current_writer: contextvars.ContextVar["JsonWriter"] = contextvars.ContextVar("briskmcp.writer")


def to_data(value: Any, name: str = "result") -> Any:
    """`value` in dicts, lists and JSON's scalars. Raises UnwritableError, whose place begins with `name`."""
    return value if type(value) in _READY else _under_name(name, JsonWriter().walk, value)


class _Failure(NamedTuple):
    """An error that was raised while pydantic called back, and the part of the value that it is about."""

    error: Exception
    part: Any


class JsonWriter:
    """Writes one value. It walks what has no declared type, and leaves models and the formats of leaves to pydantic."""

    # Defaults on the class, since most values are small and a JsonWriter is made for each.
    _keeps_leaves = False
    _bytes_as_text = False
    _iterated: dict[int, tuple[Any, list[Any]]] = {}  # by id: an iterator, so that the id stays its own, and its items
    _failure: _Failure | None = None

    def containers(self, value: Any, name: str) -> Any:
        """A copy in dicts and lists, in which dates, decimals, bytes and the like are still objects."""
        self._keeps_leaves = True
        return _under_name(name, self.walk, value)

    def loosely_declared(self, value: Any, name: str) -> Any:
        """For `dict` or `list`, under which bytes are text, as in any declared type."""
        self._bytes_as_text = True
        return _under_name(name, self.walk, value)

    def as_declared(self, declared: "DeclaredType", value: Any, name: str) -> Any:
        """`value` as its declared type has it written. A typed NaN is still in it."""
        return _under_name(name, self._dump, declared, value, True)

    def walk(self, value: Any) -> Any:
        """A value with no declared type. Raises UnwritableError, whose place has no name in front yet."""
        kind = type(value)
        if kind is dict:
            return self._dict(value)
        if kind is list:
            return self._list(value)
        return value if kind in _READY else self._object(value)

    def _object(self, value: Any) -> Any:
        return _write_method(type(value))(self, value)

    def _dict(self, value: dict[Any, Any]) -> dict[str, Any]:
        # This and _list spare the usual members a call. `item - item` is 0 for all floats but NaN and infinity.
        data = value.copy()
        for key, item in value.items():
            if type(key) is not str:
                return self._pairs(value.items())
            kind = type(item)
            if kind in _READY or (kind is float and item - item == 0):
                continue
            try:
                data[key] = (
                    self._list(item) if kind is list else self._dict(item) if kind is dict else self._object(item)
                )
            except UnwritableError as error:
                error.place.insert(0, key)
                raise
        return data

    def _list(self, value: Iterable[Any]) -> list[Any]:
        data = list(value)
        if len(data) > _FEW and type(data[0]) is not dict:
            kinds = set(map(type, data))
            if kinds <= _READY or (kinds <= _NUMBERS and _sums_finitely(data)):
                return data
            if len(kinds) == 1 and _write_method(kinds.pop()) is JsonWriter._model:
                return self._models(data)
        for index, item in enumerate(data):
            kind = type(item)
            if kind in _READY or (kind is float and item - item == 0):
                continue
            try:
                data[index] = self._dict(item) if kind is dict else self.walk(item)
            except UnwritableError as error:
                error.place.insert(0, index)
                raise
        return data

    def _pairs(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        keyed = {}
        for key, item in pairs:
            text = str(key) if type(key) in (str, int) else self._key(key)
            if text in keyed:
                raise UnwritableError(COLLISION)
            keyed[text] = item
        return self._dict(keyed)

    def _key(self, key: Any) -> str:
        try:
            written = self.walk(key)
        except UnwritableError:
            written = {}
        if type(written) is dict or isinstance(key, frozenset):
            raise UnwritableError(f"has a {type(key).__name__} for a key, which JSON cannot carry: use a string")
        return key_text(written)

    def items_of(self, value: Iterator[Any]) -> list[Any]:
        """An iterator's items. pydantic comes back to a value for each member of a union, when it would be empty."""
        if not self._iterated:
            self._iterated = {}
        if id(value) not in self._iterated:
            self._iterated[id(value)] = value, list(value)
        return self._iterated[id(value)][1]

    def _float(self, value: float) -> float:
        if not math.isfinite(value):
            raise UnwritableError("is NaN or infinite, which JSON cannot carry: use None")
        return float.__float__(value)

    def _leaf(self, value: Any) -> Any:
        return value if self._keeps_leaves else _write_leaf(value, mode="json")

    def _bytes(self, value: bytes) -> Any:
        try:
            text = value.decode() if self._bytes_as_text else None
        except UnicodeError:
            return to_jsonable_python(value, bytes_mode="base64")
        if self._keeps_leaves:
            return value
        return to_jsonable_python(value, bytes_mode="base64") if text is None else text

    def _model(self, value: Any) -> Any:
        return self.walk(self._dump(_declared_model(type(value)), value, False))  # for a typed NaN

    def _models(self, items: list[Any]) -> list[Any]:
        """Instances of one class, in one go."""
        data: list[Any] = self._dump(_declared_list(type(items[0])), items, False)
        finite_text(data)
        return data

    def _dump(self, declared: "DeclaredType", value: Any, must_fit: bool) -> Any:
        """Nothing checks what is assigned to a field. Unless a schema promises its type, it goes out as it is."""
        try:
            if must_fit and not declared.calls_back:
                return declared.serializer.to_python(value, mode="json", by_alias=True, warnings="error")
            return self._run_serializer(declared.serializer, value, must_fit)
        except _MISFITS:
            pass  # it may be numpy's number or pandas' NaT, whose data does fit
        try:
            return self._run_serializer(declared.converting, value, must_fit)
        except _MISFITS as error:
            place = _misfit_place(value, lambda include: self._fails(declared.converting, value, must_fit, include))
            raise UnwritableError("cannot be written as its declared type", *place) from error

    def _fails(self, serializer: SchemaSerializer, value: Any, must_fit: bool, include: Any) -> bool:
        try:
            self._run_serializer(serializer, value, must_fit, include)
        except _MISFITS:
            return True
        return False

    def _run_serializer(self, serializer: SchemaSerializer, value: Any, must_fit: bool, include: Any = None) -> Any:
        warnings: Any = "error" if must_fit else False
        kept_leaves, had_bytes_as_text = self._keeps_leaves, self._bytes_as_text
        self._keeps_leaves = self._bytes_as_text = True  # the model's own settings say how they are written
        reset = _current_writer.set(self)
        try:
            return serializer.to_python(
                value, mode="json", include=include, by_alias=True, warnings=warnings, fallback=_write_part
            )
        finally:
            _current_writer.reset(reset)
            self._keeps_leaves, self._bytes_as_text = kept_leaves, had_bytes_as_text
            if self._failure is not None:
                self._raise_failure(value)

    def _raise_failure(self, value: Any) -> None:
        assert self._failure is not None
        (error, failed_part), self._failure = self._failure, None
        if isinstance(error, UnwritableError):
            error.place[:0] = find_place(value, lambda part: part is failed_part) or ()
        raise error

    def walk_part(self, part: Any) -> Any:
        """For pydantic to call. It would reword an exception, or in a union swallow it, so that waits until the end."""
        try:
            return self.walk(part) if self._failure is None else None
        except Exception as error:
            self._failure = _Failure(error, part)
            return None


class DeclaredType:
    """How the values of one declared type are written."""

    def __init__(self, adapter: TypeAdapter[Any], config: Node | None = None) -> None:
        self._schema = adapter.core_schema
        self.config = config or config_of(self._schema)
        builder = self._builder(converts=False)
        self.calls_back = builder.calls_back
        self.serializer: Any = builder.serializer(self.config) if self.calls_back else adapter.serializer

    @functools.cached_property
    def converting(self) -> SchemaSerializer:
        """A slower serializer, which makes the best of a value that is not of its declared type."""
        return self._builder(converts=True).serializer(self.config)

    def _builder(self, converts: bool) -> "SerializerBuilder":
        from briskmcp.server.values.serializers import SerializerBuilder

        return SerializerBuilder(self._schema, _write_part, _list_items, converts=converts)


@per_class
def _declared_model(model: Any) -> DeclaredType:
    adapter = TypeAdapter(model)
    adapter.rebuild()  # in case the class put it off
    return DeclaredType(adapter)


@per_class
def _declared_list(model: Any) -> DeclaredType:
    return DeclaredType(TypeAdapter(list[model]), _declared_model(model).config)


def finite_text(data: Any) -> str:
    """The text of what pydantic wrote, in which a typed NaN may still stand. Raises UnwritableError."""
    try:
        text = to_json(data, inf_nan_mode="constants").decode()
    except PydanticSerializationError as error:
        raise UnwritableError("cannot be written as UTF-8 JSON") from error
    if "NaN" in text or "Infinity" in text:
        JsonWriter().walk(data)
    return text


def _misfit_place(value: Any, fails: Callable[[Any], bool]) -> list[Any]:
    """Where a value does not fit its type. pydantic says so only in prose, so ever less of the value is written.

    Args:
        fails: Whether writing fails with that `include` filter.
    """
    place: list[Any] = []

    def fails_within(keys: list[Any]) -> bool:
        include: Any = set(keys)
        for key in reversed(place):
            include = {key: include}
        return fails(include)

    # What fails with all its members left out is itself the misfit.
    while len(place) < _MAX_PLACE_DEPTH and not fails_within([]):
        members = dict(members_of(value.root if is_root_model(type(value)) else value))
        keys = list(members)
        while len(keys) > 1:
            middle = len(keys) // 2
            keys = keys[:middle] if fails_within(keys[:middle]) else keys[middle:]
        if not keys or not fails_within(keys):
            break
        place.append(keys[0])
        value = members[keys[0]]
    return place


def _write_part(part: Any) -> Any:
    return part if type(part) in _READY else _current_writer.get().walk_part(part)


def _list_items(part: Any) -> Any:
    if isinstance(part, Iterator):
        return _current_writer.get().items_of(part)
    return list(part) if isinstance(part, tuple | Set | range) else native(part)


def _under_name(name: str, write: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return write(*arguments)
    except UnwritableError as error:
        error.place.insert(0, name)
        raise
    except RecursionError:
        raise UnwritableError("holds itself, or is nested too deeply for JSON", name) from None


def _sums_finitely(numbers: list[Any]) -> bool:
    try:
        return math.isfinite(sum(numbers))
    except OverflowError:
        return False


@per_class
def _write_method(kind: Any) -> Callable[[JsonWriter, Any], Any]:
    """How the instances of a class are written. Order matters: a pandas time is a datetime, an enum may be text."""
    if (convert := converter_for(kind)) is not None:
        return lambda writer, value: writer.walk(convert(value))
    if issubclass(kind, enum.Enum):
        return lambda writer, value: writer.walk(value.value)
    if is_pydantic_class(kind):
        return JsonWriter._model
    if class_names(kind) & _TEXTS or issubclass(kind, (Fraction, *_ADDRESSES)):
        return lambda _, value: str(value)
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        return lambda writer, value: writer._dict({name: getattr(value, name) for name in fields})
    if issubclass(kind, msgspec.Struct):
        return lambda writer, value: writer.walk(msgspec.to_builtins(value, enc_hook=writer.walk))
    # pydantic's secrets and URLs, and others' like them, have only this in common. test_results.py has one of each.
    if hasattr(kind, "__pydantic_serializer__"):
        return lambda _, value: to_jsonable_python(value)
    if issubclass(kind, Sequence) and hasattr(kind, "keys"):  # a database's row
        return lambda writer, value: writer._pairs(zip(value.keys(), value, strict=True))
    return next((method for bases, method in _WRITE_METHODS if issubclass(kind, bases)), _refuse)


def block_text(value: Any) -> str:
    """A block is for reading, so here alone an object may speak for itself."""
    text = None if type(value) is dict else own_text(value)
    return text_of(to_data(value)) if text is None else text


def own_text(value: Any) -> str | None:
    """The `__str__` of an object that has one and no data. That of a container may be cut short, so it is no text."""
    kind: Any = type(value)
    if _write_method(kind) is not _refuse or kind.__str__ is object.__str__ or isinstance(value, Iterable | Sized):
        return None
    if any(name.startswith(("numpy.", "pandas.", "polars.")) for name in class_names(kind)):
        return None
    text = str(value)
    only_identifies = f"{id(value):x}" in text.lower() and text == repr(value)
    return None if only_identifies else text


def _refuse(writer: JsonWriter, value: Any) -> Any:
    fix = "convert it to text, a dict or a dataclass"
    if inspect.isawaitable(value):
        fix = "await it"
    elif isinstance(value, io.IOBase) or inspect.isasyncgen(value):
        fix = "read it first"
    raise UnwritableError(f"is no data (a {type(value).__name__} cannot be written as JSON): {fix}")


_WRITE_METHODS: list[tuple[Any, Callable[[JsonWriter, Any], Any]]] = [
    (float, JsonWriter._float),
    (str, lambda _, value: str.__str__(value)),
    (int, lambda _, value: int.__int__(value)),
    ((bytes, bytearray), JsonWriter._bytes),
    (memoryview, lambda writer, value: writer._bytes(bytes(value))),
    (_LEAVES, JsonWriter._leaf),
    (os.PathLike, lambda _, value: os.fsdecode(value)),
    ((Image, Audio), lambda _, value: block_of(value)),
    (Mapping, lambda writer, value: writer._pairs(value.items())),
    (io.IOBase, _refuse),
    ((Sequence, Set, MappingView), JsonWriter._list),
    (Iterator, lambda writer, value: writer._list(writer.items_of(value))),
]


def log_data(value: Any) -> Any:
    """The data of `ctx.log`. It never fails a call: that would show only when a client asks for logs."""
    try:
        return own_text(value) or _LogWriter().walk(value)
    except UnwritableError as error:
        return _note(error)
    except RecursionError:
        return "<this holds itself, or is nested too deeply for JSON>"


class _LogWriter(JsonWriter):
    def _object(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        try:
            return str(value) if isinstance(value, BaseException) else super()._object(value)
        except UnwritableError as error:
            return _note(error)


def _note(error: UnwritableError) -> str:
    error.place.insert(0, "this")
    return f"<{error}>"
