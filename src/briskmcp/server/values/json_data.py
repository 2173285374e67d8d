"""Any value as JSON data, whole, or an error that names the place. No object turns into its printed form."""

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
from typing import Any

import msgspec
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, SchemaSerializer, to_json, to_jsonable_python

from briskmcp.server.signature.core_schemas import Node, config_of
from briskmcp.server.signature.faults import place_within
from briskmcp.server.signature.type_hints import class_names, per_class
from briskmcp.server.values.arrays import converter_for, native
from briskmcp.server.values.content import Audio, Image, block_of, text_of
from briskmcp.server.values.errors import UnwritableError
from briskmcp.server.values.keys import COLLISION, key_text
from briskmcp.server.values.serializers import SerializerBuilder

_READY = frozenset([str, int, bool, type(None)])
_NUMBERS = frozenset([float, int, bool])
_FEW = 16
# pydantic writes these, as the model that holds them is set to.
_LEAVES = (dt.date, dt.time, dt.timedelta, Decimal, uuid.UUID, complex, re.Pattern)
_ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)
# Their text is their value: it can be read back.
_TEXTS = frozenset(
    "bson.ObjectId collections.UserString datetime.timezone httpx.URL httpx2.URL packaging.Version pydantic.NameEmail "
    "pydantic_core.MultiHostUrl pydantic_core.Url starlette.URL ulid.ULID yarl.URL zoneinfo.ZoneInfo".split()
)

_write_leaf = SchemaSerializer({"type": "any"}).to_python
_writing: contextvars.ContextVar["JsonWriter"] = contextvars.ContextVar("briskmcp.writer")


def to_data(value: Any, name: str = "result") -> Any:
    """Raises UnwritableError."""
    return value if type(value) in _READY else _named(name, JsonWriter().walk, value)


class JsonWriter:
    """Writes one value. It walks what has no declared type, and leaves models and the formats of leaves to pydantic."""

    # Defaults on the class, since most values are small and a JsonWriter is made for each.
    _keeps_leaves = False
    _bytes_as_text = False
    _drawn: dict[int, tuple[Any, list[Any]]] = {}
    _failure: tuple[Exception, Any] | None = None

    def containers(self, value: Any, name: str) -> Any:
        """A copy in dicts and lists, in which dates, decimals, bytes and the like are still objects."""
        self._keeps_leaves = True
        return _named(name, self.walk, value)

    def loosely_declared(self, value: Any, name: str) -> Any:
        """For `dict` or `list`, under which bytes are text, as in any declared type."""
        self._bytes_as_text = True
        return _named(name, self.walk, value)

    def declared(self, form: "DeclaredType", value: Any, name: str) -> Any:
        """`value` as its declared type has it written. A typed NaN is still in it."""
        return _named(name, self._dump, form, value, True)

    def walk(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return self._dict(value)
        if kind is list:
            return self._list(value)
        return value if kind in _READY else self._other(value)

    def _other(self, value: Any) -> Any:
        return _write_method(type(value))(self, value)

    def _dict(self, value: dict[Any, Any]) -> dict[str, Any]:
        data = value.copy()
        for key, item in value.items():
            if type(key) is not str:
                return self._pairs(value.items())
            kind = type(item)
            if kind in _READY or (kind is float and item - item == 0):
                continue
            try:
                data[key] = (
                    self._list(item) if kind is list else self._dict(item) if kind is dict else self._other(item)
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

    def drawn(self, value: Iterator[Any]) -> list[Any]:
        """An iterator's items. pydantic comes back to a value for each member of a union, when it would be empty."""
        if not self._drawn:
            self._drawn = {}
        if id(value) not in self._drawn:
            self._drawn[id(value)] = value, list(value)
        return self._drawn[id(value)][1]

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

    def _dump(self, form: "DeclaredType", value: Any, is_promised: bool) -> Any:
        """Nothing checks what is assigned to a field. Unless a schema promises its type, it goes out as it is."""
        try:
            if is_promised and not form.is_open:
                return form.serializer.to_python(value, mode="json", by_alias=True, warnings="error")
            return self._serialize(form.serializer, value, is_promised)
        except (PydanticSerializationError, TypeError, UnicodeError):
            pass  # it may be numpy's number or pandas' NaT, whose data does fit
        try:
            return self._serialize(form.converting, value, is_promised)
        except (PydanticSerializationError, TypeError, UnicodeError) as error:
            field = str(error).partition("field_name='")[2].partition("'")[0]
            raise UnwritableError("cannot be written as its declared type", *filter(None, [field])) from error

    def _serialize(self, serializer: SchemaSerializer, value: Any, is_promised: bool) -> Any:
        warnings: Any = "error" if is_promised else False
        reset, before = _writing.set(self), (self._keeps_leaves, self._bytes_as_text)
        self._keeps_leaves = self._bytes_as_text = True  # the model's own settings say how they are written
        try:
            return serializer.to_python(value, mode="json", by_alias=True, warnings=warnings, fallback=_write_part)
        finally:
            _writing.reset(reset)
            self._keeps_leaves, self._bytes_as_text = before
            if self._failure is not None:
                (error, part), self._failure = self._failure, None
                if isinstance(error, UnwritableError):
                    error.place[:0] = place_within(value, part) or ()
                raise error

    def walk_part(self, part: Any) -> Any:
        """For pydantic to call. It would reword an exception, or in a union swallow it, so that waits until the end."""
        try:
            return self.walk(part) if self._failure is None else None
        except Exception as error:
            self._failure = error, part
            return None


class DeclaredType:
    """How the values of one declared type are written."""

    def __init__(self, adapter: TypeAdapter[Any], config: Node | None = None) -> None:
        self._schema = adapter.core_schema
        self.config = config or config_of(self._schema)
        rebuilt = SerializerBuilder(self._schema, _write_part, _draw)
        self.is_open = rebuilt.is_open
        self.serializer: Any = rebuilt.serializer(self.config) if self.is_open else adapter.serializer

    @functools.cached_property
    def converting(self) -> SchemaSerializer:
        return SerializerBuilder(self._schema, _write_part, _draw, converts=True).serializer(self.config)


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


def _write_part(part: Any) -> Any:
    return part if type(part) in _READY else _writing.get().walk_part(part)


def _draw(part: Any) -> Any:
    if isinstance(part, Iterator):
        return _writing.get().drawn(part)
    return list(part) if isinstance(part, tuple | Set | range) else native(part)


def _named(name: str, write: Callable[..., Any], *arguments: Any) -> Any:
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
    names = class_names(kind)
    if "pydantic.BaseModel" in names or (dataclasses.is_dataclass(kind) and "__pydantic_serializer__" in vars(kind)):
        return JsonWriter._model
    if names & _TEXTS or issubclass(kind, (Fraction, *_ADDRESSES)):
        return lambda _, value: str(value)
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        return lambda writer, value: writer._dict({name: getattr(value, name) for name in fields})
    if issubclass(kind, msgspec.Struct):
        return lambda writer, value: writer.walk(msgspec.to_builtins(value, enc_hook=writer.walk))
    if hasattr(kind, "__pydantic_serializer__"):  # pydantic's secrets and URLs
        return lambda _, value: to_jsonable_python(value)
    if issubclass(kind, Sequence) and hasattr(kind, "keys"):  # a database's row
        return lambda writer, value: writer._pairs(zip(value.keys(), value, strict=True))
    return next((way for bases, way in _WRITE_METHODS if issubclass(kind, bases)), _refuse)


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
    return None if " at 0x" in text and text == repr(value) else text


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
    (Iterator, lambda writer, value: writer._list(writer.drawn(value))),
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
    def _other(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        try:
            return str(value) if isinstance(value, BaseException) else super()._other(value)
        except UnwritableError as error:
            return _note(error)


def _note(error: UnwritableError) -> str:
    error.place.insert(0, "this")
    return f"<{error}>"
