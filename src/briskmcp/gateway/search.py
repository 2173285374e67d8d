"""Search mode: the catalogue behind two tools, ranked by SQLite's FTS5."""

import asyncio
import copy
import functools
import re
import sqlite3
from contextlib import closing
from typing import Any

from briskmcp.host.names import is_app_only
from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import invalid_params
from briskmcp.protocol.handler import JSON, Request, Result

SEARCH, CALL = "search_tools", "call_tool"
_DEFAULT_LIMIT, _MAX_LIMIT = 8, 50
_MAX_WORDS = 32
_KEPT_INDEXES = 8
_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")

_TOOLS: list[JSON] = [
    {
        "name": SEARCH,
        "description": f"Find tools by what they do. Gives the best matches with their input schemas, for {CALL}.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "A few keywords, such as: create calendar event"},
                "limit": {"type": "integer", "minimum": 1, "maximum": _MAX_LIMIT, "default": _DEFAULT_LIMIT},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": CALL,
        "description": f"Call a tool that {SEARCH} has found.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The tool's name, exactly as it was found."},
                "arguments": {"type": "object", "description": "Arguments that fit the tool's input schema."},
            },
            "required": ["name"],
        },
    },
]


def listing() -> Result:
    """The result of `tools/list`."""
    return {"tools": copy.deepcopy(_TOOLS), "ttlMs": 0, "cacheScope": "public"}


def unwrap(request: Request) -> Request:
    """A call of `call_tool` as the call that it stands for, so that rules, limits and the audit log see that one."""
    outer = request.params.get("arguments")
    if type(outer) is not dict or type(outer.get("name")) is not str or type(outer.get("arguments") or {}) is not dict:
        raise invalid_params(f"{CALL} takes a `name` string and an `arguments` object")
    return request.replace(params={**request.params, "name": outer["name"], "arguments": outer.get("arguments") or {}})


async def find(arguments: Any, catalogue: list[JSON]) -> Result:
    """The result of `search_tools`."""
    given = arguments if type(arguments) is dict else {}
    query, limit = given.get("query"), given.get("limit") or _DEFAULT_LIMIT
    if type(query) is not str or type(limit) is not int or not 1 <= limit <= _MAX_LIMIT:
        text = f"{SEARCH} takes a `query` string, and a `limit` from 1 to {_MAX_LIMIT}"
        return {"content": [{"type": "text", "text": text}], "isError": True}
    tools = [tool for tool in catalogue if not is_app_only(tool)]
    found = {"tools": [tools[number] for number in await asyncio.to_thread(_best, tools, query, limit)]}
    return {"content": [{"type": "text", "text": encode(found).decode()}], "structuredContent": found}


def _row(tool: JSON) -> tuple[str, str]:
    fields = tool["inputSchema"].get("properties")
    words = [tool.get("description") or "", *(fields if type(fields) is dict else ())]
    return f"{tool['name']} {tool.get('title') or ''}", " ".join(map(str, words))


def _split(text: str) -> str:
    # Both forms, so that "github" and "hub" each find "GitHub".
    return f"{text} {_CAMEL_HUMP.sub(' ', text)}"


@functools.lru_cache(_KEPT_INDEXES)
def _index(rows: tuple[tuple[str, str], ...]) -> bytes:
    """Callers see different catalogues, so each is indexed by itself: a rank says nothing of a tool that is hidden."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute("CREATE VIRTUAL TABLE tools USING fts5(name, text, content='', tokenize='porter unicode61')")
        database.execute("BEGIN")
        values = ((number, _split(name), _split(text)) for number, (name, text) in enumerate(rows))
        database.executemany("INSERT INTO tools(rowid, name, text) VALUES (?, ?, ?)", values)
        database.execute("COMMIT")
        return database.serialize()


def _best(tools: list[JSON], query: str, limit: int) -> list[int]:
    # Only quoted words reach FTS5, so no query is read as its syntax.
    words = list(dict.fromkeys(_WORD.findall(_split(query[:2000]))))[:_MAX_WORDS]
    if not words:
        return []
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(_index(tuple(map(_row, tools))))
        sql = "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 4, 1), rowid LIMIT ?"
        return [number for (number,) in database.execute(sql, (" OR ".join(f'"{word}"' for word in words), limit))]
