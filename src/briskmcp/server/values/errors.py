"""What is wrong with a value that a function returned. The fault is the author's, and not the caller's."""

import logging

from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError
from briskmcp.server.signature.faults import place_text
from briskmcp.server.signature.setting import Setting

logger = logging.getLogger("briskmcp.server")


class InvalidOutputError(ValueError):
    """A function returned what cannot be sent. Its text names the place and holds no value."""


class UnwritableError(InvalidOutputError):
    """A value has no JSON form. Each container that it passes on its way out puts its key in front of `place`."""

    def __init__(self, reason: str, *place: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = list(place)

    def __str__(self) -> str:
        return f"{place_text(self.place)} {self.reason}"


def invalid_result(source: str, error: InvalidOutputError) -> MCPError:
    """The error to send, which is logged too."""
    text = f"{source} returned an invalid result: {error}"
    logger.error("%s", text, exc_info=error.__cause__)
    return MCPError(INTERNAL_ERROR, text)


def raise_if_exposed(error: Exception, source: str, setting: Setting) -> None:
    """For a function whose failure is a protocol error: with the exception's text, if the author allows that."""
    if not isinstance(error, MCPError) and (text := setting.exposed_text(error, source)) is not None:
        raise MCPError(INTERNAL_ERROR, text) from error
