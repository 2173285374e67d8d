"""Signatures that each library spells its own way: python any_library_server.py MODULE:SERVER_CLASS"""

import datetime
import enum
import pkgutil
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

mcp = pkgutil.resolve_name(sys.argv[1])("zoo")


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Tree(BaseModel):
    name: str = Field(description="Its name")
    children: list["Tree"] = []
    colour: Colour | None = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 1


@dataclass
class Row:
    number: int
    label: str | None = None


@mcp.tool()
def plant(
    tree: Tree,
    colour: Colour,
    pet: Annotated[Cat | Dog, Field(discriminator="kind")],
    pair: tuple[int, str],
    anything: Any,
    needed: str | None,
    depth: Annotated[int | None, Field(gt=0, description="How deep")] = None,
    side: Literal["left", "right"] | None = None,
    counts: dict[str, int] | None = None,
    day: datetime.date | None = None,
    size: int | str | None = 1,
) -> Tree:
    return tree


@mcp.tool()
def rows() -> list[Row]:
    return []


@mcp.tool()
def first_row() -> Row | None:
    return None


@mcp.resource("zoo://map")
def zoo_map() -> str:
    return ""


@mcp.resource("zoo://cages/{number}")
def cage(number: str) -> str:
    return number


@mcp.prompt()
def tour(guide: str, minutes: int = 30) -> str:
    return guide


mcp.run()
