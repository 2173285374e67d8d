"""A schema as a union of cases, each of one JSON type and with no `$ref`, `allOf` or `anyOf` left in it.

The cases together allow every value that the schema does. They allow more only through the keywords in `OPAQUE`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from briskmcp.contract.changes import canonical
from briskmcp.contract.keywords import CannotJudgeError, Document, Schema
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import MAX_DEPTH
from briskmcp.runtime.json_schema import compile_schema

# Schemas that a value must all fit. With none, any value does.
AllOf = tuple[Schema, ...]

# "fraction" is a number that is no integer, so that no value has two kinds.
KINDS = ("null", "boolean", "integer", "fraction", "string", "array", "object")
_NUMBERS = ("integer", "fraction")
_FEW_VALUES: dict[str, JSON] = {"null": {"null": None}, "boolean": {"false": False, "true": True}}
_ON_A_SCALAR = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern".split()
# Keywords that are not taken apart: the kinds that each applies to, and the keywords beside it that it depends on.
OPAQUE: dict[str, tuple[Sequence[str], Sequence[str] | None]] = {
    "oneOf": (KINDS, ()),  # its members become cases, but that only one of them may fit is not in those
    "not": (KINDS, ()),
    "if": (KINDS, ("then", "else")),
    "contains": (["array"], ("minContains", "maxContains")),
    "unevaluatedItems": (["array"], None),  # on all of them
    "unevaluatedProperties": (["object"], None),
    "patternProperties": (["object"], ("additionalProperties", "properties")),
    **dict.fromkeys(("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"), (["object"], ())),
}
_ABOUT_OTHER_MEMBERS = frozenset(OPAQUE.keys() - {"oneOf", "not"} | {"additionalProperties", "minProperties", "enum"})


class Case:
    """The values of one kind that fit all of `parts`.

    Attributes:
        values: If they are listed, each by its canonical text.
    """

    def __init__(self, reader: "CaseReader", kind: str, parts: Sequence[JSON], values: JSON | None) -> None:
        self.reader = reader
        self.kind = kind
        self.parts = parts
        self.values = values

    def stated(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def bound(self, keyword: str, exclusive: str, sign: int) -> tuple[float, bool]:
        """The tightest bound and whether it is exclusive, times `sign`, so that greater is always tighter."""
        bounds = [(sign * value, name == exclusive) for name in (keyword, exclusive) for value in self.stated(name)]
        return max(bounds, default=(-math.inf, False))

    def admits(self, value: Any) -> bool:
        """Whether its bounds and patterns allow a number or a string."""
        return self.reader.admits(self.parts, value)

    def item(self, index: int) -> AllOf:
        return tuple(
            prefix[index] if index < len(prefix := part.get("prefixItems", ())) else part.get("items", True)
            for part in self.parts
        )

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(name for names in self.stated("required") for name in names)

    @cached_property
    def declared(self) -> frozenset[str]:
        return frozenset(name for names in self.stated("properties") for name in names)

    @property
    def is_silent_on_others(self) -> bool:
        """It lists properties, and no keyword hints at any other member."""
        return bool(self.stated("properties")) and all(_ABOUT_OTHER_MEMBERS.isdisjoint(part) for part in self.parts)

    def member(self, name: str | None) -> AllOf:
        """The schemas of a member; with None, of any that is not declared."""
        return tuple(
            part["properties"][name]
            if name in part.get("properties", ())
            else "patternProperties" in part or part.get("additionalProperties", True)
            for part in self.parts
        )

    def listed(self, name: str | None) -> Iterable[str] | None:
        """The canonical texts of all the values of a member, or with None of the case itself, if they are listed."""
        if name is None:
            return self.values
        cases = self.reader.union(self.member(name)).cases
        if any(case.values is None for case in cases):
            return None
        return [text for case in cases for text in case.values or ()]

    @cached_property
    def tags(self) -> dict[str | None, Iterable[str]]:
        """What tells it from others of its kind: its own values, or those of its required members."""
        names = [None] if self.values is not None or self.kind != "object" else sorted(self.required)
        return {name: texts for name in names if (texts := self.listed(name)) is not None}

    @property
    def is_impossible(self) -> bool:
        """It requires a member that can have no value."""
        return not all(self.tags.values())


class Union:
    """Cases, indexed so that a union of thousands is not compared each with each."""

    def __init__(self, cases: list[Case]) -> None:
        self.cases = cases
        self.of_kind: dict[str, list[int]] = defaultdict(list)
        for position, case in enumerate(cases):
            self.of_kind[case.kind].append(position)
        self._indexes: dict[tuple[str, str | None], dict[str | None, list[int]]] = {}

    def near(self, case: Case) -> list[int]:
        """The positions of the cases that may share a value with it. The others certainly do not."""
        found = self.of_kind.get(case.kind, [])
        for name, texts in case.tags.items():
            index = self._index(case.kind, name)
            sharing = {position for text in (None, *texts) for position in index.get(text, ())}
            case.reader.document.spend(len(sharing))
            if len(sharing) < len(found):
                found = sorted(sharing)
        case.reader.document.spend(len(found))
        return found

    def _index(self, kind: str, name: str | None) -> dict[str | None, list[int]]:
        if (kind, name) not in self._indexes:
            index = self._indexes[kind, name] = defaultdict(list)
            for position in self.of_kind.get(kind, ()):
                texts = self.cases[position].listed(name)
                for text in [None] if texts is None else texts:
                    index[text].append(position)
        return self._indexes[kind, name]

    @cached_property
    def singly(self) -> list[Case]:
        """The same, with a case for each listed value, since each may belong to another case of another union."""
        return [
            single
            for case in self.cases
            for single in (
                [case]
                if case.values is None
                else [Case(case.reader, case.kind, case.parts, {text: value}) for text, value in case.values.items()]
            )
        ]


class CaseReader:
    """Takes the parts of one document apart, each once."""

    def __init__(self, root: JSON) -> None:
        self.document = Document(root)
        self._unions: dict[frozenset[int], Union] = {}
        self._ways: dict[int, list[dict[int, JSON]]] = {}
        self._branches: dict[int, tuple[Union, list[int]]] = {}
        self._checks: dict[str, Any] = {}

    def union(self, schemas: AllOf) -> Union:
        """The same object for the same schemas."""
        key = frozenset(id(schema) for schema in schemas if self.document.keywords(schema))
        self.document.spend()
        if key not in self._unions:
            ways = self._combined([self._ways_to_fit(schema, 0) for schema in schemas])
            self._unions[key] = Union([case for way in ways for case in self._cases(list(way.values()))])
        return self._unions[key]

    def branches_near(self, part: JSON, case: Case) -> int:
        """How many members of a part's `oneOf` may share a value with `case`."""
        if id(part) not in self._branches:
            owned = [(own, number) for number, one in enumerate(part["oneOf"]) for own in self.union((one,)).cases]
            self._branches[id(part)] = Union([own for own, _ in owned]), [number for _, number in owned]
        union, numbers = self._branches[id(part)]
        return len({numbers[position] for position in union.near(case)})

    def _ways_to_fit(self, schema: Schema, depth: int) -> list[dict[int, JSON]]:
        """Each way is the parts that a value must fit, by their id, after one choice at each `anyOf` and `oneOf`."""
        if id(schema) not in self._ways:
            if depth > MAX_DEPTH:
                raise CannotJudgeError(f"refers to itself, or through more than {MAX_DEPTH} references in a row")
            part = self.document.keywords(schema)
            choices = [[{id(part): part}]] if part.keys() - {"allOf", "anyOf"} else []
            choices += [self._ways_to_fit(member, depth + 1) for member in part.get("allOf", ())]
            for members in (part[name] for name in ("anyOf", "oneOf") if name in part):
                choices.append([way for member in members for way in self._ways_to_fit(member, depth + 1)])
            self._ways[id(schema)] = self._combined(choices)
        return self._ways[id(schema)]

    def _combined(self, choices: list[list[dict[int, JSON]]]) -> list[dict[int, JSON]]:
        ways: list[dict[int, JSON]] = [{}]
        for options in choices:
            self.document.spend(sum(map(len, ways)) * len(options) + len(ways) * sum(map(len, options)))
            ways = list({frozenset(both := way | option): both for way in ways for option in options}.values())
        return ways

    def _cases(self, parts: list[JSON]) -> Iterable[Case]:
        enums = [part["enum"] for part in parts if "enum" in part]
        self.document.spend(len(parts) + sum(map(len, enums)))
        listed: dict[str, JSON] = defaultdict(dict)
        for text, value in enums[0].items() if enums else ():
            if all(text in other for other in enums) and self.admits(parts, value):
                listed[_kind_of(value)][text] = value
        for kind in KINDS:
            names = {kind, "number"} if kind in _NUMBERS else {kind}
            is_allowed = all(not names.isdisjoint(part["type"]) for part in parts if "type" in part)
            if is_allowed and (kind in listed or not enums):
                yield Case(self, kind, parts, listed[kind] if enums else _FEW_VALUES.get(kind))

    def admits(self, parts: Sequence[JSON], value: Any) -> bool:
        for part in parts:
            if limits := {name: part[name] for name in _ON_A_SCALAR if name in part}:
                if (key := canonical(limits)) not in self._checks:
                    try:
                        self._checks[key] = compile_schema(limits, trusted=False).fits
                    except ValueError:
                        raise CannotJudgeError("has a pattern or a bound that cannot be used") from None
                if not self._checks[key](value):
                    return False
        return True


def _kind_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    names = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
    return names[type(value)]
