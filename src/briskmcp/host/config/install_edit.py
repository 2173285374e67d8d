"""Putting one entry into a config file's text, and leaving every other character as it is."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from briskmcp.host.config.syntax import plain_json, without_comments
from briskmcp.protocol.handler import JSON

_BETWEEN = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    key: str
    start: int  # of its value
    end: int


def _skip(plain: str, position: int) -> int:
    found = _BETWEEN.match(plain, position)
    return found.end() if found else position


def _members(plain: str, brace: int) -> Iterator[_Member]:
    decoder, end = json.JSONDecoder(), brace + 1
    while plain[position := _skip(plain, end)] != "}":
        key, position = decoder.raw_decode(plain, position)
        _, end = decoder.raw_decode(plain, start := _skip(plain, position))
        yield _Member(key, start, end)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def edit_json(text: str, section: str, name: str, entry: JSON) -> str:
    """`text` must parse, and its section, if it has one, must be an object."""
    newline = _newline(text)
    if not plain_json(text).strip():
        text += (newline if text.strip("\ufeff") else "") + "{}" + newline
    plain = plain_json(text)
    indent = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "

    def put(brace: int, depth: int, key: str, value: Any) -> str:
        margin = newline + indent * depth
        written = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", margin)
        members = list(_members(plain, brace))
        if old := next((member for member in members if member.key == key), None):
            return text[: old.start] + written + text[old.end :]
        last = members[-1].end if members else brace + 1
        close = _skip(plain, last)
        # The comma goes right after the last value, and the new member after the comments that follow that.
        comma = "," if members and "," not in without_comments(text[last:close]) else ""
        member = f"{margin}{json.dumps(key, ensure_ascii=False)}: {written}{newline}{indent * (depth - 1)}"
        return text[:last] + comma + text[last:close].rstrip() + member + text[close:]

    root = plain.index("{")
    servers = next((member for member in _members(plain, root) if member.key == section), None)
    return put(root, 1, section, {name: entry}) if servers is None else put(servers.start, 2, name, entry)


def edit_toml(text: str, section: str, name: str, entry: JSON) -> str:
    import tomlkit.items

    body = text.removeprefix("\ufeff")
    document = tomlkit.parse(body)
    if name not in document.get(section, {}) and not isinstance(document.get(section), tomlkit.items.InlineTable):
        # At the very end, where it parts no table from the comments above it.
        document, body = tomlkit.document(), ""
        text += _newline(text) * (2 - text.endswith("\n")) if text.strip("\ufeff") else ""
    servers = document.setdefault(section, tomlkit.table(is_super_table=True))
    table = tomlkit.inline_table() if isinstance(servers, tomlkit.items.InlineTable) else tomlkit.table()
    for key, value in entry.items():
        table[key] = tomlkit.inline_table() if isinstance(value, dict) else value
        if isinstance(value, dict):
            table[key].update(value)
    if isinstance(old := servers.get(name), tomlkit.items.Table):
        # The comments above the next table are parsed as the end of this one.
        lines = old.as_string().splitlines(keepends=True)[::-1]
        notes = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
        table.add(tomlkit.ws("".join(reversed(notes))))
    servers[name] = table
    return text.removesuffix(body) + re.sub(r"(?<!\r)\n", _newline(text), tomlkit.dumps(document))
