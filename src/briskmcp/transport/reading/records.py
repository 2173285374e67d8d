"""Readers for the protocol's objects, made from the classes of `briskmcp.types`, so that each shape is written once."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON
from briskmcp.transport.reading import values
from briskmcp.transport.reading.oddities import Notes
from briskmcp.transport.reading.values import Reader, UnfitError, read_object

# Changes an object in place before its members are read, where one member says what another must be.
Preparation = Callable[[JSON, Notes], None]

_PLAIN: dict[Any, Reader] = {
    str: values.read_text,
    bool: values.read_boolean,
    int: values.read_integer,
    float: values.read_number,
    Any: values.read_anything,
}
# The type that a reader takes as it is.
_ALREADY_FIT: dict[Reader, type] = {values.read_text: str, values.read_boolean: bool, read_object: dict}


class Record:
    """Reads one kind of object. An optional member that does not fit is left out; a required one costs the object."""

    def __init__(self, kind: type[msgspec.Struct], readers: "Readers") -> None:
        fields = msgspec.structs.fields(kind)
        self._readers = {field.encode_name: readers.for_member(kind, field) for field in fields}
        # By each member that can be wrong: the type that is right as it stands, if there is one.
        self._checked = {
            name: _ALREADY_FIT.get(read) for name, read in self._readers.items() if read is not values.read_anything
        }
        self._required = {field.encode_name: field.type for field in fields if field.required}
        # A server that dumps its own classes writes `is_error` and `input_schema`.
        self._wire_names = {field.name: field.encode_name for field in fields if "_" in field.name}
        self._has_no_python_name = frozenset(self._wire_names).isdisjoint
        self._prepare = readers.preparation_for(kind)

    def read(self, value: Any, notes: Notes) -> JSON:
        record: JSON = value if type(value) is dict else read_object(value, notes)
        if not self._has_no_python_name(record):
            self._respell(record, notes)
        if self._prepare is not None:
            self._prepare(record, notes)
        checked = self._checked
        for name in tuple(record):
            if name in checked and type(record[name]) is not checked[name]:
                self._read_member(record, name, notes)
        for name in self._required:
            if name not in record:
                self._supply(record, name, notes)
        return record

    def _respell(self, record: JSON, notes: Notes) -> None:
        for written, name in self._wire_names.items():
            if written in record and record.get(name) is None:
                record[name] = record.pop(written)
                notes.repaired(f"was taken as {name}", f".{written}")

    def _read_member(self, record: JSON, name: str, notes: Notes) -> None:
        noted = len(notes)
        if (member := record[name]) is not None:
            try:
                record[name] = self._readers[name](member, notes)
            except UnfitError as error:
                if name in self._required:
                    raise error.within(f".{name}") from None
                del record[name], notes[noted:]
                notes.lost(f"was left out: {error}")
        elif get_origin(self._required.get(name)) is list:
            record[name] = []  # as Go writes an empty one
            notes.repaired("is null, and was taken as an empty array")
        else:
            del record[name]
            notes.repaired("is null, and was taken as absent")
        if len(notes) != noted:
            notes.place(noted, f".{name}")

    def _supply(self, record: JSON, name: str, notes: Notes) -> None:
        # Beside a member that we do not know, the items may well be in that one.
        if get_origin(self._required[name]) is not list or not record.keys() <= self._readers.keys():
            raise UnfitError(f"has no {name}")
        record[name] = []
        notes.repaired("is missing, and was taken as an empty array", f".{name}")


class Readers(dict[Any, Reader]):
    """The reader of each annotation, made on first need. What is given for a class holds for its subclasses.

    Attributes:
        members: Readers by class and name on the wire, for the members whose annotation does not say all.
        preparations: By class.
    """

    def __init__(self) -> None:
        self.members: dict[tuple[type, str], Reader] = {}
        self.preparations: dict[type, Preparation] = {}
        super().__init__(_PLAIN)

    def __missing__(self, annotation: Any) -> Reader:
        reader = self[annotation] = self._make(annotation)
        return reader

    def for_member(self, kind: type, field: msgspec.structs.FieldInfo) -> Reader:
        given = (self.members.get((base, field.encode_name)) for base in kind.__mro__)
        return next(filter(None, given), None) or self[field.type]

    def preparation_for(self, kind: type) -> Preparation | None:
        return next(filter(None, map(self.preparations.get, kind.__mro__)), None)

    def _make(self, annotation: Any) -> Reader:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is None:
            return Record(annotation, self).read
        if origin is Literal:
            return values.one_of(arguments)
        if origin is list:
            return values.array_of(self[arguments[0]])
        if origin is dict:
            return read_object if arguments[1] is Any else values.object_of(self[arguments[1]])
        assert origin in (Union, UnionType), annotation
        kinds = [kind for kind in arguments if kind is not NoneType]
        return self[kinds[0]] if len(kinds) == 1 else self._tagged(kinds)

    def _tagged(self, kinds: list[Any]) -> Reader:
        """Objects that are told apart by their `type`, and perhaps an array of them."""
        by_tag = {kind.__struct_config__.tag: kind for kind in kinds if get_origin(kind) is None}
        array = next((kind for kind in kinds if get_origin(kind) is list), None)

        def read(value: Any, notes: Notes) -> Any:
            if array is not None and type(value) is list:
                return self[array](value, notes)
            tag = (value if type(value) is dict else read_object(value, notes)).get("type")
            if type(tag) is not str or tag not in by_tag:
                raise UnfitError(f"has the unknown type {clip(tag, 40)}" if type(tag) is str else "has no type")
            return self[by_tag[tag]](value, notes)

        return read
