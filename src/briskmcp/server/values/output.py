"""What a tool returns, as a result: checked against its output schema, and given as text too."""

import dataclasses
import typing
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any

import typing_extensions
from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import PydanticSerializationError

from briskmcp import types
from briskmcp.lazy import computed_once
from briskmcp.protocol.handler import JSON, Result
from briskmcp.runtime.json_schema import Check, compile_schema
from briskmcp.server.signature.function import Function
from briskmcp.server.signature.json_schemas import generate
from briskmcp.server.signature.type_adapter import NOT_FULLY_DEFINED, adapter_for, is_plain
from briskmcp.server.signature.type_hints import UnresolvedError, is_root_model, meaning_of, with_members
from briskmcp.server.values.arrays import converter_for, is_frame
from briskmcp.server.values.content import CONTENT_CLASSES, blocks_of, holds_content, text_of, wire_form
from briskmcp.server.values.errors import InvalidOutputError, UnwritableError
from briskmcp.server.values.json_data import DeclaredType, JsonWriter, finite_text, to_data
from briskmcp.server.values.output_schema import OutputSchemaGenerator
from briskmcp.server.values.result_validation import ResultValidator

_RESULTS = (types.CallToolResult, types.InputRequiredResult)
_plain_adapter = lru_cache(maxsize=256)(adapter_for)  # many tools return the same few types


class Output:
    """The output schema of one tool, and the way from what it returns to a result."""

    def __init__(self, function: Function, structured: bool | str | None, schema: JSON | None) -> None:
        self._given_schema = schema
        self._adapter: TypeAdapter[Any] | None = None
        declared = _data_part(function.returns)
        hint = _arrays_as_data(declared)
        self._is_array = _array_class(declared) is not None
        # pydantic takes an instance of a model as it is, whatever its fields have become.
        self._may_hold_instances = not is_plain(hint)
        self._is_wrapped = schema is None and (structured == "wrapped" or not _is_object(hint))
        self._is_open = False
        self._sends_objects = structured == "objects"
        if schema is not None:
            _ = self._check
        elif structured is not False and hint is not Any:
            try:
                self._adapter = adapter_for(hint) if self._may_hold_instances else _plain_adapter(hint)
                if self._may_hold_instances:
                    _ = self.schema
            except PydanticUserError as error:
                if error.code == NOT_FULLY_DEFINED and function.may_wait:
                    raise UnresolvedError(f"The return type of {function.name}", error.message) from None
                hint, self._adapter = Any, None
        if structured is True and schema is None and hint is Any:
            raise TypeError(f"structured_output=True needs a return type that JSON can carry on {function.name}")

    @computed_once
    def schema(self) -> JSON | None:
        if self._adapter is None:
            return self._given_schema
        schema = generate(self._adapter, "serialization", OutputSchemaGenerator)
        if not self._is_wrapped:
            # A model's own serializer may not say what it returns.
            self._is_open = schema.keys().isdisjoint(("type", "anyOf"))
            return {**schema, "type": "object"} if self._is_open else schema
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        return {"type": "object", "properties": {"result": schema}, "required": ["result"], **definitions}

    @computed_once
    def _validate(self) -> Callable[[Any], Any]:
        assert self._adapter is not None
        return ResultValidator(self._adapter).validate

    @computed_once
    def _write(self) -> Callable[[Any], Any]:
        """From a value that fits the type to JSON data."""
        assert self._adapter is not None
        if not self._may_hold_instances:
            dump = self._adapter.serializer.to_python
            return lambda valid: dump(valid, mode="json", warnings=False)
        from briskmcp.server.values.serializers import untyped_shape

        if untyped_shape(dict(self._adapter.core_schema)) is not None:
            return lambda valid: JsonWriter().loosely_declared(valid, "result")
        declared = DeclaredType(self._adapter)
        if self._is_open:
            return lambda valid: _as_object(JsonWriter().as_declared(declared, valid, "result"))
        return lambda valid: JsonWriter().as_declared(declared, valid, "result")

    @computed_once
    def _check(self) -> Check | None:
        return None if self.schema is None else compile_schema(self.schema, hide_values=True)

    @computed_once
    def _check_of_given(self) -> Check | None:
        """In a result that the function built, no type has seen to the formats that we list."""
        if self._adapter is None or self.schema is None:
            return self._check
        return compile_schema(self.schema, hide_values=True, formats=True)

    def result(self, value: Any) -> Result:
        """Raises InvalidOutputError."""
        if isinstance(value, _RESULTS):
            result = wire_form(value)
            finished = isinstance(value, types.CallToolResult) and not value.is_error
            return _checked(result, self._check_of_given) if finished else result
        if self._adapter is not None:
            return self._structured(value)
        if self._given_schema is None and not (self._sends_objects and _comes_out_as_object(value)):
            return {"content": blocks_of(value)}
        data = to_data(value)
        return _checked({"content": blocks_of(text_of(data)), "structuredContent": data}, self._check)

    def _structured(self, value: Any) -> Result:
        try:
            data = self._write(self._validate(value))
        except (PydanticSerializationError, UnicodeError) as error:
            raise InvalidOutputError("result cannot be written as its declared type") from error
        try:
            text = data if type(data) is str else finite_text(data)
        except UnwritableError as error:
            error.place.insert(0, "result")
            raise
        if type(data) is not list or not data or self._is_array:
            content = [] if data is None else [{"type": "text", "text": text}]
        elif holds_content(value):
            content = blocks_of(value)
        else:
            content = [{"type": "text", "text": item if type(item) is str else text_of(item)} for item in data]
        result = {"content": content, "structuredContent": {"result": data} if self._is_wrapped else data}
        return _checked(result, self._check) if self._may_hold_instances else result


def _checked(result: Result, check: Check | None) -> Result:
    data = result.get("structuredContent")
    if check is not None and not check.fits(data):
        raise InvalidOutputError(f"it does not fit its output schema: {check.explain(data)}")
    return result


def _comes_out_as_object(value: Any) -> bool:
    return _is_object(type(value)) and not isinstance(value, CONTENT_CLASSES)


def _as_object(data: Any) -> Any:
    return data if type(data) is dict else {"result": data}


def _array_class(hint: Any) -> type | None:
    """The class of numpy, pandas or polars that a hint names."""
    kind = typing.get_origin(hint) or hint
    if (meaning := meaning_of(hint)) is not None:  # as numpy's NDArray is
        kind = typing.get_origin(meaning) or meaning
    return kind if isinstance(kind, type) and converter_for(kind) is not None else None


def _arrays_as_data(hint: Any) -> Any:
    """`hint` with each such class replaced by the data that it comes out as."""
    if (kind := _array_class(hint)) is not None:
        return list[dict[str, Any]] if is_frame(kind) else Annotated[Any, "structured, unlike a bare Any"]
    # What is annotated may bring its own way of being written.
    return hint if typing.get_origin(hint) is Annotated else with_members(hint, _arrays_as_data)


def _data_part(hint: Any) -> Any:
    """The type of a function's structured data; Any when it has none."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated and arguments[0] is types.CallToolResult:
        return arguments[1]
    if any(argument in _RESULTS for argument in arguments) and origin is not Annotated:
        rest = tuple(argument for argument in arguments if argument not in _RESULTS)
        return _data_part(typing.Union[rest]) if rest and types.CallToolResult not in arguments else Any  # noqa: UP007
    return Any if hint is object or _mentions_content(hint) else hint


def _mentions_content(hint: Any) -> bool:
    if isinstance(hint, type) and issubclass(hint, (*CONTENT_CLASSES, *_RESULTS)):
        return True
    return any(map(_mentions_content, typing.get_args(hint)))


def _is_object(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _is_object(arguments[0])
    kind = origin or hint
    if typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind):
        return True
    if not isinstance(kind, type) or is_root_model(kind):
        return False
    return issubclass(kind, BaseModel) or (issubclass(kind, Mapping) and arguments[:1] in ((), (str,)))
