"""What every protocol object can do: the part of pydantic's interface that users know, on msgspec."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import msgspec

from briskmcp.protocol.codec import encode, to_builtins
from briskmcp.protocol.shared_result import own


class _EitherSpelling(msgspec.StructMeta):
    """Lets a constructor take a field by its Python name or by its name on the wire."""

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        # msgspec keeps a union's tag out of the fields, but users pass it and read it like one.
        if "tag" in options:
            namespace = {**namespace, "type": options["tag"]}
        return super().__new__(mcs, name, bases, namespace, **{"kw_only": True, **options})

    if not TYPE_CHECKING:

        def __call__(cls, *args, **fields):
            if fields.get("type", ...) == cls.__struct_config__.tag:
                del fields["type"]
            if not all(name in cls.__struct_fields__ for name in fields):
                names = dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
                fields = {names.get(name, name): value for name, value in fields.items()}
            return super().__call__(*args, **fields)


class Model(msgspec.Struct, metaclass=_EitherSpelling, rename="camel", omit_defaults=True, repr_omit_defaults=True):
    """The base of every protocol object, with the methods that users know from pydantic's models."""

    def to_json(self) -> dict[str, Any]:
        """The wire form as plain data: camelCase names, and no member that has its default."""
        data: dict[str, Any] = to_builtins(self)
        return data

    @classmethod
    def model_validate(cls, data: Any) -> Self:
        """Make one from its wire form. Unknown members are dropped.

        Raises:
            ValueError: The data does not fit.
        """
        try:
            return msgspec.convert(own(data), cls)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    @classmethod
    def model_validate_json(cls, data: str | bytes) -> Self:
        """Make one from the JSON text of its wire form.

        Raises:
            ValueError: The text is not JSON, or does not fit.
        """
        try:
            return cls.model_validate(msgspec.json.decode(data))
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None

    def model_copy(self, *, update: dict[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy it, perhaps with some fields changed.

        Args:
            update: New values by the fields' Python names. Their types are not checked.
            deep: Also copy what the fields hold.
        """
        return msgspec.structs.replace(copy.deepcopy(self) if deep else self, **(update or {}))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """`dict(obj)` is how FastAPI, among others, writes an object that it does not know."""
        return iter(self.model_dump(by_alias=True).items())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """So that a user's own model, or a FastAPI route's annotation, may hold one."""
        from pydantic_core import core_schema as schemas

        return schemas.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else cls.model_validate(value),
            json_schema_input_schema=schemas.dict_schema(),
            serialization=schemas.plain_serializer_function_ser_schema(
                cls.to_json, return_schema=schemas.dict_schema()
            ),
        )

    def model_dump(self, *, by_alias: bool = False, exclude_none: bool = False, mode: str = "json") -> dict[str, Any]:
        """Every field in dicts and lists, those with their defaults too. `to_json` gives the wire form.

        Args:
            by_alias: Use the wire's names, such as `isError`, in place of Python's.
            exclude_none: Leave out the fields that are None.
            mode: Taken as pydantic takes it, and of no effect.
        """

        def dump(value: Any) -> Any:
            if isinstance(value, Model):
                return value.model_dump(by_alias=by_alias, exclude_none=exclude_none)
            return [dump(item) for item in value] if isinstance(value, list) else value

        keys = self.__struct_encode_fields__ if by_alias else self.__struct_fields__
        pairs = [("type", self.__struct_config__.tag)] if self.__struct_config__.tag else []
        pairs += zip(keys, msgspec.structs.astuple(self), strict=True)
        return {key: dump(value) for key, value in pairs if value is not None or not exclude_none}

    def model_dump_json(self, *, indent: int | None = None, by_alias: bool = False, exclude_none: bool = False) -> str:
        """What `model_dump` gives, as JSON text. With no `indent` it is one line."""
        data = self.model_dump(by_alias=by_alias, exclude_none=exclude_none)
        return msgspec.json.format(encode(data), indent=indent or -1).decode()
