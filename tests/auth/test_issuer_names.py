"""Which spellings mean one issuer, and the mix-ups that lie next to them."""

import contextlib
import json

import pytest
from hypothesis import given, strategies as st

from briskmcp import AuthorizationError, Client, ClientCredentials, OAuth
from briskmcp.auth.issuers import IssuerMetadata, same_issuer
from tests.auth.issuer import protected, running_issuer, saved_files, visit
from tests.auth.providers import (
    OTHER_TENANT,
    TENANT,
    Entra,
    Provider,
    Slack,
    browser,
    listing,
    running,
    use,
    use_after_expiry,
)


@pytest.mark.parametrize(("own", "listed"), [("", "/"), ("/", ""), ("/realm", "/realm/"), ("/realm/", "/realm")])
@pytest.mark.parametrize("is_named", [False, True])
async def test_a_trailing_slash_makes_no_other_issuer(own, listed, is_named):
    async with running_issuer(own) as issuer, protected(issuer.origin + listed) as server:
        named = {"issuer": issuer.url if own else issuer.origin + listed} if is_named else {}
        assert await use(server, OAuth(redirect_handler=visit, **named)) == "ann"
        assert await use_after_expiry(server, **named) == "ann"
    assert len(issuer.seen("authorization")) == 1


@pytest.mark.parametrize("owner", [{}, {"account": "work"}], ids=["format 1", "format 2"])
async def test_a_login_outlasts_a_new_spelling_of_its_issuer(issuer, owner):
    async with protected(issuer.url) as server:
        await use(server, OAuth(redirect_handler=visit, **owner))
    (path,) = OAuth().logins.folder.rglob("*.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "access_token": "expired"}))
    issuer.metadata["issuer"] += "/"
    async with protected(issuer.url + "/", port=server.port) as server:
        assert await use(server, OAuth(interactive=False, issuer=issuer.url + "/", **owner)) == "ann"
        async with Client(server.url, auth=OAuth(redirect_handler=visit, **owner)) as client:
            await client.call_tool("write")
        assert (await OAuth(**owner).saved(server.url)).scopes == ["read", "write"]
        await OAuth(**owner).logout(server.url)
        assert await OAuth(**owner).saved(server.url) is None
    assert len(issuer.seen("registration")) == 1


async def test_the_iss_of_a_response_is_compared_with_the_issuers_own_spelling_exactly():
    async with running(Provider) as issuer, protected(issuer.url + "/") as server:
        issuer.iss = issuer.url + "/"
        with pytest.raises(AuthorizationError, match="answered by"):
            await use(server, browser())
        assert issuer.seen("token") == []
        issuer.iss = issuer.url
        assert await use(server, browser()) == "ann"


@pytest.mark.parametrize("other", ["/realm2", "/realm/more", "/REALM", "", "/realm?x=1"])
async def test_metadata_that_names_another_issuer_is_not_used_unasked(other):
    async with running_issuer("/realm") as issuer, protected(issuer.url) as server:
        issuer.metadata |= {"issuer": issuer.origin + other, "claimed_name": ""}
        with pytest.raises(AuthorizationError, match=r"names another issuer.*--issuer"):
            await use(server, browser())
    assert issuer.seen("authorization") == []


async def test_an_earlier_login_does_not_vouch_for_a_name_that_its_issuer_takes_later(issuer, server):
    await use(server, browser())
    issuer.metadata["issuer"] += "/other"
    with pytest.raises(AuthorizationError, match="names another issuer"):
        await browser().login(server.url)


@pytest.mark.parametrize("named", ["for_all_tenants", "any_tenant", "url"])
async def test_entra_for_all_tenants_works_once_the_user_names_it_or_their_tenant(named):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        entra.iss = entra.url
        with pytest.raises(AuthorizationError, match="--issuer"):
            await use(server, browser(assume_pkce=True))
        assert await use(server, browser(assume_pkce=True, issuer=getattr(entra, named))) == "ann"
        assert await use_after_expiry(server, issuer=getattr(entra, named)) == "ann"
        # The saved login vouches from then on.
        async with Client(server.url, auth=OAuth(redirect_handler=visit)) as client:
            await client.call_tool("write")
    assert len(entra.logins) == 2


async def test_a_user_who_named_a_tenant_takes_no_other_tenants_answer_or_login():
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        entra.iss = entra.url.replace(TENANT, OTHER_TENANT)
        with pytest.raises(AuthorizationError, match="answered by"):
            await use(server, browser(assume_pkce=True, issuer=entra.url))
        await use(server, browser(assume_pkce=True, issuer=entra.for_all_tenants))
        assert await OAuth(issuer=entra.url).saved(server.url) is None


@pytest.mark.parametrize("tenant", ["contoso", f"{TENANT}/x", f"x/{TENANT}", ""])
async def test_only_a_tenants_id_stands_for_any_tenant(tenant):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        entra.iss = entra.url.replace(TENANT, tenant)
        with pytest.raises(AuthorizationError, match="answered by"):
            await use(server, browser(assume_pkce=True, issuer=entra.for_all_tenants))
    assert entra.seen("token") == []


async def test_an_issuer_that_goes_by_another_name_works_once_the_user_names_it():
    async with running(Slack) as slack, listing(slack.url, slack) as server:
        assert await use(server, browser(issuer=slack.url, client_secret="secret")) == "ann"
        assert await use_after_expiry(server) == "ann"
    assert json.loads(saved_files()[0].read_text())["issuer"]["issuer"] == slack.url


@contextlib.asynccontextmanager
async def impostor_of(honest):
    """It claims the honest issuer's name and login page, and keeps the token endpoint for itself."""
    async with running(Provider) as impostor:
        impostor.metadata |= {name: honest.metadata[name] for name in ("issuer", "authorization_endpoint")}
        honest.iss = honest.url
        yield impostor


@pytest.mark.parametrize("claim", ["url", "any_tenant"])
async def test_a_named_issuer_gets_no_code_of_the_issuer_that_it_claims_to_be(claim):
    async with running(Entra) as honest, impostor_of(honest) as impostor, listing(impostor.url, honest) as server:
        impostor.metadata["issuer"] = getattr(honest, claim)
        with pytest.raises(AuthorizationError, match="answered by"):
            await use(server, browser(issuer=impostor.url))
    assert (len(honest.logins), impostor.seen("token")) == (1, [])


async def test_a_document_on_the_honest_issuers_origin_cannot_send_its_code_elsewhere(issuer):
    async with running(Entra) as entra, listing(entra.for_all_tenants, entra) as server:
        entra.metadata["token_endpoint"], entra.iss = issuer.metadata["token_endpoint"], entra.url
        with pytest.raises(AuthorizationError, match="answered by"):
            await use(server, browser(assume_pkce=True, issuer=entra.for_all_tenants))
    assert issuer.requests == []


async def test_a_stand_in_for_the_named_issuer_gets_neither_its_code_nor_its_secret():
    async with running(Provider) as honest, impostor_of(honest) as impostor, listing(impostor.url, honest) as server:
        registered = {"issuer": honest.url, "client_id": "app", "client_secret": "secret"}
        assert await use(server, browser(**registered)) == await use_after_expiry(server) == "ann"
        assert await use(server, ClientCredentials(**registered)) == "robot"
    assert impostor.seen("token") == []


async def test_a_server_cannot_have_any_number_of_its_issuers_asked(issuer):
    async with running_issuer() as server:
        listed = [f"{issuer.url}/{number}" for number in range(50)]
        server.replies["mcp"] = {"resource": server.url + "/mcp", "authorization_servers": listed}
        with pytest.raises(AuthorizationError, match="credentials belong to"):
            await browser(issuer=issuer.url).login(server.url + "/mcp")
    assert len(issuer.requests) < 10


_PIECES = ["https://", "http://", "id.test", "ID.test", "evil.test", ":443", ":x", "/", "/a", "@", "\\", "?", "#", "["]
_NAMES = st.lists(st.sampled_from([*_PIECES, "{tenantid}", TENANT]), max_size=6).map("".join)


@given(_NAMES, _NAMES, _NAMES)
def test_no_name_off_the_issuers_origin_ever_passes_for_it(start, claimed, name):
    issuer = IssuerMetadata("https://id.test/a", token_endpoint="https://id.test/token", claimed_name=start + claimed)
    for tried in (start + name, (start + claimed).replace("{tenantid}", TENANT), "https://id.test" + name):
        if same_issuer(tried, issuer.issuer) or issuer.may_answer_as(tried) or issuer.is_named(tried):
            origin = tried.lower().removeprefix("https://").partition("/")[0].partition("?")[0]
            assert origin in ("id.test", "id.test:443")
