"""Working out a project's migration. Nothing is written here."""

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
from briskmcp.cli.migrate.libraries import is_old, is_staying_client, kind_of
from briskmcp.cli.migrate.manifests import is_manifest, updated
from briskmcp.cli.migrate.project import Project
from briskmcp.cli.migrate.requirements import Needs
from briskmcp.cli.migrate.rewrites import (
    constructor,
    context,
    duplicates,
    errors,
    http_request,
    import_lists,
    imports,
    item_objects,
    items,
    lowlevel,
    middleware,
    protocol_objects,
    ready_made_middleware,
    registries,
    results,
    serving,
    settings,
    sse_transport,
    threads,
)
from briskmcp.cli.migrate.scopes import Scopes
from briskmcp.cli.migrate.source import Note, Source
from briskmcp.cli.migrate.syntax import dotted

_REWRITES = (
    *(constructor, settings, serving, sse_transport, lowlevel, middleware, ready_made_middleware),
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
        self._scopes: dict[Source, Scopes] = {}
        paths = list(files_in(root))
        for path in filter(is_manifest, paths):
            try:
                self.old[path] = path.read_bytes()
            except OSError as error:
                self._note(Note(path, 1, f"Left alone, since it cannot be read: {error.strerror}"))
        self.new = dict(self.old)
        self._read_pins()  # to learn the versions that the project was written for
        project = self._project(source for path in self.old if path.suffix == ".py" and (source := self._parse(path)))
        staying = self._staying(project)
        if any(_imports_old(source) for source in project.sources if source.path not in staying):
            project = self._rewrite(project, staying)
            self._update_manifests({source.path: _modules_in(source) for source in project.sources})
            for path in paths:
                with contextlib.suppress(OSError):
                    for note in advice_on(path):
                        self._notes.append((note, self.old.get(path, b"")))
        self._step(project, staying, leftovers.check)
        self._step(project, set(), leftovers.check_clients)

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
        self._scopes = {source: self._scopes.get(source) or Scopes(source) for source in sources}
        return Project(self._scopes, self._needs.is_pinned_below)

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
            clients = [alias for alias, path in project.imports(source).items() if is_staying_client(path)]
            if clients and source.path not in staying and not kinds[source.path] & {"server", "lowlevel", "context"}:
                source.advise(clients[0], "This client keeps its library; briskmcp.Client could take its place")
                staying.add(source.path)
        return staying

    def _rewrite(self, project: Project, staying: set[Path]) -> Project:
        def rewrite_code(project: Project, source: Source) -> None:
            for module in _REWRITES:
                module.rewrite(project, source)

        def rewrite_imports(project: Project, source: Source) -> None:
            if source not in originals.values() or _has_old_names(project, source):
                imports.rewrite(project, source, originals[source.path].variables)

        originals = {source.path: source for source in project.sources}
        project = self._step(self._step(project, staying, rewrite_code), staying, rewrite_imports)
        return self._step(project, set(originals) - set(self.changed), import_lists.rewrite)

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

    def _read_pins(self) -> None:
        for path, content in self.old.items():
            with contextlib.suppress(ValueError):
                updated(path, content, self._needs)

    def _update_manifests(self, imports: dict[Path, set[str]]) -> None:
        for path, content in self.new.items():
            if path.suffix == ".py" and path.name != "setup.py" and b"/// script" not in content:
                continue
            self._needs.modules = _modules_under(path, imports)
            try:
                if "briskmcp" in self._needs.modules:
                    self.new[path] = updated(path, content, self._needs)
            except ValueError:
                self._note(Note(path, 1, "Its dependencies cannot be read: put briskmcp in them by hand"))


def _imports_old(source: Source) -> bool:
    return any(map(is_old, _modules_in(source)))


def _has_old_names(project: Project, source: Source) -> bool:
    """Also through the project's own modules, and in what a test patches."""
    names = (project.path(source, node) for node in (*source.all(cst.ImportAlias), *source.all(cst.Attribute)))
    return _imports_old(source) or any(map(is_old, names)) or b"patch" in source.content


def _kinds_imported(project: Project, source: Source) -> set[str | None]:
    return set(map(kind_of, project.imports(source).values()))


def _modules_in(source: Source) -> set[str]:
    names = [dotted(alias.name) for line in source.all(cst.Import) for alias in line.names]
    names += [dotted(line.module) for line in source.all(cst.ImportFrom) if not line.relative]
    return {name.partition(".")[0] for name in names}


def _modules_under(manifest: Path, imports: dict[Path, set[str]]) -> set[str]:
    """What the code that a manifest is for imports. Tests count only for the MCP libraries."""
    if "briskmcp" in imports.get(manifest, ()):  # a script
        return imports[manifest]
    folder = next((each for each in manifest.parents if any(each in path.parents for path in imports)), manifest)
    return {
        module
        for path, modules in imports.items()
        if folder in path.parents
        for module in modules
        if module == "briskmcp" or is_old(module) or "test" not in path.relative_to(folder).as_posix()
    }


def _line_in(wanted: bytes, counted_in: bytes, line: int) -> int:
    for change, start, end, new_start, new_end in _differences(counted_in, wanted):
        if start < line <= end and change == "equal":
            return new_start + line - start
        if start < line <= end:
            text, lines = counted_in.splitlines()[line - 1], wanted.splitlines()
            likeness = {n: difflib.SequenceMatcher(None, text, lines[n]).ratio() for n in range(new_start, new_end)}
            return 1 + max(likeness, key=likeness.__getitem__, default=min(new_start, len(lines) - 1))
    return line


@functools.lru_cache(maxsize=8)
def _differences(old: bytes, new: bytes) -> list[tuple[str, int, int, int, int]]:
    return [] if old == new else [*difflib.SequenceMatcher(None, old.splitlines(), new.splitlines()).get_opcodes()]
