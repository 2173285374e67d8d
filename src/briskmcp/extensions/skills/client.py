"""Listing a server's skills, and fetching a file only when asked, checked against the entry that the caller holds."""

import asyncio
import base64
import posixpath
from typing import Any, TypeVar, Unpack
from urllib.parse import quote, unquote

from briskmcp import types
from briskmcp.extensions.base import Extension
from briskmcp.extensions.base_client import BaseClient, RequestOptions
from briskmcp.extensions.skills.entries import EXTENSION_ID, MAX_BYTES, MAX_FILES, Skill, digest_of
from briskmcp.protocol.errors import METHOD_NOT_FOUND, InvalidResultError, MCPError, clip
from briskmcp.protocol.handler import JSON
from briskmcp.protocol.pages import all_pages, well_formed

T = TypeVar("T")
_CACHE_BYTES = 2 * MAX_BYTES


class SkillVerificationError(InvalidResultError):
    """A file is not what the skill's entry says. If the skill has changed, `get_skill` gives its new entry."""


class SkillsClient(Extension):
    """The client's side. It fetches and verifies; approving a skill and showing it to a model are the host's."""

    identifier = EXTENSION_ID

    def attach(self, owner: BaseClient) -> None:
        """Called once by the `Client` that it was given to, which it then sends its requests through."""
        self._client = owner
        self._verified: dict[tuple[str, int], bytes] = {}

    @property
    def _server_settings(self) -> JSON | None:
        settings = (self._client.server_capabilities.extensions or {}).get(EXTENSION_ID)
        return settings if isinstance(settings, dict) else None

    @property
    def offered(self) -> bool:
        """Whether the server declares the extension."""
        return self._server_settings is not None

    async def list_skills(self, **options: Unpack[RequestOptions]) -> list[Skill]:
        """Every well-formed entry, and none from a server without the extension. No file is fetched."""
        return await self._list("skills/list", "skills", {}, Skill, options) if self.offered else []

    async def get_skill(self, uri: str) -> Skill:
        """The current entry for the URI of a SKILL.md, listed or not."""
        if not self.offered:
            raise MCPError(METHOD_NOT_FOUND, f"{self._client.address} serves no skills")
        result = await self._client.request("skills/get", {"uri": uri}, cache_mode="bypass")
        skill = self._client.typed(result.get("skill"), Skill)
        if unquote(skill.uri) != unquote(uri):
            raise self._failure(uri, f"the server answered with the entry of {clip(skill.uri)}")
        return skill

    async def read_directory(self, uri: str) -> list[types.Resource]:
        """A folder's children as the server sees them now, which may be ahead of an entry that you hold."""
        if (self._server_settings or {}).get("directoryRead") is not True:
            raise MCPError(METHOD_NOT_FOUND, f"{self._client.address} does not offer directory reads")
        return await self._list("resources/directory/read", "resources", {"uri": uri}, types.Resource, {})

    async def _list(self, method: str, member: str, params: JSON, kind: type[T], options: RequestOptions) -> list[T]:
        result = await all_pages(lambda page: self._client.request(method, page, **options), member, params)
        return well_formed(result[member], kind)

    async def load(self, skill: Skill | str) -> str:
        """The verified text of a skill's SKILL.md, by its entry or its URI."""
        entry = await self.get_skill(skill) if isinstance(skill, str) else skill
        return (await self.read_file(entry, entry.uri)).decode("utf-8-sig").replace("\r\n", "\n")

    async def read_file(self, skill: Skill, path: str) -> bytes:
        """Fetch and verify a file of a skill, by its URI or by its path from the skill's folder.

        Raises:
            SkillVerificationError: It is outside the skill, or is not what `skill` says.
        """
        uri = path if "://" in path else f"{skill.root}/{quote(posixpath.normpath(path))}"
        if not skill.holds(uri):
            raise self._failure(uri, "it is outside the skill's folder")
        data = await (self._fetch(uri) if skill.resources == "dynamic" else self._fetch_listed(skill, uri))
        if unquote(uri) == unquote(skill.uri):
            from briskmcp.extensions.skills import frontmatter  # listing needs no YAML

            try:
                fields = await asyncio.to_thread(frontmatter.parse, data.decode())
            except ValueError as error:
                raise self._failure(uri, str(error)) from None
            if not _same(fields, skill.frontmatter):
                raise self._failure(uri, "its frontmatter differs from the entry's")
        return data

    async def _fetch_listed(self, skill: Skill, uri: str) -> bytes:
        assert skill.resources != "dynamic"
        if len(skill.resources) > MAX_FILES or sum(max(file.size, 0) for file in skill.resources) > MAX_BYTES:
            raise self._failure(uri, f"its skill has more than {MAX_FILES} files or {MAX_BYTES} bytes")
        listed = next((file for file in skill.resources if unquote(file.uri) == unquote(uri)), None)
        if listed is None:
            raise self._failure(uri, "the skill's entry does not list it")
        key = (listed.digest, listed.size)
        if key not in self._verified:
            data = await self._fetch(listed.uri)
            if len(data) != listed.size:
                raise self._failure(uri, f"its size is {len(data)} bytes, and the entry says {listed.size}")
            if digest_of(data) != listed.digest:
                raise self._failure(uri, "its digest differs from the entry's")
            if len(self._verified) >= 4 * MAX_FILES or sum(size for _, size in self._verified) > _CACHE_BYTES:
                self._verified.clear()
            self._verified[key] = data
        return self._verified[key]

    async def _fetch(self, uri: str) -> bytes:
        # A result kept for its ttl may be older than the entry; only a digest says that a copy is still good.
        contents = (await self._client.read_resource(uri, cache_mode="bypass")).contents
        try:
            (item,) = contents
            data = item.text.encode() if isinstance(item, types.TextResourceContents) else base64.b64decode(item.blob)
        except ValueError:
            raise self._failure(uri, "the server did not answer with one file") from None
        if len(data) > MAX_BYTES:
            raise self._failure(uri, f"it is larger than {MAX_BYTES} bytes")
        return bytes(data)

    def _failure(self, uri: str, why: str) -> SkillVerificationError:
        return SkillVerificationError(f"{clip(uri)} failed verification: {why}", address=self._client.address)


def _same(ours: Any, theirs: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_same(value, theirs[key]) for key, value in ours.items())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)
