"""A call's arguments, checked against the function's signature.

They are validated as sent. Only a value that fails is decoded from its string, since hosts often send `"7"` for 7.
"""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, WithJsonSchema, with_config
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from briskmcp.lazy import computed_once
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON, current_caller
from briskmcp.protocol.headers import ANNOTATION
from briskmcp.protocol.subschemas import walk
from briskmcp.server.signature.bounded_validation import MAX_FIELDS, BoundedValidator, FoundFaults
from briskmcp.server.signature.faults import UNKNOWN_FIELD, InvalidArgumentsError, describe, place_of
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.json_schemas import generate, input_schema, property_names
from briskmcp.server.signature.json_strings import decode_strings
from briskmcp.server.signature.type_adapter import acceptable_hint, is_plain, typed_dict

_MAX_DECODING_PASSES = 3
# For these codes pydantic advises settings that would not help a tool.
_NO_JSON_FORM = ("schema-for-unknown-type", "invalid-for-json-schema")


class _Attempt(NamedTuple):
    """A form of the arguments that strict mode refused."""

    data: Any  # what the validator is given: plain data, or JSON
    decoded: list[bytes]  # the strings that were decoded to get it


class Arguments:
    """The input schema of one function, and its validator."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._all_plain = not function.takes_extra and all(is_plain(p.annotation) for p in function.parameters)
        # What can fail should fail now, and not the whole listing later. The rest waits, so that start-up is quick.
        if not self._all_plain or any(isinstance(part, FieldInfo) for part in _written_on(function.parameters)):
            try:
                _ = self._generated
            except PydanticUserError as error:
                raise _unusable_type(function, error) from error

    @computed_once
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        return _adapter_for(self._function.parameters, self._function.takes_extra)

    @computed_once
    def _generated(self) -> JSON:
        return generate(self._adapter)

    @computed_once
    def schema(self) -> JSON:
        return input_schema(self._generated, self._function.doc)

    def validate(self, arguments: JSON) -> dict[str, Any]:
        """The function's keyword arguments. Raises InvalidArgumentsError."""
        # As JSON, a string may stand for a date and an object for a dataclass. Plain types need no such detour.
        data: Any = arguments if self._all_plain else encode(arguments)
        try:
            values: dict[str, Any] | None = self._strictly(data, arguments)
            decoded: Sequence[bytes] = ()
        except ValidationError as error:
            found = self._validator.faults_in(error, data, strict=True)
            values = None  # the error may be large, so it is let go first
        if values is None:
            values, data, decoded = self._leniently(data, arguments, found)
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
        return BoundedValidator(self._adapter)

    def _strictly(self, data: Any, arguments: JSON) -> Any:
        validator = self._validator
        if self._all_plain:
            return (validator.careful if len(data) > MAX_FIELDS else validator.quick).validate_python(data, strict=True)
        return validator.for_json(data, arguments).validate_json(data, strict=True)

    def _leniently(self, data: Any, arguments: JSON, found: FoundFaults) -> tuple[dict[str, Any], Any, list[bytes]]:
        """The keyword arguments, what they were made from, and the strings that were decoded for that."""
        decoded: list[bytes] = []
        as_sent, all_faults_seen = data, found.complete
        retries = []
        for _ in range(_MAX_DECODING_PASSES):
            arguments, texts = decode_strings(found.faults, arguments, self._function.limits)
            if not texts:
                break
            data = arguments if self._all_plain else encode(arguments)
            decoded = decoded + texts
            try:
                return self._strictly(data, arguments), data, decoded
            except ValidationError as error:
                found = self._validator.faults_in(error, data, strict=True)
            retries.append(_Attempt(data, decoded))
            all_faults_seen &= found.complete
        if not any(map(_mistakes_its_kind, found.faults)):
            # Lax mode takes 1.0 for an int, and what a model's own validators turned into Python objects. The arguments
            # as sent come first: a string that one member of a union had decoded may be right for another.
            lax: Any = self._adapter.validator if all_faults_seen else self._validator.careful
            validate = lax.validate_python if self._all_plain else lax.validate_json
            for attempt in [_Attempt(as_sent, []), *retries]:
                try:
                    return validate(attempt.data), attempt.data, attempt.decoded
                except ValidationError as error:
                    found = self._validator.faults_in(error, attempt.data, strict=None)
        raise InvalidArgumentsError(self._explain(found.faults, arguments))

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
    config = ConfigDict(extra="allow" if takes_extra else "forbid", allow_inf_nan=False)
    return TypeAdapter(with_config(config)(typed_dict("Arguments", fields)))


def annotates_header(function: Function) -> bool:
    """Whether its signature itself asks for an `Mcp-Param-*` header. No schema is built to tell."""
    for part in _written_on(function.parameters):
        if isinstance(part, FieldInfo | WithJsonSchema):
            given = part.json_schema_extra if isinstance(part, FieldInfo) else part.json_schema
            if any(ANNOTATION in schema for _, schema in walk(given, into_unknown=True)):
                return True
    return False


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
            reason = inspect.formatannotation(parameter.annotation) if own.code in _NO_JSON_FORM else own.message
            subject = f"The parameter {parameter.name} of {function.name}"
            return TypeError(f"{subject} has a type that JSON cannot carry: {reason}")
    return TypeError(f"The parameters of {function.name} cannot be used together: {error.message}")


def _mistakes_its_kind(fault: ErrorDetails) -> bool:
    """What lax mode would let through: a bool for a number, and a number for a bool or a date."""
    if type(fault["input"]) is bool:
        return fault["type"] in ("int_type", "float_type", "enum", "literal_error")
    return type(fault["input"]) in (int, float) and fault["type"] in ("bool_type", "date_type", "time_type")
