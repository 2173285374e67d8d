"""What an expression can stand for. None is anything else."""

from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from briskmcp.cli.migrate.libraries import Library
from briskmcp.cli.migrate.source import Source


@dataclass(frozen=True)
class Outside:
    """A module, class or function of another package."""

    path: str


@dataclass(frozen=True)
class Package:
    """A module or folder of the project, by its path without a suffix."""

    path: Path


@dataclass(frozen=True)
class Defined:
    """A class or function of the project."""

    source: Source
    node: cst.ClassDef | cst.FunctionDef


@dataclass(frozen=True)
class Instance:
    """An object of a class of the project's own."""

    of: Defined


@dataclass(frozen=True)
class Part:
    """An MCP library's object, or what is reached from one, such as `server.settings.port`.

    Attributes:
        subclass: The project's own class of that object.
        made_by: The call that made it, where that is known.
    """

    library: Library
    path: str
    subclass: Defined | None = None
    made_by: cst.Call | None = None


Meaning = Outside | Package | Defined | Instance | Part | None
