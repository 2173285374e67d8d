"""Finding a project's files."""

import os
from collections.abc import Iterator
from pathlib import Path

_NOT_THE_PROJECTS = ("node_modules", "site-packages", "dist-packages", "__pycache__", "__pypackages__")
_BUILT = ("build", "dist")
_MARKS_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def files_in(root: Path) -> Iterator[Path]:
    """Without environments, hidden folders and what is built. Links are not followed, since they may lead outside."""
    if root.is_file():
        yield root
        return
    for folder, folders, files in os.walk(root):
        here = Path(folder)
        folders[:] = sorted(name for name in folders if _is_the_projects(here / name))
        paths = (here / name for name in sorted(files))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _MARKS_AN_ENVIRONMENT)


def _is_the_projects(folder: Path) -> bool:
    is_built = folder.name in _BUILT and not os.path.exists(folder / "__init__.py")
    return not (folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS or is_built or is_environment(folder))
