"""What a project's other files say about the old libraries. They are read, and never changed."""

import re
from collections.abc import Iterator
from pathlib import Path

from briskmcp.cli.migrate.source import Note

_NAMES = re.compile(r"(?i)(docker|container|proc|make)file|^\.(env|python-version)|\.(ya?ml|sh|lock)$|requirements")
_VARIABLES = "briskmcp reads no FASTMCP_ variable: unless your code reads this one, pass its value to the server"
_UNCHECKED = (
    "This version checks no results, and briskmcp does: "
    "where a tool's return type is untrue, mend it, or give the tool structured_output=False"
)
_ADVICE = {
    r"\bFASTMCP_(SERVER_)?(HOST|PORT|\w+_PATH|TRANSPORT|AUTH\w*|MASK_\w+)\b": _VARIABLES,
    r"""\b(fast)?mcp["', ]+(run|dev)["', ]+\S+\.py""": "The command for this is now `briskmcp run FILE`",
    r"""\bpip3? install (.* )?["']?(fast)?mcp\b(?![-_])""": "Install briskmcp here too",
    r"\bpython:3\.(10|\d)\b|\A3\.(10|\d)\b": "briskmcp needs Python 3.11 or later",
    r'^name = "(fast)?mcp"|^(fast)?mcp==\S+ +(\\|--hash)': "Make this lock file again",
    r'^name = "(mcp"\nversion = "1|fastmcp"\nversion = "2)\.\d\.': _UNCHECKED,
}
_ADVICE_ON_CODE = {r"""environ(\[|\.setdefault\()["']FASTMCP_(HOST|PORT|\w+_PATH)["'](\] *=[^=]|,)""": _VARIABLES}


def advice_on(path: Path) -> Iterator[Note]:
    """At most once for each file and subject."""
    subjects = _ADVICE_ON_CODE if path.suffix == ".py" else _ADVICE if _NAMES.search(path.name) else {}
    text = path.read_text(errors="replace") if subjects else ""
    for pattern, advice in subjects.items():
        if found := re.search(pattern, text, re.MULTILINE):
            yield Note(path, text.count("\n", 0, found.start()) + 1, advice, is_advice=True)
