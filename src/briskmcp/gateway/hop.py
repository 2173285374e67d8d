"""An upstream's revision never reaches a caller."""

from briskmcp.protocol import meta
from briskmcp.protocol.handler import Result


def in_our_revision(discovered: Result) -> Result:
    """The client translates for an older upstream, so its caller must not fall back to that revision."""
    return {**discovered, "supportedVersions": [meta.PROTOCOL_VERSION]}
