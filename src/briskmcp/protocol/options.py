"""Keywords that a TypedDict declares. Type checkers read it, but Python itself lets any name through."""

from collections.abc import Mapping


def check_options(given: Mapping[str, object], declared: type, *, hint: str = "") -> None:
    """Raise TypeError for a keyword that the TypedDict `declared` lacks: a misspelt `scopes` must not pass."""
    if unknown := sorted(given.keys() - declared.__annotations__.keys()):
        known = ", ".join(declared.__annotations__)
        raise TypeError(f"Unknown option {unknown[0]!r}. The options are: {known}{hint and f'; {hint}'}")
