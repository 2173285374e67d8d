"""A call's arguments, checked against the function's signature.

They are validated as sent. Only a value that fails is decoded from its string, since hosts often send `"7"` for 7.
"""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON, current_caller
from briskmcp.server.signature.bounded_validation import MAX_FIELDS, BoundedValidator, FoundFaults
from briskmcp.server.signature.decimals import rounded_place, takes_decimals
from briskmcp.server.signature.faults import InvalidArgumentsError, describe, place_of
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.json_schemas import generate, input_schema, property_names
from briskmcp.server.signature.json_strings import decode_strings
from briskmcp.server.signature.type_adapter import acceptable_hint, is_plain, typed_dict

_NUMBER_FAULTS = ("int_type", "float_type")
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")
_MAX_DECODING_PASSES = 3


class Arguments:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._all_plain = not function.takes_extra and all(is_plain(p.annotation) for p in function.parameters)
        # What can fail should fail now, and not the whole listing later. The rest waits, so that start-up is quick.
        if not self._all_plain or any(_has_field(parameter) for parameter in function.parameters):
            try:
                _ = self._generated
            except PydanticUserError as error:
                reason = error.message.partition(". ")[0]
                raise TypeError(f"A parameter of {function.name} has a type that JSON cannot carry: {reason}") from None

    @cached_property
    def _adapter(self) -> TypeAdapter[dict[str, Any]]:
        fields = {}
        for parameter in self._function.parameters:
            hint, default = acceptable_hint(parameter.annotation), parameter.default
            if default is not parameter.empty:
                hint = Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]
            fields[parameter.name] = hint
        shape = typed_dict("Arguments", fields)
        extra: Any = "allow" if self._function.takes_extra else "forbid"
        shape.__pydantic_config__ = ConfigDict(extra=extra, allow_inf_nan=False)
        return TypeAdapter(shape)

    @cached_property
    def _generated(self) -> JSON:
        return generate(self._adapter)

    @cached_property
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
            found = self._validator.faults_in(error, data, True)
            values = None
        if values is None:
            values, data, decoded = self._leniently(data, arguments, found)
        if not self._all_plain and self._takes_decimals:
            caller = current_caller.get()
            if place := rounded_place(values, [data, *decoded, caller.claim.message if caller else b""]):
                raise InvalidArgumentsError(f"{place}: A JSON number keeps only 15 digits, so send it as a string")
        return values

    @cached_property
    def _takes_decimals(self) -> bool:
        return takes_decimals(self._adapter)

    @cached_property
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
        tried = [(data, found.complete, decoded)]
        for _ in range(_MAX_DECODING_PASSES):
            arguments, texts = decode_strings(found.faults, arguments, self._function.limits)
            if not texts:
                break
            data, decoded = arguments if self._all_plain else encode(arguments), decoded + texts
            try:
                return self._strictly(data, arguments), data, decoded
            except ValidationError as error:
                found = self._validator.faults_in(error, data, True)
            tried.append((data, found.complete, decoded))
        # Lax mode takes 1.0 for an int, and what a model's own validators turned into Python objects. The arguments
        # as sent come first: a string that one member of a union had decoded may be right for another.
        mistaken = any(map(_mistakes_its_kind, found.faults))
        all_seen = all(complete for _, complete, _ in tried)
        for data, _, decoded in () if mistaken else tried:
            lax: Any = self._adapter.validator if all_seen else self._validator.careful
            try:
                return (lax.validate_python if self._all_plain else lax.validate_json)(data), data, decoded
            except ValidationError as error:
                found = self._validator.faults_in(error, data, None)
        raise InvalidArgumentsError(self._explain(found.faults, arguments))

    def _explain(self, faults: list[ErrorDetails], arguments: JSON) -> str:
        import difflib

        for fault in faults[:10]:
            if fault["type"] in _UNKNOWN_FIELD:
                *parents, name = place_of(fault, arguments) or [""]
                known = property_names(self.schema, parents)
                near = difflib.get_close_matches(str(name)[:100], known, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the fields are: {', '.join(known) or 'none'}"
                fault["msg"] = f"Unknown field, {hint}"
        return describe(faults, arguments)


def _has_field(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, FieldInfo) or "FieldInfo" in repr(parameter.annotation)


def _mistakes_its_kind(fault: ErrorDetails) -> bool:
    """What lax mode would let through: a bool for a number, and a number for a bool or a date."""
    if type(fault["input"]) is bool:
        return fault["type"] in (*_NUMBER_FAULTS, "enum", "literal_error")
    return type(fault["input"]) in (int, float) and fault["type"] in ("bool_type", "date_type", "time_type")
