"""Which file is a server's default store: one for each server name and program, whichever release of it runs.

| The server's file is | The program is |
|---|---|
| In an installed package, outside any project's folder | Its distribution and import path |
| In a folder that is named after a release | Its path without the release, and its project's name |
| Anywhere else | Its path |

So two checkouts, or two scripts of one name, have a store each. The first release named every store after the path.
Such a file is used where it lies, since a process of that release may have it open, and a note leads to it.
"""

import functools
import glob
import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# In such a folder, a number, date or commit names a release. Elsewhere it may name a customer or a lesson.
_RELEASE_FOLDERS = ("releases", "release", "versions", "revisions", "deploys", "deployments", "builds")
_STAMP = re.compile(r"v?\d[\w.:+-]*|[0-9a-f]{7,64}")
_VERSIONED = re.compile(r"(?P<name>.*?[-_@]|)v?\d+(?P<more>(\.\d+){0,2})(?:[-.]?(?:a|b|rc|post|dev)\.?\d+)?")
# How far back a numbered release is looked for whose folder has been deleted.
_PRUNED_RELEASES = 100


def default_file(folder: Path, name: str, source: str) -> Path:
    """`source` is the absolute path of the file that made the server."""
    file = _file_as_spelt(folder, name, source)
    if sys.platform == "win32":
        # Hosts spell one path with `c:` or `C:`. A spelling that has no store yet shares that of the first one.
        note = _file_for(folder, name, ("in any case", os.path.normcase(source))).with_suffix(".at")
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _leave_note(note, file)
            return file if file.exists() else folder / note.read_text()
    return file


def _label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:40]


def _file_for(folder: Path, name: str, program: object) -> Path:
    return folder / f"{_label(name)}-{hashlib.sha256(repr((name, program)).encode()).hexdigest()[:16]}.db"


def _file_as_spelt(folder: Path, name: str, source: str) -> Path:
    file_for = functools.partial(_file_for, folder, name)
    by_path, program = file_for(source), _program_of(Path(source))
    if program is None:
        return by_path
    own = file_for(program)
    note = own.with_suffix(".at")
    if os.path.exists(by_path):
        _leave_note(note, by_path)
        return by_path
    if not os.path.exists(note) and not os.path.exists(own) and any(folder.glob(f"{_label(name)}-*.db")):
        earlier = [
            file
            for other in _other_releases(Path(source))
            if os.path.exists(file := file_for(str(other))) and (not other.exists() or _program_of(other) == program)
        ]
        if earlier:
            _leave_note(note, max(earlier, key=_last_used))
    try:
        return folder / note.read_text()
    except OSError:
        return own


def _leave_note(note: Path, file: Path) -> None:
    """The first note stays, and is never seen half written."""
    draft = note.with_suffix(f".{os.urandom(4).hex()}")
    with suppress(OSError):
        try:
            with open(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "w") as text:
                text.write(file.name)
            os.link(draft, note)
        finally:
            draft.unlink()


def _last_used(file: Path) -> float:
    times = [0.0]
    for part in (file, f"{file}-wal"):
        with suppress(OSError):
            times.append(os.path.getmtime(part))
    return max(times)


def _program_of(source: Path) -> tuple[str, ...] | None:
    """What stays the same from release to release; None if the path does."""
    if not source.is_absolute():
        return None
    packages = _packages_above(source)
    if packages is not None and not any(_is_project(folder) for folder in packages.parents):
        inside = source.relative_to(packages).as_posix()
        if distribution := _distribution_of(packages, inside):
            return "package", distribution, inside
    if (pattern := _pattern_of(source)) == glob.escape(str(source)):
        return None
    return "project", next(filter(None, map(_project_name, source.parents)), ""), pattern


def _packages_above(source: Path) -> Path | None:
    return next((folder for folder in source.parents if folder.name in _PACKAGE_FOLDERS), None)


def _is_project(folder: Path) -> bool:
    # Only that file: a home folder, or Homebrew's, may well be under git.
    return os.path.exists(folder / "pyproject.toml")


def _distribution_of(packages: Path, inside: str) -> str:
    top = inside.partition("/")[0].removesuffix(".py").lower()
    for info in sorted(packages.glob("*.dist-info"), key=lambda info: not info.name.lower().startswith(top)):
        with suppress(OSError):
            if f"\n{inside},".encode() in b"\n" + (info / "RECORD").read_bytes():
                return re.sub(r"[_.]+", "-", info.name.partition("-")[0]).lower()
    return ""


def _project_name(folder: Path) -> str:
    if not _is_project(folder):
        return ""
    import tomllib

    try:
        settings = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        return str((settings.get("project") or settings["tool"]["poetry"])["name"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def _pattern_of(source: Path) -> str:
    """A glob that matches this file in every release."""
    return os.path.join(*map(_part_pattern, reversed(source.parents)), glob.escape(source.name))


def _part_pattern(folder: Path) -> str:
    if not folder.name:
        return glob.escape(str(folder))
    if folder.parent.name.lower() in _RELEASE_FOLDERS and _STAMP.fullmatch(folder.name):
        return "*"
    if folder.parent.name == "lib" and re.fullmatch(r"python3\.\d+t?", folder.name):
        return "python3.*"
    if found := _VERSIONED.fullmatch(folder.name):
        # Short of three numbers, it is a version only in the name of a project's own folder.
        dots, has_v = found["more"].count("."), folder.name.startswith("v", found.end("name"))
        if dots == 2 or ((dots or has_v) and _project_name(folder)):
            return glob.escape(found["name"]) + "*"
    return glob.escape(folder.name)


def _other_releases(source: Path) -> Iterator[Path]:
    """Where the same program may be, or have been."""
    patterns = [_pattern_of(source)]
    if (packages := _packages_above(source)) is not None:
        # An environment beside this one, as in uv's cache: NAME/lib/python3.N/site-packages, or NAME/Lib/site-packages.
        between = ("Lib",) if packages.parent.name == "Lib" else ("lib*", "python3*")
        for environments in itertools.islice(packages.parents, len(between) + 1, len(between) + 2):
            inside = glob.escape(str(source.relative_to(packages.parent)))
            patterns.append(os.path.join(glob.escape(str(environments)), "*", *between, inside))
    for pattern in patterns:
        yield from map(Path, glob.iglob(pattern))
    for folder in source.parents:
        if folder.name.isdecimal() and _part_pattern(folder) == "*":
            for number in range(max(0, int(folder.name) - _PRUNED_RELEASES), int(folder.name)):
                for name in {str(number), str(number).zfill(len(folder.name))}:
                    yield folder.with_name(name) / source.relative_to(folder)
