"""The certificate authorities that are trusted by default: the system's, and those that the environment names."""

import functools
import logging
import os
import ssl
import sys

logger = logging.getLogger("briskmcp.client")

_OPENSSL_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
# Whoever is behind a proxy that inspects TLS has set one of these for their other programs.
_ADDING_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def default_context() -> ssl.SSLContext:
    """Shared, since loading a bundle takes tens of milliseconds: do not change it."""
    replacing = tuple(os.environ.get(name, "") for name in _OPENSSL_VARIABLES)
    return _context(replacing, frozenset(os.environ.get(name, "") for name in _ADDING_VARIABLES) - {"", *replacing})


@functools.lru_cache(maxsize=1)
def _context(replacing: tuple[str, ...], added: frozenset[str]) -> ssl.SSLContext:
    context: ssl.SSLContext
    # Elsewhere OpenSSL's store is the system's, and truststore would load it again for each connection.
    if sys.platform in ("darwin", "win32") and not any(replacing):
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()
        # Python 3.13 sets it, and so refuses many companies' authorities, which curl and browsers accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["http/1.1"])
    for path in added:
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            names = [name for name in _ADDING_VARIABLES if os.environ.get(name) == path]
            logger.warning("The certificates of %s cannot be read, so they are not trusted: %s", names[0], error)
    return context
