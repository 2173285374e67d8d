"""Logins at mocks of named providers, and at a real server on the official SDK 1.x."""

import json

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import JSONResponse

from briskmcp import AuthorizationError, Client, ClientCredentials, LoginRequiredError, OAuth
from briskmcp.host import ConfigError, load_config
from tests.auth.issuer import edit_saved, protected, running_issuer, saved_files, visit, whoami
from tests.auth.providers import (
    Entra,
    GitHub,
    Google,
    Keycloak,
    Okta,
    Provider,
    Salesforce,
    Slack,
    browser,
    listing,
    running,
    use,
    use_after_expiry,
)
from tests.support.processes import Process
from tests.support.programs import PEERS, mcp1_python

KEY = ec.generate_private_key(ec.SECP256R1())
PEM = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def saved(member):
    return json.loads(saved_files()[0].read_text())[member]


async def test_google_gives_a_refresh_token_at_every_login():
    async with running(Google) as google, protected(google.url + "/") as server:
        for _ in range(2):
            await browser(issuer=google.url, client_secret="secret").login(server.url)
            assert await use_after_expiry(server) == "ann"


async def test_an_admins_consent_at_entra_holds_and_the_login_is_refreshed_for_its_resource():
    async with running(Entra) as entra, protected(entra.url) as server:
        assert await use(server, browser(assume_pkce=True)) == await use_after_expiry(server) == "ann"
    assert [(said["resource"], said["scope"]) for said in entra.refreshes()] == [(server.url, "read offline_access")]


async def test_looking_like_entra_is_no_way_round_pkce_or_the_resource():
    async with running(Entra) as entra, protected(entra.url) as server:
        with pytest.raises(AuthorizationError, match="assume_pkce"):
            await use(server, browser())
        await use(server, browser(assume_pkce=True))
        entra.app_uri = "api://another-api"
        with pytest.raises(AuthorizationError, match="AADSTS9010010"):
            await browser().login(server.url)
        with pytest.raises(LoginRequiredError):
            await use_after_expiry(server)
    assert {said["resource"] for said in entra.logins + entra.seen("token")} == {server.url}


async def test_a_proxy_before_entra_gets_the_scope_once_it_has_refused_a_refresh_without():
    class Proxy(Entra):
        authorization_path = "/authorize"

    async with running(Proxy) as proxy, protected(proxy.url) as server:
        await use(server, browser(assume_pkce=True, parameters={"prompt": None}))
        assert await use_after_expiry(server) == "ann"
        async with Client(server.url, auth=OAuth(redirect_handler=visit)) as client:
            await client.call_tool("write")  # with the parameters of the first login
    assert ["scope" in said for said in proxy.refreshes()] == [False, True]


async def test_salesforce_gets_no_scope_with_a_refresh():
    async with running(Salesforce) as salesforce, protected(salesforce.url) as server:
        assert await use(server, browser()) == await use_after_expiry(server) == "ann"
    assert len(salesforce.refreshes()) == 1


@pytest.mark.parametrize(
    ("error", "status"),
    [("invalid_request", 400), ("invalid_target", 400), ("invalid_scope", 400), ("invalid_client", 401), ("no", 200)],
)
@pytest.mark.parametrize("client_id", ["app", None])
async def test_a_refused_request_does_not_cost_the_refresh_token(issuer, server, caplog, error, status, client_id):
    await use(server, browser(client_id=client_id))
    issuer.replies["token"] = JSONResponse({"error": error}, status)
    with pytest.raises(LoginRequiredError):
        await use_after_expiry(server)
    assert error in caplog.text
    issuer.replies.clear()
    assert await use(server, OAuth(interactive=False)) == "ann"
    assert saved("registration") != "lapsed"


async def test_a_person_can_log_in_anew_whatever_word_refuses_the_refresh():
    class Odd(Provider):
        def refuse(self, refusal):
            return JSONResponse({"error": "token_inactive"}, 401)

    async with running(Odd) as issuer, protected(issuer.url) as server:
        await use(server, browser())
        edit_saved(access_token="expired", refresh_token="revoked")
        assert await use(server, browser()) == "ann"


@pytest.mark.parametrize("kind", [Provider, GitHub, Slack])
async def test_a_dead_refresh_token_is_sent_once_and_given_up(kind):
    async with running(kind) as issuer, listing(issuer.url, issuer) as server:
        assert await use(server, browser(issuer=issuer.url)) == await use_after_expiry(server) == "ann"
        issuer.grants.clear()
        with pytest.raises(LoginRequiredError):
            await use_after_expiry(server)
    assert (len(issuer.refreshes()), saved("refresh_token")) == (2, None)


async def test_a_login_outlasts_a_new_client_secret():
    async with running(Okta) as okta, protected(okta.url) as server:
        await use(server, browser(issuer=okta.url, client_secret="secret"))
        okta.secret = "new"
        with pytest.raises(LoginRequiredError):
            await use_after_expiry(server)
        assert await use_after_expiry(server, client_id="app", client_secret="new") == "ann"
        assert await use_after_expiry(server) == "ann"


async def test_a_secret_does_not_go_with_the_refresh_of_a_login_that_had_none(issuer, server):
    await use(server, browser())
    await use_after_expiry(server, client_id="app", client_secret="for-another-issuer")
    assert not any("authorization" in said["headers"] or "client_secret" in said for said in issuer.seen("token"))


@pytest.mark.parametrize(("method", "requests"), [("client_secret_basic", 2), ("client_secret_post", 3)])
async def test_the_method_that_a_client_was_registered_with_is_found_once(method, requests):
    async with running(Okta) as okta, protected(okta.url) as server:
        okta.method = method
        assert await use(server, browser(issuer=okta.url, client_secret="secret")) == "ann"
        assert await use_after_expiry(server) == "ann"
    assert len(okta.seen("token")) == requests


async def test_okta_gets_an_assertion_for_the_endpoint_once_it_has_refused_one_for_the_issuer():
    async with running(Okta) as okta, protected(okta.url) as server:
        okta.public_key = KEY.public_key()
        async with Client(
            server.url, auth=ClientCredentials(issuer=okta.url, client_id="a", private_key=PEM)
        ) as client:
            await client.call_tool("write")
    sent = [jwt.decode(said["client_assertion"], options={"verify_signature": False}) for said in okta.seen("token")]
    assert [claims["aud"] for claims in sent] == [okta.url, *[okta.metadata["token_endpoint"]] * 2]


async def test_an_issuer_that_gives_anothers_token_endpoint_gets_no_token_from_there(issuer, server):
    async with running(Okta) as okta:
        issuer.metadata["token_endpoint"], okta.public_key = okta.metadata["token_endpoint"], KEY.public_key()
        with pytest.raises(AuthorizationError, match="invalid_client"):
            await use(server, ClientCredentials(issuer=issuer.url, client_id="a", private_key=PEM))
    assert len(okta.seen("token")) == 1


async def test_entra_takes_a_platforms_token_as_the_clients_assertion_read_anew_each_time(tmp_path):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra, required_scopes=[]) as server:
        entra.federated = {"second"}
        (path := tmp_path / "token").write_text("first")
        auth = ClientCredentials(issuer=entra.url, client_id="job", client_assertion=path, scope="api://x/.default")
        with pytest.raises(AuthorizationError, match="AADSTS700213"):
            await use(server, auth)
        path.write_text("second\n")
        assert await use(server, auth) == "robot"
    assert len(entra.seen("token")) == 2


def test_a_client_has_one_proof():
    with pytest.raises(ValueError, match="only one of"):
        ClientCredentials(issuer="https://id.example.test", client_id="a", client_secret="s", client_assertion="jwt")


@pytest.mark.parametrize("lacking", ["client", "user"])
async def test_offline_access_that_nobody_asked_for_does_not_cost_the_login(lacking):
    async with running(Keycloak) as keycloak, protected(keycloak.url) as server:
        keycloak.lacking = lacking
        assert await use(server, browser()) == "ann"
    assert [said["scope"] for said in keycloak.logins] == ["read offline_access", "read"]


@pytest.mark.parametrize(("scope", "logins"), [("read offline_access", 1), ("read admin", 2)])
async def test_a_scope_that_was_asked_for_is_never_left_out(scope, logins):
    async with running(Keycloak) as keycloak, protected(keycloak.url) as server:
        with pytest.raises(AuthorizationError, match="invalid_scope"):
            await use(server, browser(scope=scope))
    assert len(keycloak.logins) == logins


@pytest.mark.parametrize(("kind", "dpop"), [("mac", None), ("N_A", None), ("DPoP", None), ("user", True)])
async def test_a_token_of_a_type_that_was_not_asked_for_is_not_sent(issuer, server, kind, dpop):
    issuer.replies["token"] = {"access_token": issuer.token(server.url), "token_type": kind}
    with pytest.raises(AuthorizationError, match=r"unusable token|did not bind"):
        await use(server, browser(dpop=dpop))


async def test_members_that_are_null_count_as_absent(issuer, server):
    nulls = dict.fromkeys(("error", "error_description", "refresh_token", "expires_in", "token_type"))
    issuer.replies["token"] = {"access_token": issuer.token(server.url), **nulls}
    assert await use(server, browser()) == "ann"


async def test_of_gitlabs_list_of_resources_only_this_server_is_asked_for(issuer):
    async with running_issuer() as gitlab:
        url, others = gitlab.url + "/api/mcp", ["https://other.example.test/mcp", gitlab.url + "/api/orbit/mcp", 7]
        gitlab.replies["mcp"] = {"resource": others, "authorization_servers": [issuer.url]}
        with pytest.raises(AuthorizationError, match="for another resource"):
            await browser().login(url)
        gitlab.replies["mcp"]["resource"] = [*others, gitlab.url, url]
        await browser().login(url)
    assert [said["resource"] for said in issuer.seen("authorization")] == [url]


async def test_a_server_with_no_metadata_keeps_the_issuer_that_was_named_once(issuer):
    async with listing(None, issuer) as server:
        await use(server, browser(issuer=issuer.url))
        edit_saved(access_token="revoked")
        assert await use(server, OAuth(interactive=False)) == "ann"


def entry_auth(tmp_path, url, **oauth):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"url": url, "oauth": oauth}}}))
    return load_config(path).servers["notes"].client_arguments()[1]["auth"]


async def test_a_config_entry_has_what_entra_needs(tmp_path):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        entra.app_uri, entra.audience = "api://notes", server.url
        settings = {"clientId": "app", "assumePkce": True, "sendResource": "false", "issuer": entra.for_all_tenants}
        auth = entry_auth(tmp_path, server.url, **settings, parameters={"domain_hint": "example.test"})
        auth.interactive, auth.redirect_handler = True, visit
        assert await use(server, auth) == "ann"
    assert entra.logins[0]["domain_hint"] == "example.test"


async def test_a_config_entry_has_a_federated_token_or_a_key(tmp_path):
    (tmp_path / "token").write_text("from-the-platform")
    program = {"grantType": "client_credentials", "clientId": "job"}
    async with running(Entra) as entra, protected(entra.url, required_scopes=[]) as server:
        entra.federated = {"from-the-platform"}
        own = {"issuer": entra.url, "clientAssertionFile": "token", "scopes": ["api://notes/.default"]}
        assert await use(server, entry_auth(tmp_path, server.url, **program, **own)) == "robot"
    async with running(Okta) as okta, protected(okta.url) as server:
        okta.public_key = KEY.public_key()
        own = {"issuer": okta.url, "privateKey": PEM.decode(), "keyId": "one"}
        assert await use(server, entry_auth(tmp_path, server.url, **program, **own)) == "robot"
    assert jwt.get_unverified_header(okta.seen("token")[-1]["client_assertion"])["kid"] == "one"


PROGRAM = {"grantType": "client_credentials", "issuer": "https://id.example.test", "clientId": "a", "clientSecret": "s"}


@pytest.mark.parametrize(
    ("oauth", "message"),
    [
        ({"assumePkce": "yes"}, "true or false"),
        ({"parameters": ["prompt"]}, "parameters must be an object"),
        ({"parameters": {"max_age": 0}}, "values are text"),
        ({"privateKey": "PEM"}, "client_credentials"),
        ({**PROGRAM, "parameters": {"prompt": None}}, "for a person's login"),
    ],
)
def test_a_setting_of_an_entry_that_cannot_take_effect_is_refused(tmp_path, oauth, message):
    with pytest.raises(ConfigError, match=message):
        entry_auth(tmp_path, "https://mcp.example.test/mcp", **oauth)


def test_a_setting_of_an_entry_that_is_not_used_is_named(tmp_path, caplog):
    entry_auth(tmp_path, "https://mcp.example.test/mcp", clientId="a", isuer="https://id.example.test", _comment="x")
    assert caplog.messages == ["In the config of the server 'notes', briskmcp does not act on 'oauth.isuer'"]


async def test_a_server_on_the_official_sdk_1_with_its_own_auth_from_login_to_logout(http, caplog):
    with Process(mcp1_python(), PEERS / "mcp1_auth_server.py", "{port}") as server:
        auth = {"redirect_handler": visit}
        assert await use(server, OAuth(**auth)) == await use_after_expiry(server, issuer=server.origin) == "ann"
        await http.post(server.origin + "/restart")
        async with Client(server.url, auth=OAuth(**auth, login_timeout=30)) as client:
            assert await whoami(client) == "ann"
        await OAuth().logout(server.url)
    assert "revoked" in server.final_log
    assert "not revoked" not in caplog.text


async def test_a_server_on_the_official_sdk_1_lists_its_issuer_with_a_slash_too_many(issuer):
    with Process(mcp1_python(), PEERS / "mcp1_auth_server.py", "{port}", issuer.url, env={"no_proxy": "*"}) as server:
        assert await use(server, OAuth(redirect_handler=visit)) == "ann"
    assert saved("issuer")["issuer"] == issuer.url
