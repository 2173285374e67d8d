"""A caller's request, from the decision on it to its line in the audit log. The same for every path and revision."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from briskmcp.gateway import search
from briskmcp.gateway.audit import AuditEntry, AuditLog
from briskmcp.gateway.outbound import Outbound
from briskmcp.gateway.policy import Use
from briskmcp.host.host import Host
from briskmcp.host.merged import Location
from briskmcp.host.subject import COMPLETE, NAMED, TOOL, Subject, subject_of
from briskmcp.protocol import errors, meta, methods
from briskmcp.protocol.errors import MCPError
from briskmcp.protocol.handler import Exchange, Request, Result
from briskmcp.protocol.headers import HeaderParameter, decode_value
from briskmcp.worker.worker import Worker

if TYPE_CHECKING:
    from briskmcp.gateway.metrics import Metrics

_REFUSALS = {errors.FORBIDDEN: "denied", errors.RATE_LIMITED: "rate_limited"}


@dataclass
class _Admission:
    """What a request was counted as from its headers. It pays once, for a body that says the same."""

    use: Use | None


class Inbound:
    def __init__(self, worker: Worker, host: Host, outbound: Outbound, metrics: "Metrics | None") -> None:
        self.audit: AuditLog | None = None
        self.searches = False
        self._worker = worker
        self._host = host
        self._outbound = outbound
        self._metrics = metrics

    def _alone(self, exchange: Exchange) -> str | None:
        """The one server that the request's path names."""
        return self._host.roster.by_label[exchange.route] if exchange.route else None

    def _known_location(self, exchange: Exchange, kind: str, name: str) -> Location | None:
        server = self._alone(exchange)
        return self._host.merged.known_location(kind, name) if server is None else Location(server, name)

    async def admit(self, exchange: Exchange) -> _Admission | None:
        """Refuse what the headers alone rule out. Only the body can allow anything."""
        headers, caller = exchange.headers or {}, exchange.principal
        policy, method = self._outbound.policy, headers.get("mcp-method")
        if policy.is_empty or method is None or headers.get("mcp-protocol-version") != meta.PROTOCOL_VERSION:
            return None
        use = Use(method, method, self._alone(exchange))
        if method in NAMED:
            location = None
            with suppress(KeyError, ValueError):
                location = self._known_location(exchange, NAMED[method][0], decode_value(headers["mcp-name"]))
            if location is None:
                return None
            use = Use(method, NAMED[method][0], *location)
        elif method == COMPLETE or method not in methods.METHODS:
            return None  # what it names is in the body; or it may be a notification
        try:
            policy.authorize(caller, use)
            await policy.count(self._worker, caller, use)
        except MCPError as error:
            self._record(AuditEntry(caller, use, _REFUSALS.get(error.code, "error"), error.code))
            raise
        return _Admission(use)

    def header_parameters(self, request: Request, exchange: Exchange) -> Sequence[HeaderParameter]:
        name = request.params.get("name")
        location = self._known_location(exchange, TOOL, name) if type(name) is str else None
        upstream = location and self._host.roster.upstreams.get(location.server)
        return upstream.known_tools.header_parameters(location.name) if location and upstream else ()

    async def __call__(self, request: Request, exchange: Exchange) -> Result:
        if self.audit is not None and self.audit.is_full:
            raise errors.unavailable("The gateway cannot write its audit log, so it takes no requests")
        began, method, alone = time.perf_counter(), request.method, self._alone(exchange)
        entry, searches = AuditEntry(exchange.principal, Use(method, method, alone)), self.searches and alone is None
        try:
            if searches and method == TOOL and request.params.get("name") == search.CALL:
                request = await self._unwrapped(request, exchange)
            subject = subject_of(request)
            if searches and subject == (TOOL, search.SEARCH):
                await self._decide(entry, Use("tools/list", "tools/list", None, search.SEARCH), exchange)
                result = await self._search(request, exchange)
            elif subject is None:
                await self._decide(entry, entry.use, exchange)
                result = await self._serve_unnamed(alone, request, exchange)
            elif alone is not None:
                await self._decide(entry, Use(method, subject.kind, alone, subject.name), exchange)
                result = await self._outbound(alone, request, exchange)
            else:
                entry.use = Use(method, subject.kind, None, subject.name)  # for a name that points nowhere
                location = await self._host.merged.locate(subject, exchange)
                await self._decide(entry, Use(method, subject.kind, *location), exchange)
                result = await self._host.merged.forward(subject, location, request, exchange)
            entry.outcome = _outcome(result)
            return result
        except MCPError as error:
            entry.outcome, entry.code = _REFUSALS.get(error.code, "error"), error.code
            raise
        except asyncio.CancelledError:
            entry.outcome = "cancelled"
            raise
        finally:
            entry.seconds, entry.arguments = time.perf_counter() - began, request.params.get("arguments")
            self._record(entry)

    async def _unwrapped(self, request: Request, exchange: Exchange) -> Request:
        request = search.unwrap(request)
        name = request.params["name"]
        location = await self._host.merged.locate(Subject(TOOL, name), exchange)
        # It is a model that fills in this name, out of the sight of a host that would hide such tools.
        if await self._host.is_app_only(location):
            raise errors.invalid_params(f"Unknown tool: {errors.clip(name)}")
        return request

    async def _decide(self, entry: AuditEntry, use: Use, exchange: Exchange) -> None:
        entry.use, policy, admission = use, self._outbound.policy, exchange.admission
        if policy.is_empty:
            return
        policy.authorize(exchange.principal, use)
        if isinstance(admission, _Admission) and admission.use == use:
            admission.use = None
        else:
            await policy.count(self._worker, exchange.principal, use)

    async def _serve_unnamed(self, alone: str | None, request: Request, exchange: Exchange) -> Result:
        if alone is not None and request.method == methods.LISTEN:
            return await self._host.streams.listen_to_one(alone, request, exchange, self._outbound)
        if alone is not None:
            return await self._outbound(alone, request, exchange)
        if self.searches and request.method == "tools/list":
            return {"tools": search.TOOLS, "ttlMs": 0, "cacheScope": "public"}
        return await self._host(request, exchange)

    async def _search(self, request: Request, exchange: Exchange) -> Result:
        fields = {key: value for key, value in request.meta.items() if key != meta.PROGRESS_TOKEN}
        catalogue = await self._host(Request("tools/list", {}, fields), exchange)
        return await search.find(request.params.get("arguments"), catalogue["tools"])

    def _record(self, entry: AuditEntry) -> None:
        if self._metrics is not None:
            self._metrics.record(entry.use.server, entry.use.method, entry.outcome, entry.seconds)
        if self.audit is not None and (entry.outcome == "ok" or not self.audit.is_full):
            self.audit.record(entry)


def _outcome(result: Result) -> str:
    kind = result.get("resultType")
    if kind in ("input_required", "task"):
        return str(kind)
    return "tool_error" if result.get("isError") else "ok"
