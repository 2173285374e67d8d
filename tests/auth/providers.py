"""Mocks of named providers. Each refuses what its documents, or public reports, say that the real one refuses."""

import base64
import contextlib
import secrets
from urllib.parse import unquote, urlencode

import jwt
from starlette.responses import JSONResponse, RedirectResponse, Response

from briskmcp import Client, JWTVerifier, OAuth
from tests.auth.issuer import Issuer, edit_saved, protected, visit, whoami
from tests.support.wire import serving

TENANT = "0a1b2c3d-1111-2222-3333-444455556666"
OTHER_TENANT = "9f8e7d6c-1111-2222-3333-444455556666"
ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


class Refusal(Exception):
    def __init__(self, error, description="", status=400):
        self.said, self.status = {"error": error, "error_description": description}, status


class Provider(Issuer):
    """Clients are registered by an admin. A subclass raises Refusal from `check_login` and `check_token_request`."""

    path, authorization_path, published = "", "/authorize", {}

    def __init__(self):
        super().__init__(self.path)
        del self.metadata["registration_endpoint"]
        self.metadata |= {"authorization_endpoint": self.origin + self.authorization_path, **self.published}
        self.logins, self.iss = [], None

    def check_login(self, said):
        pass

    def check_token_request(self, said):
        pass

    def finish(self, reply, grant):
        return reply

    def refuse(self, refusal):
        return JSONResponse(refusal.said, refusal.status)

    def _answer(self, scope, name, said):
        if scope["path"].endswith(self.authorization_path):
            return self._log_in(said)
        if name != "token":
            return super()._answer(scope, name, said)
        said = self.requests[-1][1]
        grant = self.grants.get(said.get("code") or said.get("refresh_token"), said)
        try:
            self.check_token_request(said)
            reply = self._grant(said)
            if isinstance(reply, Response):
                raise Refusal("invalid_grant")
        except Refusal as refusal:
            return self.refuse(refusal)
        return self.finish(reply, grant)

    def _log_in(self, said):
        self.logins.append(said)
        try:
            self.check_login(said)
            self.grants[code := secrets.token_hex(8)] = {**said, "sub": self.user}
            answer = {"code": code}
        except Refusal as refusal:
            answer = refusal.said
        answer |= {"state": said["state"], **({"iss": self.iss} if self.iss else {})}
        return RedirectResponse(f"{said['redirect_uri']}?{urlencode(answer)}", 302)

    def refreshes(self):
        return self.seen("token", grant_type="refresh_token")


def secret_in(said):
    """How a request gives its secret, and the secret."""
    if basic := said["headers"].get("authorization"):
        return "client_secret_basic", unquote(base64.b64decode(basic.split()[1]).decode().partition(":")[2])
    return "client_secret_post", said.get("client_secret")


class Google(Provider):
    """A refresh token takes `access_type=offline`, and a consent, which is asked for once unless it is forced."""

    authorization_path = "/o/oauth2/v2/auth"
    published = {"scopes_supported": ["openid", "email", "profile"]}
    has_consent = False

    def check_login(self, said):
        if "offline_access" in said["scope"].split():
            raise Refusal("invalid_scope")
        said["is_offline"] = said.get("access_type") == "offline" and (
            said.get("prompt") == "consent" or not self.has_consent
        )
        self.has_consent = True

    def check_token_request(self, said):
        if secret_in(said)[1] != "secret":
            raise Refusal("invalid_request", "client_secret is missing.")

    def finish(self, reply, grant):
        return {**reply, "refresh_token": reply["refresh_token"] if grant["is_offline"] else None}


class Entra(Provider):
    """A tenant whose users may not consent, and whose admin has. `app_uri` is the server's Application ID URI."""

    path, authorization_path = f"/{TENANT}/v2.0", "/oauth2/v2.0/authorize"
    published = {
        "scopes_supported": ["openid", "profile", "email", "offline_access"],
        "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt", "client_secret_basic"],
    }
    app_uri = None

    def __init__(self):
        super().__init__()
        del self.metadata["code_challenge_methods_supported"], self.metadata["revocation_endpoint"]
        self.for_all_tenants = f"{self.origin}/organizations/v2.0"
        self.any_tenant = self.origin + "/{tenantid}/v2.0"
        self.federated = set()

    def _answer(self, scope, name, said):
        if scope["path"] == "/organizations/v2.0/.well-known/openid-configuration":
            endpoint = f"{self.origin}/organizations{self.authorization_path}"
            return {**self.metadata, "issuer": self.any_tenant, "authorization_endpoint": endpoint}
        return super()._answer(scope, name, said)

    def _check_resource(self, said):
        if "resource" in said and ("scope" not in said or self.app_uri not in (None, said["resource"])):
            raise Refusal("invalid_target", "AADSTS9010010: the resource does not match the requested scopes")

    def check_login(self, said):
        self._check_resource(said)
        if said.get("prompt") == "consent":
            raise Refusal("access_denied", "AADSTS90094: an admin has to consent")

    def check_token_request(self, said):
        if said["grant_type"] == "refresh_token":
            self._check_resource(said)
            if "scope" not in said:
                raise Refusal("invalid_request", "AADSTS90009: the application asks for a token for itself")
        elif said["grant_type"] == "client_credentials":
            if said.get("client_assertion_type") != ASSERTION_TYPE or said["client_assertion"] not in self.federated:
                raise Refusal("invalid_client", "AADSTS700213: no matching federated identity record", 401)
            if not said.get("scope", "").endswith("/.default"):
                raise Refusal("invalid_scope", "AADSTS1002012: the scope must end in /.default")
        elif said["grant_type"] != "authorization_code":
            raise Refusal("invalid_request", "AADSTS900144: the request lacks requested_token_use")

    def finish(self, reply, grant):
        is_offline = "offline_access" in grant.get("scope", "").split()
        return {**reply, "refresh_token": reply["refresh_token"] if is_offline else None}


class Okta(Provider):
    """A client has the one method that it was registered with, and an assertion is for the endpoint invoked."""

    path = "/oauth2/default"
    published = {
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "private_key_jwt"]
    }
    method, secret, public_key = "client_secret_basic", "secret", None

    def check_token_request(self, said):
        if "authorization" in said["headers"] and "client_id" in said:
            raise Refusal("invalid_request", "Cannot supply multiple client credentials")
        if self.public_key:
            try:
                endpoint = self.metadata["token_endpoint"]
                jwt.decode(
                    said["client_assertion"], self.public_key, ["ES256"], {"strict_aud": True}, audience=endpoint
                )
            except jwt.InvalidAudienceError:
                raise Refusal("invalid_client", "The audience must be the endpoint invoked", 401) from None
        elif secret_in(said) != (self.method, self.secret):
            raise Refusal("invalid_client", "Client authentication failed", 401)


class Keycloak(Provider):
    """The realm lists `offline_access`, which a client (`lacking="client"`) or a user may still not have."""

    path = "/realms/main"
    published = {"scopes_supported": ["openid", "offline_access", "read", "write"]}
    lacking = "client"

    def check_login(self, said):
        asked = set(said["scope"].split())
        if asked - {"read", "write", *(["offline_access"] if self.lacking != "client" else [])}:
            raise Refusal("invalid_scope", f"Invalid scopes: {said['scope']}")

    def check_token_request(self, said):
        if "offline_access" in self.grants.get(said.get("code"), {}).get("scope", ""):
            raise Refusal("not_allowed", "Offline tokens not allowed for the user or client")


class Salesforce(Provider):
    def check_token_request(self, said):
        if said["grant_type"] == "refresh_token" and "scope" in said:
            raise Refusal("invalid_request", "scope parameter not supported")


class Slack(Provider):
    """Its metadata names another issuer than its address, errors come with HTTP 200, and tokens are of type `user`."""

    published = {"issuer": "https://slack.invalid", "token_endpoint_auth_methods_supported": ["client_secret_post"]}

    def refuse(self, refusal):
        error = refusal.said["error"].replace("invalid_grant", "invalid_refresh_token")
        return {"ok": False, "error": error}

    def finish(self, reply, grant):
        return {"ok": True, **reply, "token_type": "user"}


class GitHub(Provider):
    path = "/login/oauth"

    def __init__(self):
        super().__init__()
        self.metadata_path = "/.well-known/oauth-authorization-server/login/oauth"

    def refuse(self, refusal):
        return {"error": refusal.said["error"].replace("invalid_grant", "bad_refresh_token")}


class Cognito(Provider):
    """An access token has `aud` only if a user's login named a resource. An ID token's is the client."""

    path, authorization_path = "/eu-west-1_Pool", "/oauth2/authorize"

    def __init__(self):
        super().__init__()
        del self.metadata["code_challenge_methods_supported"]

    def token(self, aud, header=None, **claims):
        if claims.get("sub") == "robot":
            aud, claims = None, {**claims, "sub": "robot", "client_id": "robot"}
        return super().token(aud, header, **{"token_use": "access", "auth_time": 1, "version": 2, **claims})


class ADFS(Provider):
    """Access tokens have another `iss` than the metadata, and only those claims of a user that a rule passes on."""

    path = "/adfs"
    trust = "http://adfs.example.test/adfs/services/trust"

    def token(self, aud, header=None, sub="ann", client_id="app", scope="read", **claims):
        own = {"iss": self.trust, "appid": client_id, "apptype": "Public", "auth_time": "2027-01-01T00:00:00Z"}
        user = {"upn": sub and f"{sub}@example.test", "scp": scope, "ver": "1.0"}
        return super().token(aud, header, **{"sub": None, "client_id": None, "scope": None, **own, **user, **claims})


@contextlib.asynccontextmanager
async def running(kind):
    provider = kind()
    async with serving(provider, provider.port, lifespan="off"):
        yield provider


def listing(name, issuer, **settings):
    """A server that tells its clients `name`, and takes the tokens of `issuer`."""

    def verifier(url):
        return JWTVerifier(issuer=issuer.url, audience=url, jwks_url=issuer.metadata["jwks_uri"])

    return protected(name, make_verifier=verifier, **settings)


def browser(**options):
    return OAuth(**{"redirect_handler": visit, "client_id": "app", **options})


async def use(server, auth):
    async with Client(server.url, auth=auth) as client:
        return await whoami(client)


async def use_after_expiry(server, **options):
    """In another process, an hour later, with nobody there."""
    edit_saved(refresh_at=1, access_token="expired")
    return await use(server, OAuth(interactive=False, **options))
