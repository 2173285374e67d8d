"""The Gateway: a config file's servers as one Service, which follows the file as it changes."""

import asyncio
import importlib.util
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack

import msgspec

from briskmcp.extensions.apps import AppsClient
from briskmcp.extensions.tasks.statuses import with_polled_statuses
from briskmcp.gateway.audit import AuditLog
from briskmcp.gateway.file_watcher import FileWatcher
from briskmcp.gateway.inbound import Inbound
from briskmcp.gateway.outbound import Outbound
from briskmcp.gateway.pins import Pins
from briskmcp.gateway.policy import Policy, Use
from briskmcp.gateway.settings import Settings, read_settings
from briskmcp.gateway.verification import ReloadableTokens, verification
from briskmcp.host.config.load import Config, ConfigError, load_config
from briskmcp.host.host import Host
from briskmcp.protocol.errors import UNAUTHORIZED, MCPError, printable
from briskmcp.protocol.handler import Exchange, Request, Result
from briskmcp.protocol.limits import Limits
from briskmcp.protocol.meta import PACKAGE_VERSION
from briskmcp.protocol.methods import LISTEN
from briskmcp.service.options import AppOptions
from briskmcp.service.service import Service

if TYPE_CHECKING:
    from briskmcp.gateway.metrics import Metrics
    from briskmcp.service.http.app import HttpApp

logger = logging.getLogger("briskmcp.gateway")


_CATCH_UP_SECONDS = 0.5
# The caller knows how long it wants to wait, and its leaving cancels the call.
_CALL_SECONDS = 3600


class Gateway(Service):
    """`Gateway.from_config(path).run()`. Other keywords are those of `Service`, and win over the file's settings."""

    def __init__(self, config: Config, *, startup_wait: float = 10, **options: Any) -> None:
        settings = read_settings(config)
        self.settings = Settings()  # until they are applied
        self._path = config.path
        self._file = FileWatcher(config.path)
        self._own_verifier, auth = verification(settings.auth)
        limits = Limits(**msgspec.structs.asdict(settings.limits))
        defaults = {"limits": limits, "store": settings.store, "token_verifier": self._own_verifier, "auth": auth}
        info = {"name": settings.name, "version": PACKAGE_VERSION}
        super().__init__(self._serve, info, lifespan=self._running, source=str(config.path), **defaults | options)
        self.host = host = Host(
            config.servers,
            startup_wait=startup_wait,
            gate=lambda server, request, exchange: self._outbound(server, request, exchange),
            memory=self.worker.memory,
            shared=True,
            extensions=[AppsClient()],  # an older server hears only once what its callers can do
            limits=self.limits,
            read_timeout_seconds=_CALL_SECONDS,
        )
        host.streams.may_hear = self._may_hear
        self.worker.on_drain.append(host.streams.end_all)
        self.metrics: Metrics | None = None
        if importlib.util.find_spec("prometheus_client") is not None:
            from briskmcp.gateway import metrics

            self.metrics = metrics.Metrics(host)
        self._outbound: Outbound = Outbound(self.worker, host)
        self._inbound = Inbound(self.worker, host, self._outbound, self.metrics)
        self.worker.admit, self.worker.header_parameters = self._inbound.admit, self._inbound.header_parameters
        self._apply(settings)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Raises ConfigError, naming the field. A bad server entry only shows in `/health` and the log."""
        return cls(load_config(path), **options)

    def _serve(self, request: Request, exchange: Exchange) -> Any:
        if request.method == LISTEN and self.middleware:
            exchange = with_polled_statuses(self.worker, request, exchange)
        if request.method == LISTEN and isinstance(self.token_verifier, ReloadableTokens):
            return self._listen_if_still_known(request, exchange)
        return self._inbound(request, exchange)

    async def _listen_if_still_known(self, request: Request, exchange: Exchange) -> Result:
        # An older client's stream listens anew with the token that opened it, which a reload may have removed.
        assert self.token_verifier is not None
        if exchange.principal is not None and not await self.token_verifier.verify_token(exchange.principal.token):
            raise MCPError(UNAUTHORIZED, "The access token is no longer valid")
        return await self._inbound(request, exchange)

    def _may_hear(self, server: str, exchange: Exchange) -> bool:
        return self._outbound.policy.allows(exchange.principal, Use(LISTEN, LISTEN, server))

    def streamable_http_app(self, **options: Unpack[AppOptions]) -> "HttpApp":
        """Raises ValueError for a `host` beyond loopback with no authentication, unless `allow_unauthenticated`."""
        from briskmcp.gateway.http_app import GatewayApp

        return GatewayApp(self, options)

    @asynccontextmanager
    async def _running(self, service: Service) -> AsyncIterator[None]:
        try:
            async with self.host:
                watching = [asyncio.create_task(self._watch_file()), asyncio.create_task(self._watch_tools())]
                if self._outbound.replicas is not None:
                    watching.append(asyncio.create_task(self._outbound.replicas.run()))
                try:
                    yield
                finally:
                    for task in watching:
                        task.cancel()
                    self._outbound.sealed_handles.relay.close()
                    await asyncio.wait(watching)
        finally:
            if self._inbound.audit is not None:
                self._inbound.audit.close()  # last, for the calls that the upstreams' end has cut off

    async def _watch_tools(self) -> None:
        while True:
            await asyncio.sleep(_CATCH_UP_SECONDS)
            if self._outbound.pins is not None:
                await self._outbound.pins.catch_up()

    # Reloading

    async def _watch_file(self) -> None:
        # A reload waits for changed servers to start, and the next one, which may revoke a token, must not.
        async with asyncio.TaskGroup() as reloads:
            await self._file.watch(lambda: reloads.create_task(self._reload_or_log()))

    async def _reload_or_log(self) -> None:
        try:
            await self.reload()
        except ConfigError as error:
            logger.error("The config file was not reloaded, and the old one holds: %s", printable(str(error)))
        except Exception:
            logger.exception("Reloading the config file failed")

    async def reload(self) -> None:
        """Read the file again. Raises ConfigError, having changed nothing, when it cannot be used."""
        config = await asyncio.to_thread(load_config, self._path)
        old, new = self.settings, read_settings(config)
        if _fixed(old) != _fixed(new):
            raise ConfigError("a change of name, store, limits or auth (other than its tokens) needs a restart")
        verifier, _ = verification(new.auth)
        self._apply(new)
        if isinstance(verifier, ReloadableTokens):
            self._own_verifier.verifier = verifier.verifier
        if (new.rules, new.auth) != (old.rules, old.auth):
            self.host.streams.end_all()  # callers listen anew, and are decided on anew
        elif (new.pins, new.search) != (old.pins, old.search):
            for server in self.host.roster.upstreams:
                self.host.roster.announce_all(server)
        await self.host.update(config.servers)
        logger.info("Reloaded %s", self._path)

    def _apply(self, settings: Settings) -> None:
        outbound, inbound = self._outbound, self._inbound
        if settings.audit != self.settings.audit:  # first, since it may fail
            audit = None if settings.audit is None else AuditLog(settings.audit, self._path.parent)
            if inbound.audit is not None:
                inbound.audit.close()
            inbound.audit = audit
        outbound.policy = Policy(settings.rules, settings.rate_limits, self.host.roster.labels)
        outbound.pins = (
            (outbound.pins or Pins(self.worker.store, self.host.roster, outbound.send)) if settings.pins else None
        )
        inbound.searches = settings.search
        self.settings = settings


def _fixed(settings: Settings) -> object:
    auth = settings.auth
    if auth is not None and auth.tokens is not None:
        auth = msgspec.structs.replace(auth, tokens={})
    return settings.name, settings.store, settings.limits, auth
