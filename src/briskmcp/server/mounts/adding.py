"""What may be mounted, and what it brings with it."""

from collections.abc import Mapping

from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import Handler
from briskmcp.server.items.access import Access
from briskmcp.server.mounts.mount import Mount
from briskmcp.server.mounts.routing import Mounts
from briskmcp.server.registry import Items
from briskmcp.service.service import Service
from briskmcp.worker.registry import AccessOptions


def mount_of(
    outer: Items,
    mounts: Mounts,
    server: Handler,
    namespace: str | None,
    tool_names: Mapping[str, str] | None,
    options: AccessOptions,
) -> Mount:
    if not callable(server):
        raise TypeError(f"{clip(server)} is no server or Handler. For a server elsewhere, mount `client.handler`")
    service = server if isinstance(server, Service) else None
    access = Access(mounts.free_label(str(namespace or ("mount" if service is None else service.name))), options)
    mount = Mount(outer, server, access, namespace, tool_names)
    if _holds(mount.inner, outer):
        raise ValueError(f"{clip(outer.service.name)} would be mounted in itself")
    if service is not None:
        if service.token_verifier not in (None, outer.service.token_verifier):
            raise ValueError(
                f"Tokens are checked only by the server that is run, so the token_verifier of {clip(service.name)} "
                f"would check none. Give that verifier to {clip(outer.service.name)}"
            )
        if service.auth is not None and service.auth is not outer.service.auth and _is_proxy(service.auth):
            raise ValueError(
                f"Only the server that is run logs users in: give the OAuthProxy to {clip(outer.service.name)}"
            )
        access.scopes += tuple(service.auth.required_scopes or () if service.auth is not None else ())
    return mount


def _is_proxy(auth: object) -> bool:
    from briskmcp.auth.proxy.settings import OAuthProxy

    return isinstance(auth, OAuthProxy)


def _holds(whole: Items | None, part: Items) -> bool:
    return whole is not None and (whole is part or any(_holds(mount.inner, part) for mount in whole.mounts or ()))
