"""The tokens of named providers' mocks, at a server and at the gateway."""

import json
import logging

import pytest

from briskmcp import Client, ClientCredentials, IntrospectionVerifier, JWTVerifier, TransportError
from tests.auth.issuer import protected
from tests.auth.providers import ADFS, OTHER_TENANT, TENANT, Cognito, Entra, browser, running, use
from tests.gateway.rig import files_server, rig, tool_names

HERE = "https://notes.example.test/mcp"


def introspection(issuer, **options):
    return IntrospectionVerifier(issuer=issuer.url, audience=HERE, client_id="notes", client_secret="s", **options)


async def test_cognitos_users_and_listed_programs_get_in():
    def verifier(url):
        return JWTVerifier(issuer=cognito.url, audience=url, allow_no_audience_from=["robot"])

    async with running(Cognito) as cognito, protected(cognito.url, make_verifier=verifier) as server:
        assert await use(server, browser(assume_pkce=True)) == "ann"
        assert await use(server, ClientCredentials(issuer=cognito.url, client_id="robot", client_secret="s")) == "robot"


async def test_a_listed_client_may_lack_an_audience_and_nothing_else(caplog):
    caplog.set_level(logging.INFO, "briskmcp")
    async with running(Cognito) as cognito:
        verifier = JWTVerifier(issuer=cognito.url, audience=HERE, allow_no_audience_from="app")
        for nothing in (None, []):
            caller = await verifier.verify_token(cognito.token(nothing))
            assert (caller.subject, caller.client_id, caller.resource) == ("ann", "app", None)
        for reason, token in [
            ("allow_no_audience_from", cognito.token(None, client_id="another-app")),
            ("allow_no_audience_from", cognito.token(None, client_id="ap")),
            ("allow_no_audience_from", cognito.token(None, client_id=None, sub="app")),
            ("its audience is", cognito.token("https://other.example.test/mcp")),
            ("its audience is", cognito.token("app", token_use="id")),
            ("not an access token", cognito.token(None, token_use="id")),
            ("its issuer is", cognito.token(None, iss=cognito.url + "2")),
        ]:
            caplog.clear()
            assert await verifier.verify_token(token) is None
            assert reason in caplog.text


async def test_an_answer_with_no_audience_must_say_that_it_is_about_an_access_token(issuer):
    bare = {"active": True, "sub": "ann", "client_id": "app"}
    marked = {**bare, "token_type": "Bearer"}
    issuer.introspected = {
        "marked": marked,
        "bare": bare,
        "refresh": {**bare, "token_type": "refresh_token"},
        "refresh by its use": {**bare, "token_use": "refresh"},
        "of no known kind": {**bare, "typ": "JWT"},
        "another client's": {**marked, "client_id": "other"},
        "another server's": {**marked, "aud": "other"},
    }

    async def accepted(**options):
        verifier = introspection(issuer, **options)
        return [token for token in issuer.introspected if await verifier.verify_token(token)]

    assert await accepted() == await accepted(allow_unmarked=True) == []
    assert await accepted(allow_no_audience_from=["app"]) == ["marked"]
    assert await accepted(allow_no_audience_from=["app"], allow_unmarked=True) == ["marked", "bare", "of no known kind"]


async def test_the_gateway_keeps_the_users_of_ad_fs_apart(tmp_path):
    async with running(ADFS) as adfs:
        settings = {"issuer": adfs.url, "audience": HERE, "tokenIssuers": [adfs.trust], "subjectClaim": "upn"}
        auth = {"jwt": {**settings, "allowNoAudienceFrom": ["desk"], "machineClients": ["robot"]}}
        rules = [{"action": "allow", "principals": ["ann@example.test", "robot"], "names": ["read_file"]}]
        tokens = [
            adfs.token(HERE),
            adfs.token(None, client_id="desk"),
            adfs.token(HERE, sub=None, client_id="robot"),
            adfs.token(HERE, sub="bob"),
        ]
        seen = []
        async with rig(tmp_path, {"files": files_server()}, auth=auth, rules=rules) as gateway:
            for token in tokens:
                async with Client(gateway.url, auth=token) as client:
                    seen.append(await tool_names(client))
            with pytest.raises(TransportError, match="401"):
                await Client(gateway.url, auth=adfs.token(HERE, sub=None)).__aenter__()
    assert seen == [["files__read_file"]] * 3 + [[]]


async def test_the_users_of_ad_fs_are_refused_until_their_claim_is_named(caplog):
    async with running(ADFS) as adfs:
        settings = {"issuer": adfs.url, "audience": HERE, "token_issuers": [adfs.trust]}
        tokens = [adfs.token(HERE, sub=name) for name in ("ann", "bob", None)]
        verifier = JWTVerifier(**settings)
        assert [await verifier.verify_token(token) for token in tokens] == [None] * 3
        (warning,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
        assert "upn" in warning and "subject_claim=" in warning and "ann@" not in warning
        verifier = JWTVerifier(**settings, subject_claim="upn")
        ann, bob, nobody = [await verifier.verify_token(token) for token in tokens]
    assert (ann.subject, bob.subject, nobody) == ("ann@example.test", "bob@example.test", None)
    assert ann.identity != bob.identity


@pytest.mark.parametrize("value", [None, "", ["ann", "bob"], {"a": 1}, True])
async def test_nothing_stands_in_for_the_named_claim(issuer, value):
    verifier = JWTVerifier(issuer=issuer.url, audience=HERE, subject_claim="upn", machine_clients=["robot"])
    assert await verifier.verify_token(issuer.token(HERE, upn=value, username="ann")) is None


@pytest.mark.parametrize("claims", [{"email": "a@example.test"}, {"user_id": 7}, {"scope": "openid read"}])
async def test_a_token_that_may_be_a_users_does_not_pass_for_its_client(issuer, claims):
    issuer.introspected["token"] = {"active": True, "aud": HERE, "client_id": "app", **claims}
    assert await introspection(issuer).verify_token("token") is None
    assert await introspection(issuer, machine_clients=["other"]).verify_token("token") is None
    assert (await introspection(issuer, machine_clients=["app"]).verify_token("token")).subject is None


@pytest.mark.parametrize(
    ("claims", "options", "subject"),
    [
        ({}, {}, "ann"),
        ({"upn": "a@example.test"}, {}, "ann"),
        ({"sub": 7}, {}, "7"),
        ({"sub": None, "username": "ann", "upn": "a@example.test"}, {}, "ann"),
        ({"sub": None, "preferred_username": "ann"}, {}, "ann"),
        ({"sub": None, "sid": "s"}, {}, "s"),
        ({"sub": None}, {}, None),
        ({"sub": None, "client_tier": "gold"}, {}, None),
        ({"sub": None, "gty": "client-credentials", "org": "acme"}, {}, None),
        ({"sub": None, "org": "acme"}, {"machine_clients": ["app"]}, None),
        ({"sub": "app"}, {"machine_clients": ["app"], "subject_claim": "upn"}, "app"),
    ],
)
async def test_a_principal_is_named_as_in_the_first_release(issuer, claims, options, subject):
    caller = await JWTVerifier(issuer=issuer.url, audience=HERE, **options).verify_token(issuer.token(HERE, **claims))
    assert caller.identity == json.dumps([issuer.url, "app", subject], separators=(",", ":"))


async def test_of_all_entras_tenants_only_the_listed_ones_get_in():
    async with running(Entra) as entra:
        with pytest.raises(TransportError, match="names another issuer.*token_issuers="):
            await JWTVerifier(issuer=entra.for_all_tenants, audience=HERE).verify_token(entra.token(HERE))
        version_1 = f"https://sts.example.test/{TENANT}/"
        verifier = JWTVerifier(issuer=entra.for_all_tenants, audience=HERE, token_issuers=[entra.url, version_1])
        names = [entra.url, version_1, entra.url.replace(TENANT, OTHER_TENANT), entra.any_tenant, None]
        callers = [await verifier.verify_token(entra.token(HERE, iss=name)) for name in names]
    assert list(map(bool, callers)) == [True, True, False, False, False]


@pytest.mark.parametrize(
    "options",
    [{"allow_no_audience_from": [""]}, {"allow_no_audience_from": True}, {"subject_claim": ["upn"]}],
    ids=str,
)
def test_a_setting_that_names_nothing_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        JWTVerifier(issuer="https://id.example.test", audience=HERE, **options)
