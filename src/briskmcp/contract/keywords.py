"""The keywords of a JSON Schema that constrain a value, in one spelling for every draft."""

import re
from functools import cached_property
from typing import Any

from briskmcp.contract.changes import canonical, quoted
from briskmcp.protocol.codec import encode
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import HOLDS_BY_NAME, HOLDS_ONE_OR_LIST, resolve, shapes_of, walk

Schema = JSON | bool

_NUMBER, _SCHEMA = (int, float), (dict, bool)
# What each must hold. Any other keyword constrains nothing.
_CONSTRAINTS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(HOLDS_ONE_OR_LIST - {"contentSchema"}, _SCHEMA),
    **dict.fromkeys(HOLDS_BY_NAME - {"$defs", "definitions"} | {"dependentRequired"}, (dict,)),
    **dict.fromkeys("allOf anyOf oneOf prefixItems enum required".split(), (list,)),
    **dict.fromkeys("$ref contentEncoding contentMediaType format pattern".split(), (str,)),
    **dict.fromkeys("minimum maximum multipleOf minContains maxContains".split(), _NUMBER),
    **dict.fromkeys("minItems maxItems minLength maxLength minProperties maxProperties".split(), _NUMBER),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (*_NUMBER, bool)),
    "items": (*_SCHEMA, list),
    "type": (str, list),
    "uniqueItems": (bool,),
}
# Where these lead depends on the way by which they were reached.
_NOT_FOLLOWED = ("$dynamicRef", "$recursiveRef")
# Generators differ in these, and they tell a caller nothing.
_SPELLING = frozenset("$anchor $comment $defs $id $schema const default definitions discriminator title".split())
_STEPS_FOR_ANY, _STEPS_PER_BYTE = 50_000, 2


class CannotJudgeError(Exception):
    """Its text says why, about "the schema"."""


class Document:
    """A whole schema, whose parts are read when they are first needed, with a bound on the work that it may cause."""

    def __init__(self, root: JSON) -> None:
        self.root = root
        self._is_old_draft = re.search(r"/draft-0[3-7]/", str(root.get("$schema"))) is not None
        self._steps = _STEPS_FOR_ANY + _STEPS_PER_BYTE * len(encode(root))
        self._read: dict[int, JSON] = {}

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise CannotJudgeError("has too many combinations to compare")

    def keywords(self, schema: Schema) -> JSON:
        """Its constraints as 2020-12 spells them. `const` becomes `enum`, and `$ref` the last member of `allOf`."""
        if isinstance(schema, bool):
            return {} if schema else {"enum": {}}
        if not isinstance(schema, dict):
            raise CannotJudgeError(f"has {quoted(schema)} in the place of a schema")
        if id(schema) not in self._read:
            self._read[id(schema)] = self._respelled(schema)
        return self._read[id(schema)]

    @cached_property
    def _has_inner_id(self) -> bool:
        """Below one, a pointer starts from there."""
        return any(path and isinstance(part.get("$id"), str) for path, part in walk(self.root, into_unknown=True))

    def _respelled(self, schema: JSON) -> JSON:
        if any(name in schema for name in _NOT_FOLLOWED):
            raise CannotJudgeError("has a dynamic reference")
        if "$ref" in schema and self._has_inner_id:
            raise CannotJudgeError("has both a $ref and an inner $id")
        if self._is_old_draft and "$ref" in schema:
            schema = {"$ref": schema["$ref"]}
        found = {name: value for name, value in schema.items() if name in _CONSTRAINTS}
        if isinstance(found.get("type"), str):
            found["type"] = [found["type"]]
        for name, value in found.items():
            is_names = name not in ("type", "required") or _holds_text(value)
            if type(value) not in _CONSTRAINTS[name] or not is_names or (name == "multipleOf" and value <= 0):
                raise CannotJudgeError(f"has a malformed {name}")
        for name in found.keys() & {"type", "required"}:
            found[name] = sorted(set(found[name]))
        if "$ref" in found:
            if (target := resolve(reference := found.pop("$ref"), self.root)) is None:
                raise CannotJudgeError(f"has a $ref that cannot be followed, {quoted(reference)}")
            found["allOf"] = [*found.get("allOf", ()), target]
        if "enum" in found:
            found["enum"] = {canonical(value): value for value in found["enum"]}
        if "const" in schema:
            text = canonical(schema["const"])
            found["enum"] = {text: schema["const"]} if text in found.get("enum", [text]) else {}
        if _is_bare(found.get("not")):
            return {"enum": {}}
        self._respell_items(found)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(found.get(exclusive), bool) and found.pop(exclusive) and bound in found:
                found[exclusive] = found.pop(bound)
        return found

    def _respell_items(self, found: JSON) -> None:
        if self._is_old_draft:
            found.pop("prefixItems", None)
        rest = found.pop("additionalItems", True)
        if isinstance(found.get("items"), list):
            found["prefixItems"], found["items"] = found["items"], rest

    def annotations(self, schemas: tuple[Schema, ...]) -> JSON:
        """What the schemas say beside their constraints, and their `default`. The outermost word counts."""
        found: JSON = {}
        for schema in (schema for schema in schemas if isinstance(schema, dict)):
            # Before draft 2019-09, generators put a `$ref` that has a description into an `allOf`.
            inner = self.keywords(schema).get("allOf", ()) if "allOf" in schema else ()
            for shape in (shape for start in (schema, *inner) if start for shape in self._shapes(start)):
                for name, value in shape.items():
                    if name not in _CONSTRAINTS and (name == "default" or name not in _SPELLING):
                        found.setdefault(name, value)
        return found

    def _shapes(self, schema: Schema) -> list[JSON]:
        shapes = list(shapes_of(schema, self.root)) if isinstance(schema, dict) else []
        self.spend(len(shapes))
        return shapes


def _is_bare(schema: Any) -> bool:
    return schema is True or (
        isinstance(schema, dict) and schema.keys().isdisjoint([*_CONSTRAINTS, *_NOT_FOLLOWED, "const"])
    )


def _holds_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def say_the_same(left: Document, ours: JSON, right: Document, theirs: JSON) -> bool:
    """Whether two sets of `keywords` are alike all the way down, whatever is inlined and whatever is annotated."""
    waiting, seen = [(ours, theirs)], set()
    while waiting:
        ours, theirs = waiting.pop()
        left.spend()
        if ours.keys() != theirs.keys():
            return False
        for name, value in ours.items():
            if (pairs := _held_pairs(name, value, theirs[name])) is None:
                return False
            for one, other in pairs:
                if (id(one), id(other)) not in seen:
                    seen.add((id(one), id(other)))
                    waiting.append((_inlined(left, one), _inlined(right, other)))
    return True


def _held_pairs(name: str, ours: Any, theirs: Any) -> list[tuple[Any, Any]] | None:
    """The schemas that stand in the same places under a keyword, or None if anything else differs there."""
    if name in HOLDS_BY_NAME:
        pairs = [(ours[key], theirs[key]) for key in ours] if ours.keys() == theirs.keys() else None
        # Under `dependencies`, a list of names may stand for a schema.
        if pairs is None or any(one != other for one, other in pairs if list in (type(one), type(other))):
            return None
        return [pair for pair in pairs if not isinstance(pair[0], list)]
    if name not in HOLDS_ONE_OR_LIST:
        return [] if canonical(ours) == canonical(theirs) else None
    if isinstance(ours, list):
        return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else None
    return [(ours, theirs)]


def _inlined(document: Document, schema: Schema) -> JSON:
    found = document.keywords(schema)
    while found.keys() == {"allOf"} and len(found["allOf"]) == 1:
        document.spend()
        found = document.keywords(found["allOf"][0])
    return found
