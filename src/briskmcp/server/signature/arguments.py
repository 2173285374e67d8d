"""A call's arguments, checked against the function's signature.

They are validated as sent. Only a value that fails is decoded from its string, since hosts often send `"7"` for 7,
or dropped if it is not meant.
"""

import copy
import inspect
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from briskmcp.lazy import computed_once
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON, current_caller
from briskmcp.protocol.headers import ANNOTATION
from briskmcp.protocol.subschemas import walk
from briskmcp.server.signature.bounded_validation import MAX_FIELDS, BoundedValidator, FoundFaults
from briskmcp.server.signature.core_schemas import Node, layers_of, listed_name
from briskmcp.server.signature.docstrings import Docstring, read_docstring
from briskmcp.server.signature.faults import UNKNOWN_FIELD, InvalidArgumentsError, describe, place_of
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.input_schema import InputSchemaGenerator
from briskmcp.server.signature.json_schemas import generate, property_names, simplify
from briskmcp.server.signature.json_strings import decode_strings
from briskmcp.server.signature.type_adapter import NOT_FULLY_DEFINED, acceptable_hint, is_plain, typed_dict
from briskmcp.server.signature.type_hints import UnresolvedError
from briskmcp.server.signature.unmeant import is_blank, without_blanks, without_hosts_members

_MAX_DECODING_PASSES = 3
_MAX_DROPPING_PASSES = 4
# For these codes pydantic advises settings that would not help a tool.
_NO_JSON_FORM = ("schema-for-unknown-type", "invalid-for-json-schema")


class _Attempt(NamedTuple):
    """A form of the arguments that strict mode refused."""

    data: Any  # what the validator is given: plain data, or JSON
    arguments: JSON  # the same, as plain data
    decoded: list[bytes]  # the strings that were decoded to get it


class _Accepted(NamedTuple):
    values: dict[str, Any]
    data: Any
    decoded: list[bytes]


class Arguments:
    """The input schema of one function, and its validator."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._all_plain = not function.takes_extra and all(is_plain(p.annotation) for p in function.parameters)
        self._is_simple = self._all_plain and not any(
            isinstance(part, FieldInfo) for part in _written_on(function.parameters)
        )
        # What can fail should fail now, and not the whole listing later. The rest waits, so that start-up is quick.
        self.has_headers = False
        if not self._is_simple:
            try:
                self.has_headers = any(ANNOTATION in part for _, part in walk(self._generated, into_unknown=True))
            except PydanticUserError as error:
                raise _unusable_type(function, error) from error

    @computed_once
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        return _adapter_for(self._function.parameters, self._function.takes_extra)

    @computed_once
    def _generated(self) -> JSON:
        return generate(self._adapter, generator=InputSchemaGenerator)

    @computed_once
    def docstring(self) -> Docstring:
        names = {parameter.name for parameter in self._function.parameters}
        return read_docstring(self._function.doc, names, set(self._function.reserved))

    @computed_once
    def schema(self) -> JSON:
        schema = simplify(self._generated)
        del schema["title"]
        fields = next(node["fields"] for node in layers_of(self._adapter.core_schema) if "fields" in node)
        for name, text in self.docstring.parameters.items():
            listed = schema["properties"].get(listed_name(name, fields[name]), {})
            said = listed.get("description", "")
            listed["description"] = text if said in text else said if text in said else f"{said}\n{text}"
        return schema

    def validate(self, arguments: JSON) -> dict[str, Any]:
        """The function's keyword arguments. Raises InvalidArgumentsError."""
        if not self._all_plain and self._dropping_least is not None:
            with suppress(InvalidArgumentsError):
                return self._dropping_least.validate(arguments)
        # As JSON, a string may stand for a date and an object for a dataclass. Plain types need no such detour.
        data: Any = arguments if self._all_plain else encode(arguments)
        try:
            values: dict[str, Any] | None = self._strictly(data, arguments)
            decoded: Sequence[bytes] = ()
        except ValidationError as error:
            found = self._validator.faults_in(error, data, strict=True)
            values = None  # the error may be large, so it is let go first
        if values is None:
            values, data, decoded = self._as_meant(data, arguments, found)
        if not self._all_plain and self._refuse_rounded is not None:
            caller = current_caller.get()
            self._refuse_rounded(values, [data, *decoded, caller.claim.message if caller else b""])
        return values

    @computed_once
    def _refuse_rounded(self) -> Callable[[dict[str, Any], list[bytes]], None] | None:
        from briskmcp.server.signature.decimals import refuse_rounded, takes_decimals

        return refuse_rounded if takes_decimals(self._adapter.core_schema) else None

    @computed_once
    def _validator(self) -> BoundedValidator:
        if self._is_simple:
            return BoundedValidator(self._adapter)
        return BoundedValidator(self._adapter, schema=self._mended)

    @computed_once
    def _mended(self) -> Node:
        from briskmcp.server.signature.mending import mended

        return mended(dict(self._adapter.core_schema))

    @computed_once
    def _dropping_least(self) -> "Arguments | None":
        """To be tried first, if a union could drop a value. It refuses some of what is listed, so it cannot be all."""
        from briskmcp.server.signature.unions import preferring_fullest

        if (schema := preferring_fullest(self._mended)) == self._mended:
            return None
        first = copy.copy(self)
        first._validator, first._dropping_least = BoundedValidator(self._adapter, schema=schema), None
        return first

    def _strictly(self, data: Any, arguments: JSON) -> Any:
        validator = self._validator
        if self._all_plain:
            return (validator.careful if len(data) > MAX_FIELDS else validator.quick).validate_python(data, strict=True)
        return validator.for_json(data, arguments).validate_json(data, strict=True)

    def _as_meant(self, data: Any, arguments: JSON, found: FoundFaults) -> _Accepted:
        """Leniently, and without what the caller did not mean. Raises InvalidArgumentsError."""
        decoded: list[bytes] = []
        for _ in range(_MAX_DROPPING_PASSES):
            if (fewer := self._without_hosts_members(arguments, found)) is None:
                outcome = self._leniently(_Attempt(data, arguments, decoded), found)
                if isinstance(outcome, _Accepted):
                    return outcome
                last, found = outcome
                # As sent, if the blanks are there: a string that was decoded for one member of a union may fit another.
                fewer = self._without_blanks(arguments, found)
                if fewer is None:
                    arguments, decoded = last.arguments, last.decoded
                    fewer = self._without_blanks(arguments, found)
            if fewer is None:
                break
            arguments, data = fewer, fewer if self._all_plain else encode(fewer)
            try:
                return _Accepted(self._strictly(data, arguments), data, decoded)
            except ValidationError as error:
                found = self._validator.faults_in(error, data, strict=True)
        raise InvalidArgumentsError(self._explain(found.faults, arguments))

    def _without_hosts_members(self, arguments: JSON, found: FoundFaults) -> JSON | None:
        if self._function.takes_extra or not any(fault["type"] in UNKNOWN_FIELD for fault in found.faults):
            return None
        return without_hosts_members(arguments, self._generated["properties"])

    def _without_blanks(self, arguments: JSON, found: FoundFaults) -> JSON | None:
        blanks = [fault for fault in found.faults if is_blank(fault["input"]) and fault["type"] != "missing"]
        return without_blanks(arguments, (place_of(fault, arguments) for fault in blanks), self._generated)

    def _leniently(self, sent: _Attempt, found: FoundFaults) -> _Accepted | tuple[_Attempt, FoundFaults]:
        """With strings decoded, and then in lax mode. If that fails, the last form and its faults."""
        attempts, all_faults_seen = [sent], found.complete
        for _ in range(_MAX_DECODING_PASSES):
            arguments, texts = decode_strings(found.faults, attempts[-1].arguments, self._function.setting.limits)
            if not texts:
                break
            data = arguments if self._all_plain else encode(arguments)
            decoded = attempts[-1].decoded + texts
            try:
                return _Accepted(self._strictly(data, arguments), data, decoded)
            except ValidationError as error:
                found = self._validator.faults_in(error, data, strict=True)
            attempts.append(_Attempt(data, arguments, decoded))
            all_faults_seen &= found.complete
        if not any(map(_mistakes_its_kind, found.faults)):
            # Lax mode takes 1.0 for an int, and what a model's own validators turned into Python objects. The arguments
            # as sent come first: a string that one member of a union had decoded may be right for another.
            lax: Any = self._validator.whole if all_faults_seen else self._validator.careful
            validate = lax.validate_python if self._all_plain else lax.validate_json
            for attempt in attempts:
                try:
                    return _Accepted(validate(attempt.data), attempt.data, attempt.decoded)
                except ValidationError as error:
                    found = self._validator.faults_in(error, attempt.data, strict=None)
        return attempts[-1], found

    def _explain(self, faults: list[ErrorDetails], arguments: JSON) -> str:
        import difflib

        for fault in faults[:10]:
            if fault["type"] in UNKNOWN_FIELD:
                *parents, name = place_of(fault, arguments) or [""]
                known = property_names(self.schema, parents)
                near = difflib.get_close_matches(str(name)[:100], known, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the fields are: {', '.join(known) or 'none'}"
                fault["msg"] = f"Unknown field, {hint}"
        return describe(faults, arguments)


def _adapter_for(parameters: Sequence[inspect.Parameter], takes_extra: bool) -> TypeAdapter[dict[str, Any]]:
    fields = {}
    for parameter in parameters:
        hint, default = acceptable_hint(parameter.annotation), parameter.default
        if default is not parameter.empty:
            hint = Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]
        fields[parameter.name] = hint
    config = ConfigDict(extra="allow" if takes_extra else "forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(with_config(config)(typed_dict("Arguments", fields)))


def _written_on(parameters: Sequence[inspect.Parameter]) -> list[Any]:
    """Their defaults and hints, with each member and note of those. Unlike `parts_of`, it opens no alias."""
    parts = [part for parameter in parameters for part in (parameter.default, parameter.annotation)]
    for part in parts:
        parts += typing.get_args(part)
    return parts


def _unusable_type(function: Function, error: PydanticUserError) -> TypeError:
    """pydantic's error does not say which parameter it is about, so each is tried alone."""
    for parameter in function.parameters:
        try:
            generate(_adapter_for([parameter], takes_extra=False))
        except PydanticUserError as own:
            subject = f"The parameter {parameter.name} of {function.name}"
            written = inspect.formatannotation(parameter.annotation)
            if own.code == NOT_FULLY_DEFINED:
                return UnresolvedError(subject, f"{written} has a field of an unknown type")
            reason = written if own.code in _NO_JSON_FORM else own.message
            return TypeError(f"{subject} has a type that JSON cannot carry: {reason}")
    return TypeError(f"The parameters of {function.name} cannot be used together: {error.message}")


def _mistakes_its_kind(fault: ErrorDetails) -> bool:
    """What lax mode would let through: a bool for a number, and a number for a bool or a date."""
    if type(fault["input"]) is bool:
        return fault["type"] in ("int_type", "float_type", "enum", "literal_error")
    return type(fault["input"]) in (int, float) and fault["type"] in ("bool_type", "date_type", "time_type")
