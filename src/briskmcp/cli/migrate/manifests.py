"""The files that list dependencies: pyproject.toml, Pipfile, requirements files, setup.py, setup.cfg and scripts."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from briskmcp.cli.migrate.requirements import OLD, OLDEST_PYTHON, Needs, loosened, name_of, parsed, raised_python

# `*` is every member of a table.
_LISTS = (
    "dependencies",  # of a script
    "project.dependencies",
    "project.optional-dependencies.*",
    "dependency-groups.*",
    "tool.uv.dev-dependencies",
    "tool.pdm.dev-dependencies.*",
    "tool.hatch.envs.*.dependencies",
    "tool.flit.metadata.requires",
)
_TABLES = (
    "tool.poetry.dependencies",
    "tool.poetry.dev-dependencies",
    "tool.poetry.group.*.dependencies",
    "tool.pixi.pypi-dependencies",
    "packages",  # of a Pipfile
    "dev-packages",
)
_SCRIPT_BLOCK = re.compile(r"(?m)^(# /// script\r?\n)((?:#(?: .*)?\r?\n)+?)(?=# ///\r?$)")
_REQUIREMENT_LINE = re.compile(r"(?m)^([ \t]*)([A-Za-z](?:[^\r\n#\\]|\\\r?\n)*?)([ \t]*(?:#[^\r\n]*)?)(\r?\n|\Z)")
_SETUP_LIST = re.compile(r"(?s)(install_requires\s*=\s*\[)((?:[^\[\]]|\[[^\[\]]*\])*)")
_STRING = re.compile(r"""(["'])([^"'\n]+)\1""")
_OPTIONS_SECTION = re.compile(r"(?ms)^\[options.*?(?=^\[|\Z)")
# PowerShell writes `pip freeze > requirements.txt` as UTF-16.
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


def is_manifest(path: Path) -> bool:
    """Any Python file may be a script with dependencies of its own."""
    return _updater_for(path) is not None


def updated(path: Path, content: bytes, needs: Needs) -> bytes:
    """It also records in `needs` the pins that it finds. Raises ValueError for what it cannot read."""
    mark = next(mark for mark in _MARKS if content.startswith(mark))
    text = content.removeprefix(mark).decode(_MARKS[mark], "surrogateescape")
    update = _updater_for(path)
    return content if update is None else mark + update(text, needs).encode(_MARKS[mark], "surrogateescape")


def _updater_for(path: Path) -> Callable[[str, Needs], str] | None:
    by_name = {"pyproject.toml": _toml, "Pipfile": _toml, "setup.cfg": _setup_config, "setup.py": _setup_script}
    if path.suffix in (".txt", ".in") and ("requirements" in path.name or path.parent.name == "requirements"):
        return _lines
    return by_name.get(path.name, _script if path.suffix == ".py" else None)


def _replacements(requirement: str, declared: list[str], needs: Needs) -> list[str]:
    """What stands in the place of one requirement. `declared` has the names in its list, and gains the new ones."""
    found, name = parsed(requirement), name_of(requirement)
    if found is None or name not in OLD:
        return [loosened(requirement)]
    needs.pins.setdefault(name, []).append(found.specifier)
    added = needs.additions(declared)
    declared += added
    marker = "; " + requirement.partition(";")[2].strip() if found.marker else ""
    return [*(new + marker for new in added), *([requirement] if needs.keeps(name) else [])]


def _at(table: Any, path: list[str]) -> Iterator[Any]:
    if not path:
        yield table
    elif isinstance(table, dict):
        for key in table if path[0] == "*" else [path[0]] if path[0] in table else []:
            yield from _at(table[key], path[1:])


def _toml(text: str, needs: Needs) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    unchanged = document.as_string()
    for path in (*_LISTS, *_TABLES):
        for found in _at(document, path.split(".")):
            if isinstance(found, list) and path in _LISTS:
                _update_array(found, needs)
            elif isinstance(found, dict) and path in _TABLES:
                _update_table(found, needs)
    if document.as_string() == unchanged:
        return text
    for table in (document, *_at(document, ["project"])):
        if (python := table.get("requires-python")) and raised_python(str(python)) != python:
            table["requires-python"] = raised_python(str(python))
    for table in _at(document, ["tool", "poetry", "dependencies"]):
        python = re.sub(r"^(\^|>=\s*)3\.(10|\d)\b(\.\d+)?", rf"\g<1>{OLDEST_PYTHON}", str(table.get("python", "")))
        if python != table.get("python", ""):
            table["python"] = python
    return document.as_string().replace("\n", newline)


def _update_array(array: list[Any], needs: Needs) -> None:
    declared = [name_of(item) for item in array if isinstance(item, str)]
    for item in list(array):
        if isinstance(item, str) and (new := _replacements(str(item), declared, needs)) != [item]:
            place = array.index(item)
            if new:
                array[place] = new[0]
            else:
                del array[place]
            for offset, more in enumerate(new[1:], 1):
                array.insert(place + offset, more)


def _update_table(table: dict[str, Any], needs: Needs) -> None:
    declared: list[str] = [canonicalize_name(name) for name in table]
    for name in [name for name in table if canonicalize_name(name) in OLD]:
        value = table[name]
        pin = _poetry_pin(str(value.get("version", "") if isinstance(value, dict) else value))
        new = _replacements(name + pin, declared, needs)
        if name + pin not in new:
            del table[name]
        for added in new:
            if added != name + pin:
                table[added] = "*"


def _poetry_pin(pin: str) -> str:
    """As far as it sets an upper bound."""
    if found := re.match(r"\^(\d+)", pin):
        return f"<{int(found[1]) + 1}"
    try:
        return str(SpecifierSet(f"=={pin}" if pin[:1].isdigit() else pin))
    except InvalidSpecifier:
        return ""


def _lines(text: str, needs: Needs) -> str:
    def bare(line: re.Match[str]) -> str:
        return re.split(r"\s+(?:\\|--hash)", line[2])[0]

    def update(line: re.Match[str]) -> str:
        new = _replacements(bare(line), declared, needs)
        if new == [bare(line)] or "--hash" in line[2]:  # a list with hashes is compiled, as a lock file is
            return line[0]
        newline = "\r\n" if "\r\n" in text else "\n"
        if not new:
            return line[1] + line[3].strip() + line[4] if line[3].strip() else ""
        return newline.join([line[1] + new[0] + line[3], *(line[1] + more for more in new[1:])]) + line[4]

    declared = [name_of(bare(line)) for line in _REQUIREMENT_LINE.finditer(text)]
    return _REQUIREMENT_LINE.sub(update, text)


def _setup_config(text: str, needs: Needs) -> str:
    return _OPTIONS_SECTION.sub(lambda section: _lines(section[0], needs), text)


def _setup_script(text: str, needs: Needs) -> str:
    def update_list(found: re.Match[str]) -> str:
        declared = [name_of(string[2]) for string in _STRING.finditer(found[2])]

        def update(string: re.Match[str]) -> str:
            new = _replacements(string[2], declared, needs)
            return ", ".join(string[1] + each + string[1] for each in new) + (string[3] if new else "")

        return found[1] + re.sub(_STRING.pattern + r"(\s*,?)", update, found[2])

    return _SETUP_LIST.sub(update_list, text)


def _script(text: str, needs: Needs) -> str:
    """The block of PEP 723."""

    def update(block: re.Match[str]) -> str:
        old = re.sub(r"(?m)^# ?", "", block[2])
        new = _toml(old, needs)
        lines = [("# " if line.strip() else "#") + line for line in new.splitlines(keepends=True)]
        return block[0] if new == old else block[1] + "".join(lines)

    return _SCRIPT_BLOCK.sub(update, text, count=1)
