"""A folder of skills on disk. Everything here blocks, so the server calls it in a thread.

A place is a file's or a folder's path below `skill://`, not yet percent-encoded.
"""

import codecs
import os
import re
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from briskmcp.extensions.skills import frontmatter
from briskmcp.extensions.skills.entries import MAX_BYTES, MAX_FILES, SKILL_FILE, digest_of
from briskmcp.protocol.errors import printable
from briskmcp.protocol.handler import JSON

SCHEME = "skill://"
# File systems keep time in steps of up to 2 s, and a second edit within one step leaves a file's times as they were.
_SETTLED_NS = 2_000_000_000
_JUNCTION = 0xA0000003


def uri_of(place: str) -> str:
    return SCHEME + quote(place)


class SkillFile(NamedTuple):
    folder: "Folder"
    path: Path
    size: int


@dataclass
class Snapshot:
    """All that is served at one moment, by place."""

    skills: dict[str, JSON] = field(default_factory=dict)
    files: dict[str, SkillFile] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)
    broken: dict[str, str] = field(default_factory=dict)  # why a SKILL.md is not served, in words fit for a client
    problems: list[str] = field(default_factory=list)  # for the log, with paths


class _Facts(NamedTuple):
    version: tuple[int, ...] | None  # changes with the file; None while it is too new to tell
    digest: str
    size: int
    frontmatter: JSON  # of a SKILL.md
    fault: str  # what is wrong with that, if anything


class Folder:
    def __init__(self, path: str | os.PathLike[str], prefix: str) -> None:
        self._given = Path(os.path.abspath(Path(path).expanduser()))
        if not self._given.is_dir():
            raise NotADirectoryError(f"There is no folder of skills at {self._given}")
        self._prefix = prefix.strip("/").split("/") if prefix else []
        if any(not step or step.startswith(".") for step in self._prefix):
            raise ValueError(f"A prefix is a path such as acme/billing, unlike {prefix!r}")
        self._known: dict[Path, _Facts] = {}

    def _inside(self, path: Path) -> Path:
        """Where `path` leads, if that is in the folder and not hidden."""
        root, target = Path(os.path.realpath(self._given)), Path(os.path.realpath(path))
        if not target.is_relative_to(root) or any(part.startswith(".") for part in target.relative_to(root).parts):
            raise PermissionError(0, "it leads out of the folder, or to a hidden file")
        return target

    def read(self, path: Path) -> bytes:
        """The bytes that are served, and that a digest covers. Raises OSError."""
        # Without O_NONBLOCK, opening a pipe would wait for ever.
        flags = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
        with open(self._inside(path), "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
            # Checked again with the file open: a link may have been put in its way since.
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or not os.path.samestat(status, self._inside(path).lstat()):
                raise PermissionError(0, "it is not a regular file")
            if status.st_size > MAX_BYTES:
                raise PermissionError(0, f"it is larger than {MAX_BYTES} bytes")
            data = file.read(status.st_size)
        # Hosts look for the frontmatter at the first byte, and a checkout on Windows should give the same digest.
        return re.sub(rb"\r\n?", b"\n", data.removeprefix(codecs.BOM_UTF8)) if path.name == SKILL_FILE else data

    def scan(self, into: Snapshot) -> None:
        files, directories = self._walk(into.problems)
        known, self._known = self._known, {}
        base = [*self._prefix, self._given.name] if (self._given / SKILL_FILE) in files else self._prefix

        def place(path: Path) -> str:
            return "/".join([*base, *path.relative_to(self._given).parts])

        members: dict[Path, list[Path]] = {path.parent: [] for path in files if path.name == SKILL_FILE}
        for path in [*files, *directories]:
            for parent in path.parents:
                if parent in members:
                    members[parent].append(path)
            if path.name.lower() == SKILL_FILE.lower() and path.parent not in members:
                into.problems.append(f"{path} is no skill until it is renamed to {SKILL_FILE}")
        for root, paths in members.items():
            own, here = {path: files[path] for path in paths if path in files}, place(root / SKILL_FILE)
            try:
                if any(into.files.get(place(path), SkillFile(self, path, 0)).folder is not self for path in own):
                    raise ValueError("another folder has a skill with the same URI: give one a prefix")
                facts = self._examine(root, own, known)
            except ValueError as error:
                into.broken[here] = str(error)
                into.problems.append(f"{root / SKILL_FILE} is not served: {error}")
                continue
            listed = [{"uri": uri_of(place(path)), "digest": f.digest, "size": f.size} for path, f in facts.items()]
            fields = facts[root / SKILL_FILE].frontmatter
            into.skills[here] = {"uri": uri_of(here), "frontmatter": fields, "resources": listed}
            into.files |= {place(path): SkillFile(self, path, found.size) for path, found in facts.items()}
            into.directories |= {place(path) for path in paths if path not in files}
            into.directories |= {here[:end] for end, character in enumerate(here) if character == "/"}

    def _walk(self, problems: list[str]) -> tuple[dict[Path, os.stat_result], list[Path]]:
        files: dict[Path, os.stat_result] = {}
        directories = [self._given]
        for directory in directories:
            try:
                paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
            except OSError as error:
                problems.append(f"{directory} is left out: {error.strerror}")
                continue
            for path in paths:
                try:
                    status = self._status(path)
                except OSError as error:
                    problems.append(f"{path} is left out: {error.strerror}")
                    continue
                if getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    directories.append(path)
                elif stat.S_ISREG(status.st_mode):
                    files[path] = status
        return files, directories[1:]

    def _status(self, path: Path) -> os.stat_result:
        if printable(path.name) != path.name or "\n" in path.name:
            raise PermissionError(0, "its name is not printable text")
        status = path.lstat()
        # Windows has junctions too, which only their tag tells from folders.
        if stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION:
            status = self._inside(path).stat()
            if stat.S_ISDIR(status.st_mode):
                raise PermissionError(0, "links to folders are not followed")
        return status

    def _examine(self, root: Path, files: dict[Path, os.stat_result], known: dict[Path, _Facts]) -> dict[Path, _Facts]:
        """The facts of each file of one skill. Raises ValueError if the skill cannot be served."""
        if len(files) > MAX_FILES or sum(status.st_size for status in files.values()) > MAX_BYTES:
            raise ValueError(f"a skill may have at most {MAX_FILES} files and {MAX_BYTES} bytes")
        facts = {}
        for path, status in files.items():
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            found = known.get(path)
            if found is None or found.version != version:
                settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _SETTLED_NS
                try:
                    data = self.read(path)
                except OSError as error:
                    raise ValueError(f"{path.relative_to(root)} cannot be read: {error.strerror}") from None
                found = _facts_of(path, data, version if settled else None)
            facts[path] = self._known[path] = found
        if fault := facts[root / SKILL_FILE].fault:
            raise ValueError(fault)
        return facts


def _facts_of(path: Path, data: bytes, version: tuple[int, ...] | None) -> _Facts:
    facts = _Facts(version, digest_of(data), len(data), {}, "")
    if path.name != SKILL_FILE:
        return facts
    try:
        fields = frontmatter.parse(data.decode())
        frontmatter.check_fields(fields, path.parent.name)
    except UnicodeError:
        return facts._replace(fault="it is not UTF-8: save it with that encoding")
    except ValueError as error:
        return facts._replace(fault=str(error))
    return facts._replace(frontmatter=fields)
