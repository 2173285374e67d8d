"""A docstring's words on each parameter go into the input schema, and are then not said again in the description."""

import re
from typing import NamedTuple

# Where the Google, NumPy and reST styles keep them. It is compiled on first use, not at start-up.
_SECTIONS = r"""(?mx)
      ^(?:Args|Arguments|Parameters|Params):[ \t]*\n (?:\n*[ \t]+\S.*(?:\n|\Z))+
    | ^(?:Other\ )?(?:Args|Arguments|Parameters|Params)[ \t]*\n-+[ \t]*\n (?:(?!.+\n-+[ \t]*$)(?:.+\n?|\n))+
    | ^[:@](?:param|parameter|arg|argument|key|keyword|type)\ .*(?:\n|\Z) (?:\n*[ \t]+\S.*(?:\n|\Z))*
"""
_MARKUP = "args arguments parameters params other param parameter arg argument key keyword type optional default"


class Docstring(NamedTuple):
    rest: str
    parameters: dict[str, str]


def read_docstring(text: str, listed: set[str], filled_in: set[str]) -> Docstring:
    """What it says of the parameters that are `listed`, and the rest. Nobody needs to read of those `filled_in`."""
    if "\n" not in text:
        return Docstring(text, {})
    import docstring_parser

    parameters: dict[str, str] = {}
    moved = _words(_MARKUP)
    for entry in docstring_parser.parse(text).params:
        names = {name.strip() for name in entry.arg_name.split(",")}
        if names <= listed | filled_in:
            moved |= _words(f"{entry.arg_name} {entry.type_name} {entry.description} {entry.default}")
        for name in names & listed if entry.description else ():
            parameters[name] = f"{parameters.get(name, '')}\n{entry.description}".lstrip()
    # A section stays if it holds more than was moved, such as a note between the entries.
    rest = re.sub(_SECTIONS, lambda section: "" if _words(section[0]) <= moved else section[0], text)
    return Docstring(text if rest == text else re.sub(r"\n{3,}", "\n\n", rest).strip(), parameters)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
