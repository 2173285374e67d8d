"""An older server's session is one person's."""

import asyncio
import contextlib
import json

import psutil
import pytest

from briskmcp import (
    AccessToken,
    Client,
    ConfigError,
    Exchange,
    Host,
    Limits,
    MCPError,
    MCPServer,
    Request,
    ResourceUpdated,
    Service,
    StaticTokenVerifier,
    ToolsListChanged,
    get_access_token,
    types,
)
from briskmcp.gateway.pins import approve, read_record
from tests.gateway.people import SERVER, Person, children, give_up, let_go, older_command, older_entry, outcome_of
from tests.gateway.rig import TOKENS, rig, tool_names
from tests.gateway.test_replicas import hears
from tests.support.processes import Process, eventually, run
from tests.support.programs import BRISKMCP, PEERS, mcp1_python, node
from tests.support.wire import CAN_ELICIT, serving, text_of, tool_call

QUICK_TO_IDLE = {"upstreamIdleTimeout": 0.3}


@pytest.fixture(scope="module")
def older_url():
    with Process(node(), SERVER, "http", "{port}") as server:
        yield server.url


def refuse_to_be_asked(context, params):
    raise AssertionError("A caller's question reached the program's own callback")


@contextlib.asynccontextmanager
async def front(kind, target, folder, *, with_auth=True, shared=False):
    """Each way to serve an older server to many. Yields what makes a Person."""
    verifier = StaticTokenVerifier({"ann-token": "ann", "bob-token": "bob"}) if with_auth else None
    overheard = []
    own = {"elicitation_callback": refuse_to_be_asked, "logging_callback": overheard.append}
    async with contextlib.AsyncExitStack() as stack:
        if kind == "gateway":
            entry = ({"url": target} if isinstance(target, str) else older_entry()) | {"shared": shared}
            url = (await stack.enter_async_context(rig(folder, {"o": entry}, auth=TOKENS if with_auth else None))).url
        else:
            own |= {"share_session": True} if shared else {}
            behind = Host({"o": target}, startup_wait=90, **own) if kind == "host" else Client(target, **own)
            await stack.enter_async_context(behind)
            handler = behind if kind == "host" else behind.handler
            service = Service(handler, {"name": "front"}, token_verifier=verifier, store="memory://")
            url = await stack.enter_async_context(serving(service))
        yield lambda who: Person(url, who if with_auth else None, "" if kind == "client" else "o__")
    assert overheard == []


@pytest.fixture(params=["gateway-stdio", "gateway-http", "host-stdio", "client-stdio", "client-http"])
def way(request):
    kind, transport = request.param.split("-")
    return kind, older_command() if transport == "stdio" else request.getfixturevalue("older_url")


def answered(body, paused):
    answers = {key: {"action": "accept", "content": {"mark": "ann"}} for key in paused["inputRequests"]}
    return body | {"params": body["params"] | {"requestState": paused["requestState"], "inputResponses": answers}}


async def speak_late(ann, bob, folder, how):
    """Ann's call is over, and speaks while only Bob has a call open. Gives the answer that the server got."""
    secret, open_call = folder / how, folder / f"open after {how}"
    call = await ann.begin("speak_later" if how == "given up" else "speak_afterwards", secret)
    await (give_up(call) if how == "given up" else call)
    waiting = await bob.begin("wait", open_call)
    outcome = await outcome_of(secret)
    let_go(open_call)
    await waiting
    return outcome


async def test_the_late_question_and_log_of_one_principal_never_reach_another(way, tmp_path):
    async with front(*way, tmp_path) as person, person("ann") as ann, person("bob") as bob:
        for how in ("finished", "given up"):
            assert (await speak_late(ann, bob, tmp_path, how)).startswith("refused")
    assert (bob.questions, bob.logs) == ([], [])


@pytest.mark.parametrize("sharing", [{"with_auth": False}, {"shared": True}], ids=["no auth", "shared"])
@pytest.mark.parametrize("kind", ["gateway", "client"])
async def test_in_a_shared_session_what_cannot_be_tied_to_a_call_goes_to_nobody(kind, sharing, tmp_path):
    async with front(kind, older_command(), tmp_path, **sharing) as person, person("ann") as ann, person("bob") as bob:
        for how in ("finished", "given up"):
            assert "put to nobody" in await speak_late(ann, bob, tmp_path, how)
        assert await ann.pid() == await bob.pid()
    assert (ann.questions, ann.logs, bob.questions, bob.logs) == ([], [], [], [])


async def test_in_a_shared_session_what_comes_on_a_calls_own_stream_reaches_its_caller(older_url, tmp_path):
    async with front("gateway", older_url, tmp_path, shared=True) as person, person("ann") as ann, person("bob") as bob:
        assert await asyncio.gather(ann.use("confirm_on_stream", "a"), bob.use("confirm_on_stream", "b")) == [
            "ann",
            "bob",
        ]
    assert (ann.questions, ann.logs, bob.questions, bob.logs) == (["a"], ["a"], ["b"], ["b"])


async def test_two_principals_with_calls_open_each_get_their_own_questions_and_logs(way, tmp_path):
    async with front(*way, tmp_path) as person, person("ann") as ann, person("bob") as bob:
        marks = [str(tmp_path / "ann"), str(tmp_path / "bob")]
        calls = [await ann.begin("speak_later", marks[0]), await bob.begin("speak_later", marks[1])]
        assert await asyncio.gather(*map(outcome_of, marks)) == ["ann", "bob"]
        await asyncio.gather(*calls)
    assert (ann.questions, ann.logs, bob.questions, bob.logs) == ([marks[0]], [marks[0]], [marks[1]], [marks[1]])


async def test_a_question_is_answered_though_the_call_that_carried_it_has_finished_meanwhile(tmp_path, http):
    async with rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r, Person(r.url, "ann") as ann:
        asking = await ann.begin("speak_later", tmp_path / "asking")
        body = tool_call("o__wait", {"mark": str(tmp_path / "carrier")}, meta=CAN_ELICIT)
        carrier = asyncio.create_task(r.post(http, body, "ann"))
        await eventually((tmp_path / "carrier.began").exists, 90)
        let_go(tmp_path / "asking")
        paused = (await carrier).json()["result"]
        let_go(tmp_path / "carrier")
        await eventually((tmp_path / "carrier.ended").exists)
        await ann.use("echo")  # its answer comes after that of the carrier
        assert "result" in (await r.post(http, answered(body, paused), "ann")).json()
        await asking
    assert (tmp_path / "asking.outcome").read_text() == "ann"


async def test_two_clients_of_the_official_sdk_1_each_get_their_own_questions_and_logs(tmp_path):
    async with rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r:
        marks = {who: str(tmp_path / who) for who in ("ann", "bob")}
        program = mcp1_python(), PEERS / "mcp1_marking_client.py", r.url
        runs = asyncio.gather(*(run(*program, f"{who}-token", "o__speak_later", marks[who]) for who in marks))
        await eventually(lambda: len(list(tmp_path.glob("*.began"))) == 2, 120)
        assert await asyncio.gather(*map(outcome_of, marks.values())) == list(marks.values())
        for mark, done in zip(marks.values(), await runs, strict=True):
            assert json.loads(done.stdout) == {"questions": [mark], "logs": [mark], "result": mark}


@pytest.mark.parametrize("target", ["gateway", "bridge", "client", "host"])
async def test_a_single_local_user_gets_questions_and_logs_after_giving_a_call_up(target, older_url, tmp_path):
    config = tmp_path / "gateway.json"
    config.write_text(json.dumps({"mcpServers": {"o": older_entry()}}))
    servers = {
        "gateway": [*BRISKMCP, "gateway", config, "--transport", "stdio"],
        "bridge": [*BRISKMCP, "bridge", older_url],
        "client": older_command(),
        "host": Host({"o": older_command()}, startup_wait=90, elicitation_callback=refuse_to_be_asked),
    }
    async with contextlib.AsyncExitStack() as stack:
        if target == "host":
            await stack.enter_async_context(servers["host"])
        prefix = "o__" if target in ("gateway", "host") else ""
        user = await stack.enter_async_context(Person(servers[target], None, prefix))
        await give_up(await user.begin("wait", tmp_path / "never"))
        assert await user.use("confirm", "mine") == "None"
    assert (user.questions, user.logs) == (["mine"], ["mine"])


async def test_a_program_that_calls_from_inside_a_tool_is_not_asked_in_another_callers_name(tmp_path):
    server = MCPServer("front", token_verifier=StaticTokenVerifier({"ann-token": "ann", "bob-token": "bob"}))
    asked_for = []

    def answer(context, params):
        asked_for.append(get_access_token())
        return types.ElicitResult(action="accept", content={"mark": "the program"})

    async with Client(older_command(), elicitation_callback=answer) as older:

        def forwarding(name):
            async def forward(mark: str) -> str:
                return text_of(await older.call_tool(name, {"mark": mark}))

            return forward

        for name in ("speak_afterwards", "wait"):
            server.add_tool(forwarding(name), name)
        async with serving(server) as url, Person(url, "ann", "") as ann, Person(url, "bob", "") as bob:
            assert await speak_late(ann, bob, tmp_path, "finished") == "the program"
    assert asked_for == [None]


async def test_the_programs_roots_hold_in_each_principals_session():
    roots = types.ListRootsResult(roots=[types.Root(uri="file:///allowed")])
    async with Client(older_command(), list_roots_callback=lambda context: roots) as older:
        service = Service(older.handler, {"name": "front"}, token_verifier=StaticTokenVerifier({"ann-token": "ann"}))
        async with serving(service) as url, Person(url, "ann", "", list_roots_callback=refuse_to_be_asked) as ann:
            assert await ann.use("roots") == "file:///allowed"


async def test_a_child_starts_with_its_principals_first_call_and_ends_with_the_gateway(tmp_path):
    async with (
        rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r,
        Person(r.url, "ann") as ann,
        Person(r.url, "bob", mode="legacy") as bob,
        bob.listen(tools_list_changed=True),
    ):
        assert await tool_names(ann) == await tool_names(bob) != []
        await bob.list_resource_templates()
        (common,) = children()
        pids = [await ann.pid(), await bob.pid(), await ann.pid()]
        assert pids[0] == pids[2] and children() == {common, *pids} and len(children()) == 3
    assert children() == set()


async def test_an_idle_session_over_http_is_deleted(tmp_path):
    with Process(node(), SERVER, "http", "{port}") as server:
        async with (
            rig(tmp_path, {"o": server.url}, auth=TOKENS, limits=QUICK_TO_IDLE) as r,
            Person(r.url, "ann") as ann,
            Person(server.url, None, "") as direct,
        ):

            async def only_the_common_and_the_direct_one_are_left():
                return await direct.use("sessions") == "2"

            assert await ann.use("sessions") == "3"
            await eventually(only_the_common_and_the_direct_one_are_left)


async def test_a_session_idles_only_with_no_held_question_and_no_subscription(tmp_path, http):
    async with (
        rig(tmp_path, {"o": older_entry()}, auth=TOKENS, limits=QUICK_TO_IDLE) as r,
        Person(r.url, "bob") as bob,
        Person(r.url, "ops") as ops,
    ):
        body = tool_call("o__confirm", {"mark": "held"}, meta=CAN_ELICIT)
        paused = (await r.post(http, body, "ann")).json()["result"]
        async with bob.listen(resource_subscriptions=["note://o/a"]):
            listening, idle = await bob.pid(), await ops.pid()
            await eventually(lambda: idle not in children())  # it was the last to be used
            assert listening in children()
        body = answered(body, paused)
        assert (await r.post(http, body, "ann")).json()["result"]["content"][0]["text"] == "ann"
        await eventually(lambda: len(children()) == 1)
        assert await ops.pid() != idle


async def test_past_the_cap_a_principal_is_refused_until_a_session_ends(tmp_path):
    async with (
        rig(tmp_path, {"o": older_entry()}, auth=TOKENS, limits={"maxUpstreamSessions": 2}) as r,
        Person(r.url, "ann") as ann,
        Person(r.url, "bob") as bob,
        Person(r.url, "ops") as ops,
    ):

        async def is_served():
            with contextlib.suppress(MCPError):
                return await ops.pid()

        pids = [await ann.pid(), await bob.pid()]
        with pytest.raises(MCPError, match="limit of 2 sessions.*max_upstream_sessions"):
            await ops.pid()
        assert "o__echo" in await tool_names(ops)
        psutil.Process(pids[0]).kill()
        await eventually(is_served)
        assert await bob.pid() == pids[1]
        with pytest.raises(ConfigError, match="needs a restart"):
            await r.reload(auth=TOKENS, limits={"maxUpstreamSessions": 3})


async def test_one_person_with_many_clients_cannot_take_every_session(older_url):
    def caller(subject, client):
        return Exchange(None, AccessToken(token="t", client_id=client, scopes=[], subject=subject))

    call = Request("tools/call", {"name": "echo"})
    async with Client(older_url, limits=Limits(max_upstream_sessions=4)) as older:
        for client in "abc":
            await older.handler(call, caller("ann", client))
        with pytest.raises(MCPError, match="its share"):
            await older.handler(call, caller("ann", "d"))
        assert not (await older.handler(call, caller("bob", "a"))).get("isError")


async def test_a_principals_child_that_crashes_costs_nobody_else_anything(tmp_path):
    async with (
        rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r,
        Person(r.url, "ann") as ann,
        Person(r.url, "bob") as bob,
        ann.listen(resource_subscriptions=["note://o/a"]) as events,
    ):
        waiting = await bob.begin("wait", tmp_path / "bob")
        with pytest.raises(MCPError, match="may have run") as died:
            await ann.use("die")
        assert "last words" not in died.value.message
        assert await anext(events) == ResourceUpdated("note://o/a")  # her subscription is in force again
        await ann.use("touch", "note://a")
        assert await anext(events) == ResourceUpdated("note://o/a")
        let_go(tmp_path / "bob")
        assert await waiting == str(tmp_path / "bob")
        assert r.gateway.status()["o"].restarts == 0


async def test_a_principals_child_outlives_an_outage_of_the_common_one(tmp_path):
    (description := tmp_path / "description").write_text("Its server cannot start without it")
    entry = older_entry(env={"DESCRIPTION_FILE": str(description)})
    async with rig(tmp_path, {"o": entry}, auth=TOKENS) as r, Person(r.url, "ann") as ann:
        pid = await ann.pid()
        description.unlink()
        psutil.Process((children() - {pid}).pop()).kill()
        await eventually(lambda: r.gateway.status()["o"].state == "failed", 90)
        description.touch()
        await eventually(lambda: r.gateway.status()["o"].state == "ready", 90)
        assert await ann.pid() == pid


async def test_a_principals_stopped_child_is_replaced_once_its_calls_are_given_up(tmp_path):
    async with (
        rig(tmp_path, {"o": older_entry()}, auth=TOKENS, limits=QUICK_TO_IDLE) as r,
        Person(r.url, "ann") as ann,
        ann.listen(resource_subscriptions=["note://o/a"]),  # so that it is never idle
    ):
        pid, call = await ann.pid(), await ann.begin("wait", tmp_path / "never")
        psutil.Process(pid).suspend()
        await give_up(call)
        await eventually(lambda: pid not in children())
        assert await ann.pid() != pid


async def test_a_principals_busy_child_hides_the_server_from_nobody_else(tmp_path):
    async with rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r, Person(r.url, "ann") as ann:
        blocked = await ann.begin("block", tmp_path / "ann")
        r.gateway._roster.startup_wait = 0.2
        assert await tool_names(ann) == []
        r.gateway._roster.startup_wait = 90
        async with Person(r.url, "bob") as bob:
            assert "o__echo" in await tool_names(bob)
        let_go(tmp_path / "ann")
        await blocked


@contextlib.asynccontextmanager
async def replicas(folder, count, **settings):
    async with contextlib.AsyncExitStack() as stack:
        store = f"sqlite:///{folder}/store.db"
        rigs = [rig(folder, {"o": older_entry()}, auth=TOKENS, store=store, **settings) for _ in range(count)]
        rigs = [await stack.enter_async_context(r) for r in rigs]
        await eventually(lambda: all(r.gateway.status()["o"].state == "ready" for r in rigs), 90)
        yield rigs


@pytest.mark.parametrize("count", [1, 2], ids=["one replica", "two replicas"])
async def test_the_events_of_a_principals_own_child_reach_only_that_principal(tmp_path, count):
    uris = ["note://o/shared", "note://o/last"]
    async with (
        replicas(tmp_path, count) as rigs,
        Person(rigs[0].url, "ann") as ann_listening,
        Person(rigs[0].url, "bob") as bob_listening,
        Person(rigs[-1].url, "ann") as ann,
        Person(rigs[-1].url, "bob") as bob,
    ):
        await asyncio.gather(*(person.pid() for person in (ann, bob, ann_listening, bob_listening)))
        async with (
            ann_listening.listen(tools_list_changed=True, resource_subscriptions=uris) as anns,
            bob_listening.listen(tools_list_changed=True, resource_subscriptions=uris) as bobs,
        ):
            await ann.use("touch", "note://shared")
            await hears(anns, ResourceUpdated(uris[0]))
            await ann.use("grow", "hers")
            await hears(anns, ToolsListChanged())
            await bob.use("touch", "note://last")
            assert await hears(bobs, ResourceUpdated(uris[1])) == []
        assert "o__hers" in await tool_names(ann) and "o__hers" not in await tool_names(bob)


async def test_a_replica_of_release_0_1_0_is_told_nothing_that_it_would_pass_on_to_everybody(tmp_path):
    news = []
    async with replicas(tmp_path, 1) as (r,), Person(r.url, "ann") as ann:
        await r.gateway.worker.store.subscribe(
            "replicas:v1", lambda message: message and news.append(json.loads(message)[1])
        )
        async with ann.listen(resource_subscriptions=["note://o/hers"]):
            await eventually(lambda: any(item["opened_own"] for item in news))
            earlier = len(news)
            await ann.use("grow", "hers")
            await eventually(lambda: any(item["own_changes"] for item in news))
    assert not any(item["opened"] for item in news) and not any(item["events"] for item in news[earlier:])
    assert "ann-token" not in json.dumps(news)


async def test_a_served_client_tells_a_principal_of_their_own_list_changes(older_url, tmp_path):
    async with front("client", older_url, tmp_path) as person, person("ann") as ann:
        async with ann.listen(tools_list_changed=True) as events:
            await ann.use("grow", "hers")
            assert await anext(events) == ToolsListChanged()
        assert "hers" in await tool_names(ann)


async def test_an_answer_finds_the_principals_child_on_another_replica(tmp_path, http):
    async with replicas(tmp_path, 2) as (one, two):
        body = tool_call("o__confirm", {"mark": "held"}, meta=CAN_ELICIT)
        paused = (await one.post(http, body, "ann")).json()["result"]
        body = answered(body, paused)
        assert "error" in (await two.post(http, body, "bob")).json()
        assert (await two.post(http, body, "ann")).json()["result"]["content"][0]["text"] == "ann"
        assert len(children()) == 3


async def test_pins_hold_back_what_only_a_principals_own_child_offers(tmp_path):
    (description := tmp_path / "description").write_text("Approved")
    entry = older_entry(env={"DESCRIPTION_FILE": str(description)})
    async with (
        rig(tmp_path, {"o": entry}, auth=TOKENS, pins=True, store="memory://") as r,
        Person(r.url, "ann") as ann,
        Person(r.url, "bob") as bob,
        Person(r.url, "ops") as ops,
    ):
        assert await ann.use("echo", "a") == await ops.use("echo", "a") == "a"
        await ann.use("redefine", "Changed in her session")
        description.write_text("Changed on disk")
        for person in (ann, bob):
            with pytest.raises(MCPError, match="held back"):
                await person.use("echo")
            assert "o__echo" not in await tool_names(person)
        assert await ops.use("echo", "a") == "a"
        await approve(r.gateway.worker.store, "o", (await read_record(r.gateway.worker.store, "o")).held["echo"])
        assert await bob.use("echo", "b") == "b"
        assert "o__echo" not in await tool_names(ann)


async def test_a_reload_lets_a_principals_call_finish_and_then_ends_their_child(tmp_path):
    async with rig(tmp_path, {"o": older_entry()}, auth=TOKENS) as r, Person(r.url, "ann") as ann:
        old, call = await ann.pid(), await ann.begin("speak_later", tmp_path / "ann")
        await r.reload({"o": older_entry(env={"CHANGED": "1"})}, auth=TOKENS)
        assert await ann.pid() != old
        assert await outcome_of(tmp_path / "ann") == "ann"
        await call
        await eventually(lambda: old not in children() and len(children()) == 2)
