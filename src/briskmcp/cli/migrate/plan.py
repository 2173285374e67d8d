"""Working out a project's migration. Nothing is written here."""

import codecs
import contextlib
import difflib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import libcst as cst

from briskmcp.cli.migrate import leftovers
from briskmcp.cli.migrate.deployment import advice_on
from briskmcp.cli.migrate.editing import edited
from briskmcp.cli.migrate.files import files_in
from briskmcp.cli.migrate.libraries import SESSION_NAMES, is_old, kind_of
from briskmcp.cli.migrate.manifests import updater_for
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.requirements import Needs
from briskmcp.cli.migrate.rewrites import (
    constructor,
    context,
    duplicates,
    errors,
    http_request,
    imports,
    item_objects,
    items,
    lowlevel,
    middleware,
    protocol_objects,
    registries,
    results,
    serving,
    settings,
    threads,
)
from briskmcp.cli.migrate.source import Note, Source
from briskmcp.cli.migrate.syntax import dotted

_REWRITES = (
    *(constructor, settings, serving, lowlevel, middleware),
    *(item_objects, items, results, duplicates, threads, registries),
    *(context, http_request, errors, protocol_objects),
)
_UNREADABLE = (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError, ValueError, LookupError, RecursionError)


class Plan:
    """The changes to the project at `root`.

    Attributes:
        old: The content of each file that was looked at.
        new: What it becomes.
    """

    def __init__(self, root: Path) -> None:
        self.old: dict[Path, bytes] = {}
        self._notes: list[tuple[Note, bytes]] = []  # each with the text in which its line was counted
        self._needs = Needs()
        paths = list(files_in(root))
        for path in filter(updater_for, paths):
            try:
                self.old[path] = path.read_bytes()
            except OSError as error:
                self._note(Note(path, 1, f"Left alone, since it cannot be read: {error.strerror}"))
        self.new = dict(self.old)
        self._update_manifests(keep=False)  # to learn the versions that the project was written for
        project = self._project(source for path in self.old if path.suffix == ".py" and (source := self._parse(path)))
        staying = self._staying(project)
        if any(_imports_old(source) for source in project.sources if source.path not in staying):
            project = self._rewrite(project, staying)
            self._needs.modules = _imported_modules(project)
            if "briskmcp" in self._needs.modules:
                self._update_manifests(keep=True)
            for path in paths:
                with contextlib.suppress(OSError):
                    for note in advice_on(path):
                        self._notes.append((note, self.old.get(path, b"")))
        self._step(project, staying, leftovers.check)

    @property
    def changed(self) -> list[Path]:
        return [path for path in self.old if self.new[path] != self.old[path]]

    def notes(self, contents: dict[Path, bytes]) -> list[Note]:
        """With their lines as they are in `old` or in `new`."""
        moved = (
            note._replace(line=_line_in(contents.get(note.path, text), text, note.line)) for note, text in self._notes
        )
        return sorted(set(moved))

    def _note(self, note: Note) -> None:
        self._notes.append((note, self.old.get(note.path, b"")))

    def _project(self, sources: Iterable[Source]) -> Project:
        return Project(sources, self._needs.is_pinned_below)

    def _parse(self, path: Path) -> Source | None:
        content = self.old[path]
        try:
            return Source(path, content)
        except _UNREADABLE as error:
            line = getattr(error, "raw_line", 1)
            self._note(Note(path, line, "Left alone, since it does not parse", is_advice=b"mcp" not in content.lower()))
            return None

    def _staying(self, project: Project) -> set[Path]:
        """The files that keep their library: an object of one library means nothing to another."""
        staying = set()
        for source in project.sources:
            for node, text in lowlevel.obstacles(project, source):
                source.to_do(node, text)
                staying.add(source.path)
        kinds = {source.path: _kinds_imported(project, source) for source in project.sources}
        if staying and not any("server" in found for found in kinds.values()):
            staying = set(kinds)
        for source in project.sources:
            sessions = [use for name in SESSION_NAMES for use in source.variables.get(name, ())]
            sessions = [use for use in sessions if is_old(project.path(source, use))]
            if sessions and source.path not in staying and not kinds[source.path] & {"server", "lowlevel", "context"}:
                source.advise(sessions[0], "This client stays with the SDK; briskmcp.Client could take its place")
                staying.add(source.path)
        return staying

    def _rewrite(self, project: Project, staying: set[Path]) -> Project:
        def rewrite_code(project: Project, source: Source) -> None:
            for module in _REWRITES:
                module.rewrite(project, source)

        used = {source.path: source.variables for source in project.sources}
        project = self._step(project, staying, rewrite_code)
        return self._step(project, staying, lambda project, source: imports.rewrite(project, source, used[source.path]))

    def _step(self, project: Project, staying: set[Path], work: Callable[[Project, Source], None]) -> Project:
        for source in project.sources:
            if source.path not in staying:
                work(project, source)
        sources = []
        for source in project.sources:
            self._notes += [(note, source.content) for note in source.notes]
            source.notes.clear()
            if source.is_edited:
                self.new[source.path] = edited(source, functools.partial(imports.name_in, project, source))
                source = Source(source.path, self.new[source.path])
            sources.append(source)
        return project if sources == project.sources else self._project(sources)

    def _update_manifests(self, keep: bool) -> None:
        for path, content in self.new.items():
            update = updater_for(path)
            # Latin-1 gives every byte back as it was, and all that matters here is ASCII.
            encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
            mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
            encoding = encoding or ("utf-8" if path.suffix == ".toml" else "latin-1")
            assert update is not None
            try:
                text = update(content.removeprefix(mark).decode(encoding), self._needs)
            except ValueError:
                if keep:
                    self._note(Note(path, 1, "Its dependencies cannot be read: put briskmcp in them by hand"))
                continue
            if keep:
                self.new[path] = mark + text.encode(encoding)


# PowerShell writes `pip freeze > requirements.txt` as UTF-16.
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def _imports_old(source: Source) -> bool:
    return any(map(is_old, _modules_in(source)))


def _kinds_imported(project: Project, source: Source) -> set[str | None]:
    return {kind_of(project.path(source, alias)) for alias in source.all(cst.ImportAlias)}


def _modules_in(source: Source) -> set[str]:
    names = [dotted(alias.name) for line in source.all(cst.Import) for alias in line.names]
    names += [dotted(line.module) for line in source.all(cst.ImportFrom) if not line.relative]
    return {name.partition(".")[0] for name in names}


def _imported_modules(project: Project) -> set[str]:
    return {module for source in project.sources for module in _modules_in(source)}


def _line_in(wanted: bytes, counted_in: bytes, line: int) -> int:
    for _, start, end, new_start, new_end in _differences(counted_in, wanted):
        if start < line <= end:
            return max(1, min(new_start + line - start, new_end))
    return line


@functools.lru_cache(maxsize=8)
def _differences(old: bytes, new: bytes) -> list[tuple[str, int, int, int, int]]:
    return [] if old == new else [*difflib.SequenceMatcher(None, old.splitlines(), new.splitlines()).get_opcodes()]
