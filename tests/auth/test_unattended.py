import pytest
from starlette.responses import JSONResponse

from briskmcp import Client, ClientCredentials, EnterpriseLogin, WorkloadIdentity
from briskmcp.auth import AuthorizationError
from tests.auth.issuer import running_issuer, saved_files, whoami

ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"


async def test_a_workloads_file_is_read_anew_for_each_token(issuer, server, tmp_path):
    (path := tmp_path / "token").write_bytes(b"\xef\xbb\xbffirst\r\n")
    async with Client(server.url, auth=WorkloadIdentity(issuer=issuer.url, client_id="job", assertion=path)) as client:
        path.write_text("second")
        await client.call_tool("write")
    assert [(said["assertion"], said["scope"]) for said in issuer.seen("token")] == [
        ("first", "read"),
        ("second", "read write"),
    ]
    assert saved_files() == []


async def test_a_secret_goes_to_its_own_issuer_only(issuer, server):
    async with running_issuer() as own:
        auth = ClientCredentials(issuer=own.url, client_id="robot", client_secret="hidden")
        with pytest.raises(AuthorizationError, match="credentials belong to"):
            await Client(server.url, auth=auth).__aenter__()
    assert issuer.seen("token") == []
    assert "hidden" not in repr(auth)


async def test_a_refusal_is_reported_in_the_issuers_words_and_not_retried(issuer, server):
    issuer.replies["token"] = JSONResponse({"error": "invalid_client", "error_description": "Wrong\x1b[2J secret"}, 401)
    auth = ClientCredentials(issuer=issuer.url, client_id="robot", client_secret="s")
    with pytest.raises(AuthorizationError, match=r"invalid_client.*Wrong\\x1b"):
        await Client(server.url, auth=auth).__aenter__()
    assert len(issuer.seen("token")) == 1


async def test_an_employees_id_token_stays_with_the_company(issuer, server):
    async def id_token():
        return "the-id-token"

    async with running_issuer() as company:
        settings = {"idp_issuer": company.url, "idp_client_id": "desk", "id_token": id_token}
        auth = EnterpriseLogin(issuer=issuer.url, client_id="app", **settings)
        company.replies["token"] = {"access_token": "a-company-token", "token_type": "Bearer"}
        with pytest.raises(AuthorizationError, match="no identity assertion"):
            await Client(server.url, auth=auth).__aenter__()
        company.replies["token"] = {"access_token": "the-grant", "token_type": "N_A", "issued_token_type": ID_JAG}
        issuer.replies["token"] = {"access_token": issuer.token(server.url), "token_type": "Bearer"}
        async with Client(server.url, auth=auth) as client:
            assert await whoami(client) == "ann"
    assert company.seen("token", subject_token="the-id-token", audience=issuer.url, resource=server.url, scope="read")
    assert [said["assertion"] for said in issuer.seen("token")] == ["the-grant"]
    assert "the-id-token" not in repr(issuer.requests)


@pytest.mark.parametrize(("settings", "message"), [({}, "client_secret="), ({"private_key": "key.pem"}, "PEM text")])
def test_unusable_credentials_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        ClientCredentials(issuer="https://id.example.test", client_id="robot", **settings)
