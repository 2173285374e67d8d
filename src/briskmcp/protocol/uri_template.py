"""RFC 6570 URI templates: expansion, and matching a URI back to its variables."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from briskmcp.lazy import computed_once
from briskmcp.protocol.uris import MAX_URI_LENGTH, RESERVED, normal_escapes, normal_form

Values = dict[str, str | list[str]]

_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_VARIABLE = re.compile(r"(\w+(?:\.\w+)*)(?:(\*)|:([1-9][0-9]{0,3}))?", re.ASCII)
_SCHEME_AND_HOST = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*:(//[^/?#]*/)?)?")
# By operator: what stands before an expression's first value, and what between its values.
_PREFIXES = {"": "", "+": "", "#": "#", ".": ".", "/": "/", ";": ";", "?": "?", "&": "&"}
_SEPARATORS = {"": ",", "+": ",", "#": ",", ".": ".", "/": "/", ";": ";", "?": "&", "&": "&"}


class Variable(NamedTuple):
    name: str
    operator: str
    first: bool  # in its expression
    explode: bool
    max_length: int | None

    @property
    def lead(self) -> str:
        return (_PREFIXES if self.first else _SEPARATORS)[self.operator]

    @property
    def in_query(self) -> bool:
        return self.operator in ("?", "&")

    @property
    def spans_segments(self) -> bool:
        return self.operator in ("+", "#") or (self.operator == "/" and self.explode)


class UriTemplate:
    """A parsed template. Raises ValueError for one that is malformed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts = _parse(text)
        self.variables = [part for part in self._parts if isinstance(part, Variable)]
        if len({variable.name for variable in self.variables}) < len(self.variables):
            raise ValueError(f"The URI template {text!r} uses a variable twice")
        self._query = {variable.name: variable for variable in self.variables if variable.in_query}
        self._path = [variable for variable in self.variables if not variable.in_query]
        self.prefix = text.partition("{")[0]
        self._pattern = re.compile(_pattern(self._parts), re.DOTALL)

    @computed_once
    def normal_prefix(self) -> str:
        """The fixed beginning, as it stands in the normal form of a URI."""
        start = _SCHEME_AND_HOST.match(self.prefix)
        assert start is not None
        return (normal_form(start[0]) if start[1] else start[0].lower()) + normal_escapes(self.prefix[start.end() :])

    @computed_once
    def _normal_pattern(self) -> re.Pattern[str]:
        rest = self._parts[1:] if self.prefix else self._parts
        parts = [normal_escapes(part) if isinstance(part, str) else part for part in rest]
        return re.compile(_pattern([self.normal_prefix, *parts]), re.DOTALL)

    def match(self, uri: str) -> Values | None:
        """The variables of `uri`, or else of an equivalent URI, each decoded once. Absent ones are left out."""
        if len(uri) > MAX_URI_LENGTH:
            return None
        found = self._pattern.fullmatch(uri) or self._normal_pattern.fullmatch(normal_form(uri))
        if found is None:
            return None
        try:
            values = {v.name: _decode(v, found[f"v{n}"]) for n, v in enumerate(self._path)}
            if self._query:
                values |= self._read_query(found["query"] or "")
        except UnicodeDecodeError:
            return None
        too_long = any(v.max_length and len(values.get(v.name, "")) > v.max_length for v in self.variables)
        return None if too_long else values

    def _read_query(self, query: str) -> Values:
        found: dict[str, list[str]] = {}
        for pair in query.split("&"):
            name, _, value = pair.partition("=")
            if name in self._query:
                found.setdefault(name, []).append(unquote(value, errors="strict"))
        return {name: items if self._query[name].explode else items[-1] for name, items in found.items()}

    def expand(self, values: Mapping[str, str | Sequence[str]]) -> str:
        """The URI for these values. A variable with none, or with an empty list, is left out."""
        text, started = "", False
        for part in self._parts:
            if isinstance(part, str):
                text += part
                continue
            started = started and not part.first
            value = values.get(part.name)
            if value is not None and (value or isinstance(value, str)):
                text += (_SEPARATORS if started else _PREFIXES)[part.operator] + _encode(part, value)
                started = True
        return text


def _parse(text: str) -> list[str | Variable]:
    parts: list[str | Variable] = []
    for position, piece in enumerate(_EXPRESSION.split(text)):
        if position % 2 == 0:
            if "{" in piece or "}" in piece:
                raise ValueError(f"The URI template {text!r} has an unmatched brace")
            parts += [piece] if piece else []
            continue
        operator = piece[:1] if piece[:1] in _PREFIXES else ""
        for number, spec in enumerate(piece[len(operator) :].split(",")):
            found = _VARIABLE.fullmatch(spec)
            if found is None:
                raise ValueError(f"The URI template {text!r} has an invalid expression {{{piece}}}")
            name, star, length = found.groups()
            max_length = int(length) if length else None
            parts.append(Variable(name, operator, first=number == 0, explode=bool(star), max_length=max_length))
    return parts


def _pattern(parts: list[str | Variable]) -> str:
    """Only one variable may backtrack and the others take their first fit, so no URI makes matching explode."""
    path = [part for part in parts if isinstance(part, Variable) and not part.in_query]
    has_query = len(path) < sum(isinstance(part, Variable) for part in parts)
    flexible = next((v for v in path if v.spans_segments), path[0] if path else None)
    texts = [""]  # the fixed text before, between and after the path's variables
    captures: list[str] = []
    for part in parts:
        if isinstance(part, str):
            texts[-1] += re.escape(part)
        elif not part.in_query:
            texts[-1] += re.escape(part.lead) + (f"{part.name}=?" if part.operator == ";" else "")
            character = "[^/?#]" if not part.spans_segments else "[^?#]" if has_query else "."
            repeat = "*" if part.operator == ";" else "+"
            lazily = "" if part is flexible else "?"
            captures.append(f"(?P<v{len(captures)}>{character}{repeat}{lazily})")
            texts.append("")
        elif not any("(?P<query>" in text for text in texts):
            texts[-1] += "(?:[?&](?P<query>[^#]*+))?"
    texts[-1] += r"\Z"
    pairs = zip(path, captures, texts[1:], strict=True)
    return texts[0] + "".join(c + text if v is flexible else f"(?>{c}{text})" for v, c, text in pairs)


def _decode(variable: Variable, text: str) -> str | list[str]:
    if not variable.explode:
        return unquote(text, errors="strict")
    items = text.split(_SEPARATORS[variable.operator])
    if variable.operator == ";":
        items[1:] = [item.partition("=")[2] for item in items[1:]]
    return [unquote(item, errors="strict") for item in items]


def _encode(variable: Variable, value: str | Sequence[str]) -> str:
    safe = RESERVED if variable.operator in ("+", "#") else ""
    items = [quote(item[: variable.max_length], safe) for item in ([value] if isinstance(value, str) else value)]
    if not variable.explode:
        items = [",".join(items)]
    if variable.operator in (";", "?", "&"):
        items = [f"{variable.name}={item}" if item or variable.in_query else variable.name for item in items]
    return _SEPARATORS[variable.operator].join(items)
