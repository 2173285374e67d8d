"""Serving folders of skills. Each listing looks at the disk again, so it tells of the files as they are now."""

import asyncio
import logging
import mimetypes
import os
import posixpath
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import unquote

from briskmcp import types
from briskmcp.extensions.base import Extension
from briskmcp.extensions.skills.entries import EXTENSION_ID
from briskmcp.extensions.skills.folder import SCHEME, Folder, Snapshot, uri_of
from briskmcp.protocol.codec import base64_text, decode, encode
from briskmcp.protocol.errors import METHOD_NOT_FOUND, MCPError, ResourceNotFoundError, clip, invalid_params, printable
from briskmcp.protocol.handler import JSON, Exchange, Handler, Request, Result
from briskmcp.protocol.joined_lists import cache_hints
from briskmcp.protocol.pages import all_pages
from briskmcp.runtime.background import awaited
from briskmcp.worker.lifespan import Lifespan, in_every_worker
from briskmcp.worker.registry import Registry
from briskmcp.worker.worker import get_registry, get_worker

logger = logging.getLogger("briskmcp.extensions")


_MARKDOWN = "text/markdown"
_TYPES = {**mimetypes.types_map, ".md": _MARKDOWN, ".yaml": "application/yaml", ".yml": "application/yaml"}


class Skills(Extension):
    """Serves the skills in `folders`. `mcp.add_skills` adds it by itself."""

    identifier = EXTENSION_ID
    settings = {"directoryRead": True}
    _registry: Registry

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        self._lifespan: Lifespan | None = None  # until it is attached
        self._folders = [Folder(folder, "") for folder in folders]
        self._snapshot = Snapshot()
        self._scanning = asyncio.Lock()
        self._scans_begun = self._last_finished = 0
        self._methods = {"skills/list": self._list, "skills/get": self._get, "resources/directory/read": self._children}

    @property
    def problems(self) -> list[str]:
        """What the last look at the disk left out, and why. Each is logged once too."""
        return list(self._snapshot.problems)

    def attach(self, owner: object) -> None:
        """Add the files as resources, so that they are there for every client and for `ctx.read_resource`."""
        self._registry, self._lifespan = get_registry("Skills"), get_worker().lifespan
        files = SCHEME + "{+path}"
        self._registry.add_resource(self._read, files, {"name": "skill_file", "description": "A file of a skill."})
        self._load()

    def add_folder(self, folder: str | os.PathLike[str], *, prefix: str = "") -> None:
        """Serve every skill in or below a folder."""
        self._folders.append(Folder(folder, prefix))
        self._load()

    def _load(self) -> None:
        if self._lifespan is None:
            return
        if self._lifespan.running:
            self._registry.resources_changed()  # the next listing scans, off the event loop
        else:
            self._publish(self._scan())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Get ready for this run, which may be on another event loop."""
        self._scanning = asyncio.Lock()
        yield

    def _scan(self) -> Snapshot:
        snapshot = Snapshot()
        for folder in self._folders:
            folder.scan(snapshot)
        return snapshot

    async def _refresh(self) -> Snapshot:
        """A scan that began after this call did. Calls that wait together share one."""
        earlier = self._scans_begun
        async with self._scanning:
            if self._last_finished <= earlier:
                self._scans_begun += 1
                self._publish(await asyncio.to_thread(self._scan))
                self._last_finished = self._scans_begun
        return self._snapshot

    def _publish(self, new: Snapshot) -> None:
        old, self._snapshot = self._snapshot, new
        for problem in sorted(set(new.problems) - set(old.problems)):
            logger.warning("%s", printable(problem))
        before, after = (
            {(place, entry["frontmatter"]["description"]) for place, entry in snapshot.skills.items()}
            for snapshot in (old, new)
        )
        with in_every_worker():  # each looks at the folder by itself
            for place, _ in before - after:
                self._registry.remove_resource(uri_of(place))
            for place, description in sorted(after - before):
                name, read = new.skills[place]["frontmatter"]["name"], partial(self._read, path=place)
                self._registry.add_resource(
                    read, uri_of(place), {"name": name, "description": description, "mime_type": _MARKDOWN}
                )

    def __call__(self, request: Request, exchange: Exchange, call_next: Handler) -> Awaitable[Result]:
        """Answer the methods of skills, and look at the disk again before resources are listed."""
        if request.method in self._methods or request.method == "resources/list":
            return self._answer(request, exchange, call_next)
        return call_next(request, exchange)

    async def _answer(self, request: Request, exchange: Exchange, call_next: Handler) -> Result:
        snapshot = await self._refresh()
        if request.method not in self._methods:
            return await call_next(request, exchange)
        try:
            # A copy, since the layers outside may change it.
            ours = dict(decode(encode(self._methods[request.method](snapshot, request.params))))
        except MCPError:
            if (
                request.method == "skills/list"
                or (theirs := await _from_mounts(awaited(call_next, request, exchange))) is None
            ):
                raise
            return theirs
        if request.method == "skills/list" and "nextCursor" not in ours:
            pages = all_pages(lambda params: call_next(request.replace(params=params), exchange), "skills")
            if (theirs := await _from_mounts(pages)) is not None:
                return {"skills": ours["skills"] + theirs["skills"], **cache_hints([ours, theirs])}
        return ours

    def _list(self, snapshot: Snapshot, params: JSON) -> Result:
        return self._page("skills", list(snapshot.skills.values()), params) | self._registry.cache_members(
            "skills/list"
        )

    def _get(self, snapshot: Snapshot, params: JSON) -> Result:
        place = _place(params)
        if place not in snapshot.skills:
            why = f": {snapshot.broken[place]}" if place in snapshot.broken else ""
            raise invalid_params(f"No skill is served at {clip(params['uri'])}{why}")
        return {"skill": snapshot.skills[place], **self._registry.cache_members("skills/list")}

    def _children(self, snapshot: Snapshot, params: JSON) -> Result:
        parent = _place(params)
        if parent not in snapshot.directories:
            raise invalid_params(f"{clip(params['uri'])} is not a directory resource")
        places = [place for place in (*snapshot.files, *snapshot.directories) if posixpath.dirname(place) == parent]
        return self._page("resources", [_described(snapshot, place) for place in places], params)

    def _page(self, member: str, items: list[JSON], params: JSON) -> Result:
        # The cursor is the last URI of the page before, so it holds on any replica and across edits.
        cursor = params.get("cursor")
        if cursor is not None and not (isinstance(cursor, str) and cursor.startswith(SCHEME)):
            raise invalid_params(f"Invalid cursor {clip(cursor)}: send a nextCursor as received, or none")
        rest = sorted((item for item in items if item["uri"] > (cursor or "")), key=lambda item: item["uri"])
        shown = rest[: self._registry.page_size]
        return {member: shown, **({"nextCursor": shown[-1]["uri"]} if len(shown) < len(rest) else {})}

    async def _read(self, path: str) -> types.ResourceContents:
        # The URI only ever picks from the files that a scan found; no path is made of it.
        file = self._snapshot.files.get(path) or (await self._refresh()).files.get(path)
        if file is not None:
            with suppress(OSError):
                return await asyncio.to_thread(lambda: _contents(path, file.folder.read(file.path)))
        raise ResourceNotFoundError(f"No skill has the file {clip(uri_of(path))}")


async def _from_mounts(answer: Awaitable[Result]) -> Result | None:
    """A mounted server may have skills too."""
    try:
        return await answer
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return None


def _mime_type(place: str) -> str | None:
    return _TYPES.get(posixpath.splitext(place)[1].lower())


def _place(params: JSON) -> str:
    uri = params.get("uri")
    if not isinstance(uri, str):
        raise invalid_params("This method needs a `uri` string")
    return unquote(uri.removeprefix(SCHEME)) if uri.startswith(SCHEME) else ""


def _described(snapshot: Snapshot, place: str) -> JSON:
    resource = types.Resource(uri=uri_of(place), name=posixpath.basename(place), mime_type="inode/directory")
    if place in snapshot.files:
        resource.mime_type, resource.size = _mime_type(place), snapshot.files[place].size
    if place in snapshot.skills:
        fields = snapshot.skills[place]["frontmatter"]
        resource.name, resource.description = fields["name"], fields["description"]
    return resource.to_json()


def _contents(place: str, data: bytes) -> types.ResourceContents:
    uri, kind = uri_of(place), _mime_type(place)
    if b"\0" not in data:
        with suppress(UnicodeError):
            return types.TextResourceContents(uri=uri, mime_type=kind or "text/plain", text=data.decode())
    blob = base64_text(data)
    return types.BlobResourceContents(uri=uri, mime_type=kind or "application/octet-stream", blob=blob)
