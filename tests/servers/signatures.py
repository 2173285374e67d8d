"""The ways in which people write types, each as a tool. It serves them on stdio.

A tool of `TYPES` gives back its argument. One of `RESULTS` takes none, and returns a value that needs care.
"""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import math
import pathlib
import random
import re
import typing
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType, TypedDict

from briskmcp import MCPServer

T = TypeVar("T")
NAIVE = dt.datetime(2027, 1, 2, 3, 4, 5)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Mixed(enum.Enum):
    NONE = None
    HALF = 0.5
    PAIR = (1, 2)
    DAY = dt.date(2027, 1, 2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str = ""


class Tree(BaseModel):
    label: str = ""
    children: list["Tree"] = []


class Box(BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class Crate(Generic[T]):
    item: T


class Entry(TypedDict, Generic[T]):
    item: T


class Standard(typing.TypedDict, Generic[T]):
    item: T


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Stay(NamedTuple):
    begins: dt.date
    nights: int = 1


@dataclasses.dataclass
class Derived:
    side: int
    scale: dataclasses.InitVar[int] = 1
    area: int = dataclasses.field(init=False)
    rounds: int = dataclasses.field(init=False, default=0)
    unit: typing.ClassVar[str] = "m"

    def __post_init__(self, scale):
        self.area = self.side * scale


@pydantic.dataclasses.dataclass(config=ConfigDict(alias_generator=to_camel))
class Account:
    user_name: str
    opened_at: dt.datetime = NAIVE


class WrongDefaults(BaseModel):
    amount: Decimal = 0
    rate: Decimal = 0.5
    name: str = None
    ratio: float = 0
    count: int = "many"
    least: int = Field(0, ge=1)
    colour: Colour = "red"
    day: dt.date = "2027-01-02"
    tags: list[str] = ()
    seen: set[int] = Field(default_factory=list)
    key: str = Field(default_factory=uuid.uuid4)
    folder: pathlib.Path = "."
    home: pydantic.HttpUrl = "https://example.com"
    pet: Dog = {}
    mode: Literal["a", "b"] = ""


@dataclasses.dataclass
class WrongDataDefaults:
    amount: Decimal = 0
    name: str = None
    pet: Dog = None


class Aliases(BaseModel):
    from_: str = Field(alias="from")
    first: str = Field(validation_alias="in", serialization_alias="out")
    either: int = Field(0, validation_alias=AliasChoices("one", "other"))
    city: str = Field(validation_alias=AliasPath("address", "city"))


class ByName(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_alias=False, validate_by_name=True)
    user_name: str


class Serializers(BaseModel):
    at: dt.datetime
    tags: set[int] = set()
    price: Annotated[float, pydantic.PlainSerializer(lambda price: f"{price:.2f}")] = 0
    count: Annotated[int, pydantic.WrapSerializer(lambda value, write: [write(value)])] = 0
    note: str = Field("", exclude_if=lambda note: not note)
    reason: str = Field(exclude_if=lambda reason: not reason)
    password: str = Field(exclude=True)

    @pydantic.field_serializer("at")
    def as_year(self, at):
        return at.year

    @pydantic.field_serializer("tags")
    def joined(self, tags) -> str:
        return ",".join(map(str, tags))

    @pydantic.computed_field
    def decade(self) -> int:
        return self.at.year // 10


class AsText(BaseModel):
    n: int

    @pydantic.model_serializer
    def write(self) -> str:
        return f"#{self.n}"


class AsAnything(BaseModel):
    n: int

    @pydantic.model_serializer
    def write(self):
        return {"number": self.n} if self.n > 0 else self.n


class WithoutNulls(BaseModel, extra="forbid"):
    note: str | None

    @pydantic.model_serializer(mode="wrap")
    def write(self, handler):
        return {"version": 1, **{key: value for key, value in handler(self).items() if value is not None}}


class Closed(BaseModel, extra="forbid"):
    n: int = 0


class Wider(Closed):
    more: int = 1


class Open(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, int]
    n: int = 0


with warnings.catch_warnings(action="ignore"):  # deprecated, and still common

    class Encoded(BaseModel, json_encoders={dt.date: dt.date.toordinal}):
        value: dt.date


def model(hint, default=..., **config):
    return create_model("Model", value=(hint, default), __config__=ConfigDict(**config))


def kind_of(pet):
    return "cat" if isinstance(pet, Cat) or (isinstance(pet, dict) and "lives" in pet) else "dog"


SIMPLE = {
    "int": int,
    "float": float,
    "str": str,
    "bool": bool,
    "bytes": bytes,
    "decimal": Decimal,
    "date": dt.date,
    "datetime": dt.datetime,
    "time": dt.time,
    "timedelta": dt.timedelta,
    "uuid": uuid.UUID,
    "enum": Colour,
    "int_enum": Level,
    "literal": Literal["a", 1, True, None],
    "path": pathlib.Path,
    "model": Cat,
    "typed_dict": Movie,
    "named_tuple": Stay,
    "wrong_defaults": WrongDefaults,
    "aliases": Aliases,
}
TYPES = {
    **SIMPLE,
    "bounded_int": Annotated[int, Field(gt=0, le=100, multiple_of=5)],
    "bounded_float": Annotated[float, Field(ge=0, lt=math.inf)],
    "bounded_str": Annotated[str, Field(min_length=1, max_length=3)],
    "bounded_bytes": Annotated[bytes, Field(min_length=2)],
    "bounded_list": Annotated[list[int], Field(min_length=1, max_length=2)],
    "bounded_after_validator": Annotated[int, pydantic.BeforeValidator(lambda n: n), Field(ge=3)],
    "bounded_union": Annotated[str | list[str] | dict[str, int], Field(min_length=1, max_length=2)],
    "bounded_tuple_after_validator": Annotated[tuple[int, ...], pydantic.AfterValidator(tuple), Field(min_length=1)],
    "pattern_after_validator": Annotated[str, pydantic.AfterValidator(lambda text: text), Field(pattern="^a+$")],
    "hidden_null": model(int | SkipJsonSchema[None], None),
    "hidden_field": model(SkipJsonSchema[int], 1, extra="forbid"),
    "positive_keys": dict[pydantic.PositiveInt, dict[pydantic.NonNegativeInt, int]],
    "money": Annotated[Decimal, Field(max_digits=6, decimal_places=2)],
    "positive_decimal": Annotated[Decimal, Field(gt=0)],
    "price": Annotated[Decimal, Field(ge=0, decimal_places=2)],
    "strict": tuple[pydantic.StrictInt, pydantic.StrictFloat, pydantic.StrictBool],
    "strict_model": model(tuple[dt.date, Colour, set[int], Decimal], strict=True),
    "pattern": Annotated[str, Field(pattern=r"^[A-Z]{2}-[0-9]+$")],
    "python_pattern": Annotated[str, Field(pattern=r"\A(?P<area>[a-z]+)\-\#[0-9]\z")],
    "aware": pydantic.AwareDatetime,
    "naive": pydantic.NaiveDatetime,
    "uuid4": pydantic.UUID4,
    "url": pydantic.AnyUrl,
    "http_url": pydantic.HttpUrl,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "any_address": pydantic.IPvAnyAddress,
    "secret": Annotated[pydantic.SecretStr, Field(max_length=4)],
    "fraction": Fraction,
    "complex": complex,
    "short_bytes": Annotated[bytes, Field(max_length=2)],
    "few_digits": Annotated[Decimal, Field(max_digits=3)],
    "share": Annotated[Decimal, Field(gt=0, max_digits=2, decimal_places=2)],
    "percent": Annotated[Decimal, Field(ge=1, le=100)],
    "standard_typed_dict": Standard[Colour],
    "flag": Rights,
    "mixed_enum": Mixed,
    "enum_literal": Literal[Colour.RED, Level.HIGH],
    "new_type": NewType("UserId", int),
    "alias": TypeAliasType("Pair", tuple[T, T], type_params=(T,))[int],
    "any": Any,
    "bare_containers": tuple[list, dict, tuple],
    "set": frozenset[str],
    "long_tuple": tuple[int, ...],
    "empty_tuple": tuple[()],
    "sequence": Sequence[int],
    "iterable": Iterable[int],
    "text_or_parts": str | Iterable[Cat],
    "either_iterable": Iterable[int] | Iterable[Iterable[int]],
    "deque": collections.deque[int],
    "mapping": Mapping[str, int],
    "ordered_dict": collections.OrderedDict[str, int],
    "default_dict": collections.defaultdict[str, list[int]],
    "counter": collections.Counter[str],
    "int_keys": dict[int, str],
    "float_keys": dict[float, str],
    "bool_keys": dict[bool, str],
    "enum_keys": dict[Colour, int],
    "int_enum_keys": dict[Level, int],
    "literal_keys": dict[Literal[1, "a"], int],
    "date_keys": dict[dt.date, int],
    "pattern_keys": dict[Annotated[str, Field(pattern="^x[a-z]$")], int],
    "tagged": Annotated[Cat | Dog, Field(discriminator="kind")],
    "tagged_by_function": Annotated[
        Annotated[Cat, pydantic.Tag("cat")] | Annotated[Closed, pydantic.Tag("dog")], pydantic.Discriminator(kind_of)
    ],
    "left_to_right": Annotated[int | str | Dog, Field(union_mode="left_to_right")],
    "recursive": Tree,
    "json_value": pydantic.JsonValue,
    "root_list": pydantic.RootModel[list[int]],
    "root_dict": pydantic.RootModel[dict[str, Cat]],
    "derived": Derived,
    "pydantic_dataclass": Account,
    "wrong_data_defaults": WrongDataDefaults,
    "by_name": ByName,
    "serializers": Serializers,
    "as_text": AsText,
    "as_anything": AsAnything,
    "without_nulls": WithoutNulls,
    "closed": Closed,
    "open": Open,
    "enum_values": model(Colour, Colour.RED, use_enum_values=True),
    "seconds": model(dt.timedelta, ser_json_timedelta="float"),
    "timestamps": model(tuple[dt.datetime, dt.date, dt.timedelta], ser_json_temporal="milliseconds"),
    "hex": model(bytes, ser_json_bytes="hex"),
    "stripped": model(Annotated[str, Field(max_length=3)], str_strip_whitespace=True, str_to_upper=True),
    "short_strings": model(str, str_max_length=2),
    "defaults_required": model(int, 0, json_schema_serialization_defaults_required=True),
    "one_mode": model(Decimal, json_schema_mode_override="serialization"),
    "encoders": Encoded,
}

WRAPPERS = {
    "list": lambda hint: list[hint],
    "dict": lambda hint: dict[str, hint],
    "optional": lambda hint: hint | None,
    "tuple": lambda hint: tuple[hint, str],
    "model": model,
    "null_default": lambda hint: model(hint, None),
    "generic": lambda hint: Box[hint],
    "generic_dataclass": lambda hint: Crate[hint],
    "generic_typed_dict": lambda hint: Entry[hint],
    "dataclass": lambda hint: dataclasses.make_dataclass("Data", [("value", hint)]),
    "typed_dict": lambda hint: TypedDict("Row", {"value": NotRequired[hint]}),
    "named_tuple": lambda hint: NamedTuple("Pair", [("value", hint), ("n", int)]),
}


def combinations(count, seed=16):
    """Unions of the simple types, each in two wrappers."""
    chance = random.Random(seed)
    for _ in range(count):
        members, (outer, inner) = chance.sample(list(SIMPLE), chance.choice([1, 2])), chance.sample(list(WRAPPERS), 2)
        union = typing.Union[tuple(SIMPLE[name] for name in members)]  # noqa: UP007
        yield f"{outer}.{inner}.{'.or.'.join(members)}", WRAPPERS[outer](WRAPPERS[inner](union))


TYPES |= combinations(36)


def holding(hint, value, **config):
    kind = model(hint, **config)
    return kind, kind(value=value)


RESULTS = {
    "naive_datetime": (dt.datetime, NAIVE),
    "naive_time": (list[dt.time], [dt.time(3), dt.time(3, tzinfo=dt.UTC)]),
    "naive_in_a_model": holding(dt.datetime | None, NAIVE),
    "naive_keys": (dict[dt.datetime, int], {NAIVE: 1}),
    "odd_offset": (pydantic.AwareDatetime, NAIVE.replace(tzinfo=dt.timezone(dt.timedelta(minutes=53, seconds=28)))),
    "durations": (list[dt.timedelta], [dt.timedelta(seconds=0.5), dt.timedelta(days=-1), dt.timedelta(days=400)]),
    "decimals": (list[Decimal], [Decimal("1E+3"), Decimal("1E-9"), Decimal("-0")]),
    "money_in_thousands": (TYPES["money"], Decimal("1E+3")),
    "urls": (list[pydantic.AnyUrl], ["https://example.com/a|b?c[]=^", "mailto:a b"]),
    "scoped_address": (ipaddress.IPv6Address, ipaddress.IPv6Address("fe80::1%eth0")),
    "regex": (re.Pattern, re.compile(r"(?P<a>x)\Z")),
    "unicode_word": (Annotated[str, Field(pattern=r"^\w+\d$")], "café٣"),
    "any_case": (Annotated[str, Field(pattern=re.compile("^[a-z]+$", re.IGNORECASE))], "ABC"),
    "inline_flag": (Annotated[str, Field(pattern="(?i)^[a-z]+$")], "ABC"),
    "claimed_format": (Annotated[str, Field(json_schema_extra={"format": "email"})], "nobody"),
    "binary": (bytes, b"\xff\xfe"),
    "binary_in_a_dict": (dict[str, bytes], {"a": b"\xff"}),
    "binary_in_a_model": holding(Annotated[bytes, Field(max_length=2)] | None, b"\xff\xfe"),
    "binary_untyped_in_a_model": holding(dict, {"a": b"\xff"}),
    "base64": holding(pydantic.Base64Bytes, b"//4="),
    "json_text": holding(pydantic.Json[list[int]], "[1]"),
    "complex": (complex, 1 + 2j),
    "secret_number": holding(pydantic.Secret[int], 7),
    "secret_date": (pydantic.Secret[dt.date] | None, pydantic.Secret(dt.date(2027, 1, 2))),
    "combined_flags": (Rights, Rights.READ | Rights.WRITE),
    "as_any": holding(pydantic.SerializeAsAny[Closed], Wider()),
    "polymorphic": holding(Closed, Wider(), polymorphic_serialization=True),
    "lengthened": (Annotated[str, Field(max_length=1), pydantic.AfterValidator(lambda text: text + "!")], "a"),
    "plain_validator": holding(Annotated[int, pydantic.PlainValidator(int)], "1"),
    "unvalidated": holding(pydantic.SkipValidation[list[int]], [1]),
    "mode_override": holding(
        Aliases, {"from": "", "in": "", "address": {"city": ""}}, json_schema_mode_override="validation"
    ),
    "named_tuple_default": (NamedTuple("Priced", [("amount", Decimal)]), (Decimal(1),)),
    "multiple_of_a_cent": (Annotated[float, Field(multiple_of=0.01)], 19.99),
    "equal_members": (set[Decimal | str], {Decimal(1), "1"}),
    "wrong_defaults": (WrongDefaults, WrongDefaults()),
    "wrong_defaults_from_a_dict": (list[WrongDefaults | WrongDataDefaults], [{}, WrongDataDefaults()]),
    "two_of_one_name": (tuple[model(int), model(str)], ({"value": 1}, {"value": "a"})),
    "schema_keywords_as_names": (create_model("Odd", nullable=(bool, True), id=(int, 1), format=(str, "")), {}),
}


def echoing(hint):
    async def echo(value):
        return value

    echo.__annotations__ = {"value": hint, "return": hint}
    return echo


def returning(hint, value):
    async def give():
        return value

    give.__annotations__ = {"return": hint}
    return give


mcp = MCPServer("signatures", store="memory://")
for name, hint in TYPES.items():
    mcp.add_tool(echoing(hint), name)
for name, (hint, value) in RESULTS.items():
    mcp.add_tool(returning(hint, value), f"give.{name}")

if __name__ == "__main__":
    mcp.run()
