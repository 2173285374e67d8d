"""Which output schemas a client of the older revisions can be shown.

The TypeScript SDK 1.x compiles each of them with Ajv as it lists, and one that fails costs it the whole list. A tool
works as well with none.
"""

import re

from briskmcp.protocol.handler import JSON
from briskmcp.protocol.subschemas import walk

_SYMBOL = r"\\(?:[fnrtv^$\\.*+?()\[\]{}|/]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4})"
_KIND = r"\\[dDwWsS]"
_IN_CLASS = rf"(?:{_SYMBOL}|\\-|[^\\\]-])"
_CLASS = rf"\[\^?+-?+(?:[0-9]-9|a-[a-z]|A-[A-Z]|0-[0-9]|[a-z]-z|[A-Z]-Z|{_KIND}|{_IN_CLASS})*+-?\]"
_QUANTIFIER = r"(?:[*+?]|\{[0-9]{1,6}(?:,[0-9]{0,6})?\})\??"
_ATOM = rf"(?:{_SYMBOL}|{_KIND}|{_CLASS}|[^\\\[\]{{}}()*+?^$|]|\))"
# The usual patterns. JavaScript's Unicode mode refuses much that others take, such as `\_`, `[\w-.]` and `(?i)`.
_TOKEN = re.compile(rf"{_ATOM}(?:{_QUANTIFIER})?|\((?:\?[:=!]|(?!\?))|\\[bB]|[|^$]")
_COUNTS = re.compile(r"\{([0-9]+),([0-9]+)\}")


def can_be_shown(schema: JSON) -> bool:
    try:
        return schema.get("type") == "object" and all(_compiles(part, is_root=not path) for path, part in walk(schema))
    except ValueError:
        return False


def _compiles(schema: JSON, *, is_root: bool) -> bool:
    patterns = [*schema.get("patternProperties", ()), *([schema["pattern"]] if "pattern" in schema else ())]
    return (
        "id" not in schema
        and (is_root or "$id" not in schema)
        and ("nullable" not in schema or (type(schema["nullable"]) is bool and type(schema.get("type")) is str))
        and bool not in (type(schema.get("exclusiveMinimum")), type(schema.get("exclusiveMaximum")))
        and schema.get("enum") != []
        and (schema.get("$ref", "#") == "#" or str(schema["$ref"]).startswith("#/"))
        and all(map(_is_plain_pattern, patterns))
    )


def _is_plain_pattern(pattern: object) -> bool:
    if type(pattern) is not str or any(int(low[:7]) > int(high[:7]) for low, high in _COUNTS.findall(pattern)):
        return False
    position, open_groups = 0, []
    while position < len(pattern):
        if (found := _TOKEN.match(pattern, position)) is None:
            return False
        position, token = found.end(), found[0]
        if token[0] == "(":
            open_groups.append(token)
        # A lookahead cannot be repeated.
        elif token[0] == ")" and (not open_groups or (open_groups.pop() in ("(?=", "(?!") and token != ")")):
            return False
    return not open_groups
