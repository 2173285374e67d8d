"""Forms for `ctx.elicit`, and the user's answers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NoReturn, TypeVar

from briskmcp import types
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON

T = TypeVar("T")
_FORMATS = ("email", "uri", "date", "date-time")


class _Answer:
    def __bool__(self) -> NoReturn:
        raise TypeError("An answer is not true or false: check `.action == 'accept'`, then read `.data`")


@dataclass(frozen=True)
class AcceptedElicitation(_Answer, Generic[T]):
    """The user filled in the form, and `data` is what they entered. For a URL it is None."""

    data: T
    action: Literal["accept"] = "accept"


@dataclass(frozen=True)
class DeclinedElicitation(_Answer):
    """The user said no."""

    action: Literal["decline"] = "decline"
    data: None = field(default=None, repr=False)


@dataclass(frozen=True)
class CancelledElicitation(_Answer):
    """The user closed the question without choosing."""

    action: Literal["cancel"] = "cancel"
    data: None = field(default=None, repr=False)


ElicitationResult = AcceptedElicitation[T] | DeclinedElicitation | CancelledElicitation


def read_answer(answer: JSON, read_content: Callable[[JSON], Any]) -> ElicitationResult[Any]:
    result = types.ElicitResult.model_validate(answer)
    if result.action == "accept":
        return AcceptedElicitation(read_content(result.content or {}))
    return DeclinedElicitation() if result.action == "decline" else CancelledElicitation()


def form_for(shape: Any) -> tuple[JSON, Callable[[JSON], Any]]:
    """The `requestedSchema` for a model or a hand-written schema, and the reader of a filled-in form."""
    return _written_form(shape) if isinstance(shape, dict) else _typed_form(shape)


def _written_form(schema: JSON) -> tuple[JSON, Callable[[JSON], Any]]:
    from briskmcp.runtime.json_schema import compile_schema

    check = compile_schema(schema)

    def read(content: JSON) -> JSON:
        if fault := check(content):
            raise ValueError(fault)
        return content

    return schema, read


@functools.lru_cache(maxsize=256)
def _typed_form(model: Any) -> tuple[JSON, Callable[[JSON], Any]]:
    from pydantic import ValidationError

    from briskmcp.server.signature.bounded_validation import BoundedValidator
    from briskmcp.server.signature.faults import describe
    from briskmcp.server.signature.json_schemas import generate, simplify
    from briskmcp.server.signature.type_adapter import adapter_for

    adapter = adapter_for(model)
    schema = simplify(generate(adapter))
    if "properties" not in schema:
        raise TypeError(f"A form is a model, a dataclass or a TypedDict, not {model!r}")
    form = {"type": "object", "properties": {name: _field(name, f) for name, f in schema["properties"].items()}}

    validator = BoundedValidator(adapter)

    def read(content: JSON) -> Any:
        data = encode(content)
        try:
            return validator.for_json(data, content).validate_json(data)
        except ValidationError as error:
            raise ValueError(describe(validator.faults_in(error, data, None).faults, content)) from None

    return ({**form, "required": schema["required"]} if "required" in schema else form), read


def _field(name: str, schema: JSON) -> JSON:
    is_choice_list = schema.get("type") == "array" and schema["items"].keys() & {"enum", "anyOf"}
    if schema.get("type") not in ("string", "number", "integer", "boolean") and not is_choice_list:
        raise TypeError(f"The form field {name} must be a string, number, boolean, enum or list of enum values")
    if isinstance(schema.get("const"), str):
        schema = {"enum": [schema["const"]], **schema}
    return {key: value for key, value in schema.items() if key != "format" or value in _FORMATS}
