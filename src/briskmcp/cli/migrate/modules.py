"""Which of the project's files an import names."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import libcst as cst

from briskmcp.cli.migrate.libraries import library_of
from briskmcp.cli.migrate.meanings import Outside, Package
from briskmcp.cli.migrate.source import Source
from briskmcp.cli.migrate.syntax import dotted


class Modules:
    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = {package_of(source): source for source in sources}
        self._by_last_name: dict[str, set[Path]] = defaultdict(set)
        for package in self._sources:
            for path in (package.path, *package.path.parents):
                self._by_last_name[path.name].add(path)

    def source_of(self, module: Outside | Package) -> Source | None:
        return self._sources.get(module) if isinstance(module, Package) else None

    def inside(self, package: Package, name: str) -> Package | None:
        return Package(package.path / name) if package.path / name in self._by_last_name.get(name, ()) else None

    def imported_from(self, importer: Source, line: cst.ImportFrom) -> Outside | Package:
        name = dotted(line.module)
        if not line.relative:
            return self.find(importer, name)
        folders = importer.path.parents
        return Package(folders[min(len(line.relative), len(folders)) - 1].joinpath(*name.split(".")))

    def find(self, importer: Source, name: str) -> Outside | Package:
        """Where `sys.path` begins is not known: take the nearest folder that is no package, or holds the importer."""
        parts = tuple(name.split("."))
        found = [path for path in self._by_last_name.get(parts[-1], ()) if path.parts[-len(parts) :] == parts]
        roots = {path: path.parents[len(parts) - 1] for path in found if Package(path) != package_of(importer)}
        usable = [
            path for path, root in roots.items() if Package(root) not in self._sources or root in importer.path.parents
        ]
        if not usable or library_of(name) is not None:
            return Outside(name)
        return Package(max(sorted(usable), key=lambda path: len(os.path.commonpath([path, importer.path]))))


def package_of(source: Source) -> Package:
    return Package(source.path.parent if source.path.name == "__init__.py" else source.path.with_suffix(""))
