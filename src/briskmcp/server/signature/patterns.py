"""A field's regular expression is Rust's or Python's. In a JSON Schema it is JavaScript's, with the `u` flag."""

import itertools
import re

_TOKEN = re.compile(
    r"""
      (?P<escape> \\ (?: [pP]\{\w+\} | x[0-9A-Fa-f]{2} | u[0-9A-Fa-f]{4} | . ) )
    | (?P<set> \[ \^? \]? (?: \\. | [^\]\\] )* \] )
    | (?P<group> \( (?: \? (?: P?<\w+> | [:=!] | <[=!] )? )? )
    | (?P<repeat> (?: [*+?] | \{ \d* ,? \d* \} ) [?+]? )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_SET = re.compile(r"\\(?:[pP]\{\w+\}|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|.)|.", re.DOTALL)
_SAME_ESCAPE = re.compile(r"\\(?:[dDsSwWfnrtv]|[pP]\{[A-Z][a-z]?\}|x..|u....)")
_SYNTAX = "^$\\.*+?()[]{}|/"
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$", r"\b": r"\b", r"\B": r"\B"}
# These know all of Unicode here, and only ASCII or other spaces there.
_READ_DIFFERENTLY = re.compile(r"(?<!\\)(?:\\\\)*\\[dDsSwWbB]")


class _NoEquivalentError(Exception):
    pass


def in_javascript(pattern: str) -> str | None:
    """The pattern as JavaScript spells it. None for one with flags, back-references or the like."""
    tokens = list(_TOKEN.finditer(pattern))
    if any(token.lastgroup == "repeat" and not _may_repeat(last) for last, token in itertools.pairwise(tokens)):
        return None
    try:
        return "".join(map(_token, tokens))
    except _NoEquivalentError:
        return None


def matches_as_much(pattern: str) -> bool:
    """Whether JavaScript takes every text for this translated pattern that the original takes."""
    tokens = [token[0] for token in _TOKEN.finditer(pattern)]
    return "." not in tokens and not _READ_DIFFERENTLY.search(pattern)  # its dot stops at more kinds of line break


def _may_repeat(token: re.Match[str]) -> bool:
    return token.lastgroup != "repeat" and token[0] not in ("^", "$", *_ANCHORS)


def _token(token: re.Match[str]) -> str:
    text = token[0]
    if token.lastgroup == "escape":
        return _ANCHORS.get(text) or _escape(text, _SYNTAX)
    if token.lastgroup == "set":
        return _set(text)
    if text == "(?" or (token.lastgroup == "repeat" and (len(text) > 1 and text.endswith("+"))):
        raise _NoEquivalentError
    if token.lastgroup == "group":
        return "(" if text.endswith(">") else text
    if token.lastgroup == "repeat":
        return "\\{\\}" + text[2:] if text.startswith("{}") else text.replace("{,", "{0,")
    return "\\" + text if text in "{}]" else text


def _escape(text: str, syntax: str) -> str:
    if _SAME_ESCAPE.fullmatch(text) or text[1] in syntax:
        return text
    if text[1].isalnum() or text[1] in "<>":  # to Rust those two are the edges of a word
        raise _NoEquivalentError
    return text[1]


def _set(text: str) -> str:
    opening = "[^" if text.startswith("[^") else "["
    members = _IN_SET.findall(text[len(opening) : -1])
    if "[" in members or any(operator in text for operator in ("&&", "--", "~~")):  # Rust's sets of sets
        raise _NoEquivalentError
    written = [_escape(member, _SYNTAX + "-") if len(member) > 1 else member.replace("]", "\\]") for member in members]
    for position in range(1, len(written) - 1):
        beside = written[position - 1] + written[position + 1]
        if written[position] == "-" and re.search(r"\\[dDsSwWpP]", beside):  # as in [\w-.], which is no range
            written[position] = "\\-"
    return f"{opening}{''.join(written)}]"
