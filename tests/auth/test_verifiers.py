import asyncio
import logging
import time

import jwt
import pytest
from hypothesis import given, strategies as st
from starlette.responses import RedirectResponse

from briskmcp import IntrospectionVerifier, JWTVerifier, StaticTokenVerifier, TransportError
from tests.auth.issuer import Issuer, running_issuer
from tests.support.processes import eventually

HERE = "https://notes.example.test/mcp"


@pytest.mark.parametrize(
    ("claims", "scopes"),
    [
        ({"scope": "read write"}, ["read", "write"]),
        ({"scope": ["read", "write"]}, ["read", "write"]),
        ({"scope": None, "scp": "read write"}, ["read", "write"]),
        ({"scope": None, "scp": ["read", "write"], "client_id": None, "cid": "app"}, ["read", "write"]),
        ({"scope": None, "client_id": None, "azp": "app"}, []),
        ({"scope": None, "client_id": None, "azp": "app", "tid": "t", "ver": "2.0"}, []),
        ({"nonce": "n", "typ": "Bearer"}, ["read"]),
    ],
)
async def test_the_claims_of_every_common_issuer_are_read(issuer, claims, scopes):
    caller = await JWTVerifier(issuer=issuer.url, audience=HERE).verify_token(issuer.token(["other", HERE], **claims))
    assert (caller.client_id, caller.subject, caller.scopes) == ("app", "ann", scopes)


async def test_a_token_that_is_not_for_this_server_now_is_refused_and_the_log_says_why(issuer, caplog):
    caplog.set_level(logging.INFO, "briskmcp")
    verifier, now, stranger = JWTVerifier(issuer=issuer.url, audience=HERE), int(time.time()), Issuer()
    claims = jwt.decode(issuer.token(HERE), options={"verify_signature": False})
    tokens = [
        ("audience", issuer.token("https://other.example.test/mcp")),
        ("audience", issuer.token(HERE + "/more")),
        ("audience", issuer.token(None)),
        ("issuer", issuer.token(HERE, iss=issuer.url + "/other")),
        ("expired", issuer.token(HERE, exp=now - 1)),
        ("no expiry", issuer.token(HERE, exp=None)),
        ("not a time", issuer.token(HERE, exp="tomorrow")),
        ("not valid yet", issuer.token(HERE, nbf=now + 3600)),
        ("neither", issuer.token(HERE, sub=None, client_id=None)),
        ("type", issuer.token(HERE, {"typ": "oauth-id-jag+jwt"})),
        ("not an access token", issuer.token(HERE, typ="ID")),
        ("not an access token", issuer.token(HERE, scope=None, nonce="n")),
        ("not an access token", issuer.token(HERE, scope=None, at_hash="h")),
        ("not an access token", issuer.token(HERE, scope=None, client_id=None, tid="t", ver="2.0", roles=["read"])),
        ("signature", stranger.token(HERE, {"kid": next(iter(issuer.keys))}, iss=issuer.url)),
        ("algorithm", jwt.encode(claims, None, "none")),
        ("algorithm", jwt.encode(claims, "a shared secret that is long enough", "HS256")),
    ]
    for reason, token in tokens:
        caplog.clear()
        assert await verifier.verify_token(token) is None
        assert reason in caplog.text
        assert token not in caplog.text
    only_rsa = JWTVerifier(issuer=issuer.url, audience=HERE, algorithms=["RS256"])
    assert await only_rsa.verify_token(issuer.token(HERE)) is None


APP = "the-client-id-of-the-server"
BARE = {"scope": None, "client_id": None}


@pytest.mark.parametrize(
    "claims",
    [
        pytest.param({}, id="oidc-provider"),
        pytest.param({"name": "Ann", "sid": "s"}, id="Auth0"),
        pytest.param({"ver": 1, "amr": ["pwd"], "idp": "i", "auth_time": 1}, id="Okta"),
        pytest.param({"ver": "2.0", "tid": "t", "roles": ["read"]}, id="Entra"),
        pytest.param({"typ": "ID", "azp": APP}, id="Keycloak"),
        pytest.param({"azp": APP}, id="naming its client"),
        pytest.param({"aud": ["another-client", APP], "azp": "another-client"}, id="for two clients"),
    ],
)
async def test_an_id_token_is_refused_even_when_its_client_is_the_audience(issuer, claims):
    verifier = JWTVerifier(issuer=issuer.url, audience=APP, scope_claims=["scp", "roles"])
    assert await verifier.verify_token(issuer.token(**{"aud": APP, **BARE, **claims})) is None


@pytest.mark.parametrize(
    ("header", "claims"),
    [
        pytest.param({"typ": "at+jwt"}, {}, id="RFC 9068"),
        pytest.param(None, {"client_id": APP}, id="oidc-provider"),
        pytest.param(None, {"azp": "robot", "gty": "client-credentials"}, id="Auth0"),
        pytest.param(None, {"ver": 1, "cid": APP}, id="Okta"),
        pytest.param(None, {"ver": "1.0", "tid": "t", "appid": APP}, id="Entra 1.0"),
        pytest.param(None, {"ver": "2.0", "tid": "t", "azp": APP, "azpacr": "1"}, id="Entra 2.0"),
        pytest.param(None, {"typ": "Bearer", "azp": APP}, id="Keycloak"),
    ],
)
async def test_an_access_token_needs_no_scopes(issuer, header, claims):
    token = issuer.token(APP, header, **{**BARE, **claims})
    assert await JWTVerifier(issuer=issuer.url, audience=APP).verify_token(token)


async def test_an_issuer_that_marks_nothing_has_to_be_allowed(issuer, caplog):
    caplog.set_level(logging.INFO, "briskmcp")
    token = issuer.token(HERE, **BARE)
    assert await JWTVerifier(issuer=issuer.url, audience=HERE).verify_token(token) is None
    assert "allow_unmarked" in caplog.text
    lenient = JWTVerifier(issuer=issuer.url, audience=HERE, allow_unmarked=True)
    assert await lenient.verify_token(token)
    assert await lenient.verify_token(issuer.token(HERE, nonce="n", **BARE)) is None


_PARTS = st.one_of(
    st.text(max_size=20),
    st.sampled_from([b"[]", b'"alg"', b'{"alg":[]}', b'{"alg":"x","b64":0}', b"[" * 3000]).map(
        lambda data: jwt.utils.base64url_encode(data).decode()
    ),
)


@given(st.lists(_PARTS, max_size=4).map(".".join))
def test_a_malformed_token_is_refused_without_asking_the_issuer(token):
    verifier = JWTVerifier(issuer=Issuer().url, audience=HERE)
    assert asyncio.run(verifier.verify_token(token)) is None


@pytest.mark.parametrize("path", ["", "/", "/realms/demo", "/realms/demo/"])
async def test_an_issuer_may_be_written_with_or_without_a_trailing_slash(path):
    async with running_issuer(path) as issuer:
        names = issuer.url, issuer.url[:-1] if path.endswith("/") else issuer.url + "/"
        one, other = [await JWTVerifier(issuer=name, audience=HERE).verify_token(issuer.token(HERE)) for name in names]
    assert one.identity == other.identity


async def test_a_failed_discovery_lists_each_address(issuer):
    with pytest.raises(TransportError) as caught:
        await JWTVerifier(issuer=issuer.url + "/t", audience=HERE).verify_token(issuer.token(HERE))
    for path in (".well-known/oauth-authorization-server/t", ".well-known/openid-configuration/t", "t/.well-known/"):
        assert f"{issuer.origin}/{path}" in str(caught.value)


@pytest.mark.parametrize("reply", [RedirectResponse("https://www.example.test/", 302), {"message": "Welcome"}])
async def test_discovery_goes_on_past_a_sites_answer_to_unknown_paths(reply):
    async with running_issuer("/realms/demo") as issuer:
        issuer.replies["demo"] = reply
        assert await JWTVerifier(issuer=issuer.url, audience=HERE).verify_token(issuer.token(HERE))


async def test_keys_are_fetched_once_and_again_when_they_rotate(issuer):
    verifier, old = JWTVerifier(issuer=issuer.url, audience=HERE), issuer.token(HERE)
    assert all(
        await asyncio.gather(*(verifier.verify_token(t) for t in [old, *(issuer.token(HERE) for _ in range(20))]))
    )
    assert await verifier.verify_token(old) is await verifier.verify_token(old)
    assert len(issuer.seen("keys")) == 1
    issuer.keys.clear()
    issuer.add_key()
    unknown = [issuer.token(HERE, {"kid": f"unknown-{n}"}) for n in range(20)]
    new, *others = await asyncio.gather(*map(verifier.verify_token, [issuer.token(HERE), *unknown]))
    assert new
    assert not any(others)
    assert len(issuer.seen("keys")) == 2
    assert await verifier.verify_token(old) is None


async def test_a_remembered_token_ends_at_its_expiry(issuer):
    verifier = JWTVerifier(issuer=issuer.url, audience=HERE, jwks_url=issuer.metadata["jwks_uri"])
    assert await verifier.verify_token(issuer.token(HERE))
    token = issuer.token(HERE, exp=int(time.time()) + 3)
    assert await verifier.verify_token(token)

    async def refused():
        return await verifier.verify_token(token) is None

    await eventually(refused)
    assert [name for name, _ in issuer.requests] == ["keys"]


async def test_old_keys_are_not_trusted_while_the_issuer_is_down(issuer):
    verifier, token = JWTVerifier(issuer=issuer.url, audience=HERE, cache_seconds=0), issuer.token(HERE)
    assert await verifier.verify_token(token)
    issuer.down = True
    with pytest.raises(TransportError, match="503"):
        await verifier.verify_token(token)


async def test_users_of_one_client_differ_even_without_a_subject(issuer):
    verifier = JWTVerifier(issuer=issuer.url, audience=HERE)
    ann, bob = [await verifier.verify_token(issuer.token(HERE, sub=None, sid=name)) for name in "ab"]
    assert ann.identity != bob.identity


async def test_introspection_asks_once_and_checks_the_answer(issuer):
    good = {"active": True, "aud": HERE, "sub": "ann", "scope": "read"}
    issuer.introspected = {
        "good": good,
        "elsewhere": {**good, "aud": "other"},
        "nowhere": {"active": True, "sub": "ann"},
        "refresh": {**good, "token_type": "refresh_token"},
        "hydra": {**good, "token_type": "Bearer", "token_use": "refresh_token"},
        "text": {**good, "active": "false"},
    }
    settings = {"issuer": issuer.url, "audience": HERE, "client_id": "notes", "client_secret": "s"}
    verifier = IntrospectionVerifier(**settings)
    assert all(await asyncio.gather(*map(verifier.verify_token, ["good"] * 10)))
    assert (await verifier.verify_token("good")).scopes == ["read"]
    assert len(issuer.seen("introspection")) == 1
    for token in ("elsewhere", "nowhere", "refresh", "hydra", "text", "unknown"):
        assert await verifier.verify_token(token) is None
    strict = IntrospectionVerifier(**settings, cache_seconds=0)
    assert await strict.verify_token("good")
    issuer.introspected.clear()
    assert await strict.verify_token("good") is None


async def test_static_tokens_name_their_holders():
    verifier = StaticTokenVerifier({"one\n": "ann", "two": {"client_id": "bob", "scopes": ["write"]}})
    ann, bob = await verifier.verify_token("one"), await verifier.verify_token("two")
    assert (ann.client_id, ann.scopes, bob.scopes) == ("ann", [], ["write"])
    assert ann.identity != bob.identity
    assert await verifier.verify_token("on") is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: JWTVerifier(issuer="https://id.example.test", audience=None), "audience= is required"),
        (lambda: JWTVerifier(issuer="https://id.example.test", audience=[""]), "audience= is required"),
        (lambda: JWTVerifier(issuer="http://id.example.test", audience=HERE), "https://"),
        (lambda: JWTVerifier(issuer="https://id.example.test", audience=HERE, algorithms=["HS256"]), "RS256"),
        (lambda: StaticTokenVerifier({"": "ann"}), "empty"),
        (lambda: StaticTokenVerifier({None: "ann"}), "empty"),
        (lambda: StaticTokenVerifier({"token": {}}), "client_id"),
    ],
)
def test_an_unsafe_setting_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
