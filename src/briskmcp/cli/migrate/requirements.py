"""What becomes of a list of requirements."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

OLD = {"mcp": "mcp", "mcp-types": "mcp_types", "fastmcp": "fastmcp", "fastmcp-slim": "fastmcp"}
OLDEST_PYTHON = "3.11"

# By module: packages that came with an old library, and that briskmcp does not bring.
_CAME_ALONG = {
    "anyio": "anyio",
    "authlib": "authlib",
    "cachetools": "cachetools",
    "cyclopts": "cyclopts",
    "exceptiongroup": "exceptiongroup",
    "httpx": "httpx",
    "httpx2": "httpx2",
    "httpx_sse": "httpx-sse",
    "jsonschema": "jsonschema",
    "jwt": "pyjwt",
    "pydantic_settings": "pydantic-settings",
    "requests": "requests",
    "sse_starlette": "sse-starlette",
    "typer": "typer",
    "websockets": "websockets",
}


@dataclass
class Needs:
    """The top-level modules that the project imports after the rewrite, and the old libraries' pins."""

    modules: Collection[str] = ()
    pins: dict[str, list[SpecifierSet]] = field(default_factory=dict)

    def is_pinned_below(self, package: str, version: str) -> bool:
        pins = self.pins.get(package, [])
        return any(is_below(pin, version) for pin in pins)

    def keeps(self, name: str) -> bool:
        """Whether an old library is still imported. FastMCP brings the SDK."""
        brings_the_sdk = OLD[name] == "fastmcp" and "mcp" not in self.pins
        return OLD[name] in self.modules or (brings_the_sdk and "mcp" in self.modules)

    def additions(self, declared: Iterable[str]) -> list[str]:
        wanted = ["briskmcp", *(name for module, name in _CAME_ALONG.items() if module in self.modules)]
        present = set(declared)
        return [name for name in wanted if name not in present]


def parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def name_of(text: str) -> str:
    requirement = parsed(text)
    return canonicalize_name(requirement.name) if requirement else ""


def is_below(pin: SpecifierSet, version: str) -> bool:
    """Whether it rules out `version` and all that come after."""
    try:
        named = [Version(each.version.removesuffix(".*")) for each in pin]
        later = [Version(version), Version("9999"), *(each for each in named if each >= Version(version))]
        just_after = [Version(f"{each.base_version}.0.0.1") for each in later]
        return not any(pin.contains(each, prereleases=True) for each in (*later, *just_after))
    except InvalidVersion:
        return False


def loosened(text: str) -> str:
    """A requirement that briskmcp could not be installed beside, with briskmcp's own bounds in place of its own."""
    found, ours = parsed(text), _our_requirements().get(name_of(text))
    if found is None or ours is None:
        return text
    if not any(pin.operator == ">=" and is_below(found.specifier, pin.version) for pin in ours):
        return text
    found.specifier = ours
    return str(found)


@functools.cache
def _our_requirements() -> dict[str, SpecifierSet]:
    """With pydantic's core, which frozen lists pin beside it."""
    lines = [line for line in metadata.requires("briskmcp") or () if "extra" not in line]
    core = [
        line.replace("==", ">=") for line in metadata.requires("pydantic") or () if name_of(line) == "pydantic-core"
    ]
    return {name_of(line): Requirement(line).specifier for line in (*lines, *core)}


def raised_python(requires: str) -> str:
    """`requires-python`, without the versions that briskmcp does not run on."""
    try:
        pins = SpecifierSet(requires)
    except InvalidSpecifier:
        return requires
    if not any(pins.contains(f"3.{minor}.99") or pins.contains(f"3.{minor}") for minor in range(11)):
        return requires
    upper = [str(pin) for pin in pins if pin.operator in ("<", "<=", "!=") and pin.contains(OLDEST_PYTHON)]
    return ",".join([f">={OLDEST_PYTHON}", *sorted(upper)])
