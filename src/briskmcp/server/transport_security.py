"""Where the official SDK keeps this class, so that its programs run with the package's name changed."""

from briskmcp.service.http.guard import TransportSecuritySettings

__all__ = ["TransportSecuritySettings"]
