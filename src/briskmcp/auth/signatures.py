"""Reading and making signed JWTs, on joserfc."""

import base64
import json
import secrets
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from joserfc import jwk, jws, jwt
from joserfc.errors import JoseError

from briskmcp.auth.errors import Refused
from briskmcp.protocol.errors import clip
from briskmcp.protocol.handler import JSON

# Never `none`, and no HMAC: whoever can check one of those can forge one.
ALGORITHMS = tuple("RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519".split())
# What joserfc raises for malformed input, besides its own errors.
MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
_ALGORITHM_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "Ed25519"}


class _Registry(jws.JWSRegistry):
    # Room for a header that carries an RSA key or a certificate chain.
    max_header_length = 16_384
    max_signature_length = 2048


def header_of(token: str, algorithms: Collection[str]) -> JSON:
    """The header, which nothing has vouched for yet."""
    try:
        header = dict(jws.extract_compact(token.encode(), registry=_Registry()).headers())
    except MALFORMED:
        raise Refused("it is not a signed JWT") from None
    if not isinstance(header.get("alg"), str) or header["alg"] not in algorithms:
        raise Refused(f"its algorithm {clip(header.get('alg'), 20)} is not allowed")
    return header


def claimed_issuer(token: str) -> object:
    """The `iss`, which nothing has vouched for yet. None if it is no JWT."""
    with suppress(*MALFORMED, IndexError):
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["iss"]
    return None


def verified_claims(token: str, algorithm: str, keys: Iterable[jwk.Key]) -> JSON:
    registry = _Registry(algorithms=[algorithm], strict_check_header=False)
    for key in keys:
        with suppress(*MALFORMED):
            return jwt.decode(token, key, registry=registry).claims
    raise Refused("no known key made its signature")


def private_key(pem: str | bytes) -> jwk.Key:
    for kind in (jwk.RSAKey, jwk.ECKey, jwk.OKPKey):
        with suppress(*MALFORMED):
            if (key := kind.import_key(pem)).is_private:
                return key
    raise ValueError("private_key must be the PEM text of an RSA, EC or Ed25519 private key, with no password")


def sign(header: JSON, claims: JSON, key: jwk.Key) -> str:
    """A JWT for one use: it gets `iat` and `jti`, and the key's usual algorithm unless the header names one."""
    algorithm = header.get("alg") or _ALGORITHM_BY_CURVE.get(str(key.get("crv")), "RS256")
    claims = {"iat": int(time.time()), "jti": secrets.token_urlsafe(16), **claims}
    return jwt.encode({**header, "alg": algorithm}, claims, key, algorithms=[algorithm])
