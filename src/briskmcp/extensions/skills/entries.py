"""What both sides know of a skill: its entry, and the limits that the extension sets."""

import hashlib
from typing import Any, Literal
from urllib.parse import unquote

from briskmcp import types
from briskmcp.protocol.limits import MiB

EXTENSION_ID = "io.modelcontextprotocol/skills"
SKILL_FILE = "SKILL.md"
MAX_FILES = 512
MAX_BYTES = 16 * MiB


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class SkillResource(types.Model, kw_only=True):
    """One file of a skill, as its server lists it.

    Attributes:
        uri: Where to read it.
        digest: Of its bytes, as `sha256:` and hexadecimal digits.
        size: In bytes.
    """

    uri: str
    digest: str
    size: int


class Skill(types.Model, kw_only=True):
    """A skill's entry in `skills/list` or `skills/get`. A malformed one raises ValueError.

    Attributes:
        uri: That of its `SKILL.md`.
        frontmatter: The fields at the head of that file.
        resources: All its files, or `"dynamic"` if the server makes them on demand and gives no digests.
    """

    uri: str
    frontmatter: dict[str, Any]
    resources: list[SkillResource] | Literal["dynamic"]

    def __post_init__(self) -> None:
        if not all(isinstance(self.frontmatter.get(field), str) for field in ("name", "description")):
            raise ValueError("its frontmatter needs a name and a description")
        if not self.uri.endswith(f"/{self.name}/{SKILL_FILE}"):
            raise ValueError(f"its uri must end with its name and {SKILL_FILE}")
        if self.resources != "dynamic":
            uris = {resource.uri for resource in self.resources}
            if self.uri not in uris or len(uris) != len(self.resources) or not all(map(self.holds, uris)):
                raise ValueError(f"its resources must name {SKILL_FILE} and the other files of its folder, each once")

    @property
    def name(self) -> str:
        """From its frontmatter, and the last step of its folder's path. Two skills may have the same."""
        return str(self.frontmatter["name"])

    @property
    def description(self) -> str:
        """What it does and when to use it, for a model to choose by."""
        return str(self.frontmatter["description"])

    @property
    def root(self) -> str:
        """The URI of its folder."""
        return self.uri.removesuffix(f"/{SKILL_FILE}")

    def holds(self, uri: str) -> bool:
        """Whether `uri` lies in its folder, with no `..` that could lead out."""
        steps = unquote(uri.removeprefix(self.root)).replace("\\", "/").split("/")
        return uri.startswith(f"{self.root}/") and ".." not in steps
