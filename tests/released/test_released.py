"""Today's code opens whole what each release has stored."""

import asyncio
import json
import shutil

import pytest
import redis

from briskmcp import Client, Host, OAuth
from tests.auth.conftest import own_logins  # noqa: F401
from tests.auth.issuer import saved_files, whoami
from tests.released.parties import HERE, Caller, answer_to, gateway_config, login_parties, tokens_for, use_gateway
from tests.released.shop import BASKET, shop
from tests.support.processes import eventually, redis_server, run, valkey_server
from tests.support.programs import BRISKMCP
from tests.support.wire import serving, text_of

INTERVIEW = {"result": ["packed tea by released", "Rue d'Été", "Oslo", "sent by today"]}


@pytest.fixture(params=sorted(path.parent.name for path in HERE.glob("*/store.db")))
def release(request):
    return HERE / request.param


@pytest.fixture(params=["sqlite", "redis", "valkey"])
def store(request, release, tmp_path):
    """The URL of a copy of the release's store."""
    if request.param == "sqlite":
        yield f"sqlite:///{shutil.copy(release / 'store.db', tmp_path)}"
        return
    with redis_server() if request.param == "redis" else valkey_server() as server:
        connection = redis.Connection(host="127.0.0.1", port=server.port, encoding="latin-1")
        for line in (release / "redis.jsonl").read_text().splitlines():
            connection.send_command(*json.loads(line))
            connection.read_response()  # it raises a refusal
        connection.disconnect()
        yield server.url


@pytest.fixture
def given(release, store):
    """What the release gave to the clients of that store."""
    return json.loads((release / ("sqlite.json" if store.startswith("sqlite") else "redis.json")).read_text())


@pytest.fixture
async def ann(store, http):
    async with serving(shop(store, "today")) as url:
        yield Caller(http, url)


@pytest.fixture
def bob(ann):
    return Caller(ann.http, ann.url, "bob")


async def test_a_handle_has_its_value_for_its_owner_only(given, ann, bob):
    assert (await bob.call("add_item", basket=given["handle"], item="salt"))["isError"]
    basket = (await ann.call("add_item", basket=given["handle"], item="jam"))["structuredContent"]
    assert basket == {**BASKET, "items": {**BASKET["items"], "jam": 1}}


async def test_a_task_that_had_ended_reads_as_it_did_for_its_owner_only(given, ann, bob):
    for name in ("finished", "refused", "cancelled"):
        before = given["tasks"][name]
        now = await ann.result("tasks/get", taskId=before["taskId"])
        members = ("taskId", "status", "statusMessage", "createdAt", "lastUpdatedAt", "ttlMs", "result")
        assert [now.get(member) for member in members] == [before.get(member) for member in members]
        assert "error" in await bob.reply("tasks/get", taskId=before["taskId"])
    assert given["tasks"]["finished"]["result"]["structuredContent"] == BASKET


async def test_a_waiting_task_takes_its_answer_and_keeps_its_earlier_steps_and_answers(given, ann):
    before = given["tasks"]["waiting"]
    assert (await ann.task(before["taskId"], "input_required"))["inputRequests"] == before["inputRequests"]
    await ann.result("tasks/update", taskId=before["taskId"], inputResponses=answer_to(before, "Oslo"))
    assert (await ann.task(before["taskId"], "completed"))["result"]["structuredContent"] == INTERVIEW


async def test_an_interrupted_task_goes_on_as_its_caller_after_its_last_step(given, ann):
    task = await ann.task(given["tasks"]["interrupted"]["taskId"], "completed")
    assert task["result"]["structuredContent"]["result"] == ["mixed bread by released", "baked by today", "ann", "buy"]


async def test_an_interrupted_task_without_replay_fails_and_is_not_run_again(given, ann):
    task = await ann.task(given["tasks"]["not replayable"]["taskId"], "failed")
    assert (task["status"], task["error"]["code"]) == ("failed", -31410)


async def test_sealed_state_opens_with_its_steps_and_answers_for_its_owner_only(given, ann, bob):
    retry = {"requestState": given["asking"]["requestState"], "inputResponses": answer_to(given["asking"], "Oslo")}
    call = {"name": "send_now", "arguments": {"item": "tea"}, **retry}
    assert "error" in await bob.reply("tools/call", **call)
    assert (await ann.result("tools/call", **call))["structuredContent"] == INTERVIEW


async def test_an_older_clients_session_keeps_its_log_level_and_subscription(given, ann, bob):
    session = given["sessions"]["kept"]
    assert (await bob.older(session, "ping")).status_code == 404
    async with ann.http.stream("GET", ann.url, headers=ann.older_headers(session)) as stream:
        event = asyncio.ensure_future(anext(line async for line in stream.aiter_lines() if "resources/updated" in line))

        async def is_heard():
            assert "restocking" in (await ann.older(session, "tools/call", name="restock", arguments={})).text
            return event.done()

        await eventually(is_heard)
    assert json.loads(event.result().removeprefix("data:"))["params"]["uri"] == "shop://stock"


async def test_an_older_clients_session_that_had_ended_stays_ended(given, ann):
    assert (await ann.older(given["sessions"]["ended"], "ping")).status_code == 404


async def test_pins_keep_what_was_approved_and_what_was_held_back(store, tmp_path):
    config = gateway_config(tmp_path, store, 2)
    held = (await run(*BRISKMCP, "gateway", config, "--held")).stdout.splitlines()
    assert [line for line in held if line.startswith("Held")] == ["Held back: files__changed", "Held back: files__new"]
    assert {'-  "description": "Reads a file",', r'+  "description": "Reads a file \u2709 and sends it",'} <= set(held)
    assert await use_gateway(config) == {"files__same": "Never changes", "files__reviewed": "After"}


async def test_an_audit_log_is_continued_in_lines_that_read_the_same(release, tmp_path):
    before = (release / "audit.jsonl").read_text("utf-8")
    shutil.copy(release / "audit.jsonl", tmp_path)
    await use_gateway(gateway_config(tmp_path, "memory://", 1))
    after = (tmp_path / "audit.jsonl").read_text("utf-8")
    assert after.startswith(before)
    old, new = (json.loads(text.splitlines()[-1]) for text in (before, after.removeprefix(before)))
    assert (old["name"], old["arguments"]) == ("same", {"path": "thé.txt"})
    assert {**old, "time": new["time"], "ms": new["ms"]}.items() <= new.items()


@pytest.fixture
async def logins(release, tmp_path):
    """The release's logins are in the state folder, and their servers take their tokens."""
    shutil.copytree(release / "logins", tmp_path / "state/briskmcp/logins")
    async with login_parties() as (issuer, holders, bearer, dpop):
        binding = {"jkt": json.loads((release / "logins.json").read_text())["thumbprint"]}
        holders.admit("ann")
        holders.admit("bob", cnf=binding)
        holders.admit("bob-again", cnf=binding)
        yield issuer, holders, bearer, dpop


async def test_saved_logins_work_with_no_word_to_their_issuer(logins):
    issuer, _, bearer, dpop = logins
    for server, user in ((bearer, "ann"), (dpop, "bob")):
        async with Client(server.url, auth=OAuth(interactive=False)) as client:
            assert await whoami(client) == user
    assert issuer.requests == []


async def test_a_saved_login_is_refreshed_with_its_client_and_key_and_stays_in_its_format(logins):
    issuer, holders, _, dpop = logins
    before = {path: json.loads(path.read_text()) for path in saved_files()}
    del holders.tokens["bob-access"]
    issuer.replies["token"] = tokens_for("bob-again", "DPoP")
    async with Client(dpop.url, auth=OAuth(interactive=False)) as client:
        assert await whoami(client) == "bob-again"
    (refresh,) = issuer.seen("token", refresh_token="bob-refresh", resource=dpop.url)
    assert refresh["headers"]["authorization"] == "Basic cmVnaXN0ZXJlZDppdHMtc2VjcmV0"  # registered:its-secret
    # The release may still be running beside today's code.
    renewed = dict.fromkeys(("access_token", "refresh_token", "obtained_at", "refresh_at"))
    after = {path: json.loads(path.read_text()) | renewed for path in saved_files()}
    assert after == {path: login | renewed for path, login in before.items()}


async def test_a_config_entry_goes_on_with_the_login_of_its_url(logins, tmp_path):
    _, _, bearer, _ = logins
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"url": bearer.url}}}))
    async with Host.from_config(config) as host, Client(host) as client:
        assert text_of(await client.call_tool("notes__whoami")) == "ann"
