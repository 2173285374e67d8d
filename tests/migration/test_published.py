"""Published servers give the same tools and results after `briskmcp migrate --write` as before it."""

import os
import subprocess

import pytest

from tests.migration.published import atlassian, jira
from tests.migration.published.rig import migrated
from tests.support.processes import Process
from tests.support.programs import program
from tests.support.wire import serving

pytestmark = pytest.mark.timeout(400)  # each starts several large programs


def texts(outcomes):
    return "\n".join(outcome.get("text") or outcome.get("failed") or "" for outcome in outcomes)


async def test_the_time_server(tmp_path):
    move = await migrated(tmp_path, "mcp2", "mcp_server_time", "mcp_server_time:main")

    async def use(caller):
        now = await caller.client.call_tool("get_current_time", {"timezone": "Asia/Tokyo"})
        caller.note({"text": now.structured_content["datetime"][-6:]})
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Kathmandu"}
        converted = (await caller.client.call_tool("convert_time", {"time": "09:30", **zones})).structured_content
        # The rest is today's date, which may change between the two.
        caller.note({"text": f"{converted['target']['datetime'][11:]} {converted['time_difference']}"})
        await caller.call("convert_time", time="25:00", **zones)
        await caller.call("get_current_time", timezone="Mars/Olympus")
        await caller.call("no_such_tool")

    outcomes = await move.compare(lambda side: side.stdio("--local-timezone", "Europe/Oslo"), use)
    assert texts(outcomes).startswith("+09:00\n15:15:00+05:45 +5.75h\nInvalid time format")


async def test_the_git_server(tmp_path):
    move = await migrated(tmp_path, "mcp2", "mcp_server_git", "mcp_server_git:main")
    person = {"NAME": "Ada", "EMAIL": "ada@example.com", "DATE": "2026-01-02T03:04:05 +0000"}
    env = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in person.items()}
    for side in (move.before, move.after):
        subprocess.run([program("git"), "init", "-q", "-b", "main", side.folder / "repository"], check=True)

    async def use(caller):
        def git(command, **arguments):
            return caller.call(f"git_{command}", repo_path=str(caller.folder / "repository"), **arguments)

        (notes := caller.folder / "repository/notes.txt").write_text("één\n", "utf-8")
        await git("status")
        await git("add", files=["notes.txt"])
        await git("commit", message="Begin")
        await git("create_branch", branch_name="topic", base_branch=None)
        await git("checkout", branch_name="topic")
        notes.write_text("één\ntwee\n", "utf-8")
        await git("diff_unstaged", context_lines=0)
        await git("add", files=["."])
        await git("diff_staged")
        await git("reset")
        await git("diff", target="main")
        await git("log", max_count=1)
        await git("show", revision="HEAD")
        await git("branch", branch_type="local")
        await git("checkout", branch_name="missing")
        await caller.call("git_status", repo_path=str(caller.folder))
        await caller.call("no_such_tool")

    outcomes = await move.compare(lambda side: side.stdio("--repository", "repository", env=env), use)
    assert "+twee" in texts(outcomes) and ["failed" in outcome for outcome in outcomes].count(True) == 3


async def test_the_sqlite_server(tmp_path):
    move = await migrated(tmp_path, "mcp1", "mcp_server_sqlite", "mcp_server_sqlite:main")

    async def use(caller):
        await caller.call("create_table", query="CREATE TABLE pets (name TEXT, age INTEGER)")
        await caller.call("write_query", query="INSERT INTO pets VALUES ('Mia', 3)")
        await caller.call("read_query", query="SELECT * FROM pets")
        await caller.call("read_query", query="SELECT colour FROM pets")
        await caller.call("list_tables")
        await caller.call("describe_table", table_name="pets")
        await caller.call("append_insight", insight="Mia is the oldest")
        caller.note((await caller.client.read_resource("memo://insights")).contents[0].to_json())
        prompt = await caller.client.get_prompt("mcp-demo", {"topic": "pets"})
        caller.note({"text": prompt.description, "messages": [message.to_json() for message in prompt.messages]})

    said = texts(await move.compare(lambda side: side.stdio("--db-path", "pets.db"), use))
    assert "[{'name': 'Mia', 'age': 3}]" in said and "- Mia is the oldest" in said


async def test_the_markitdown_server(tmp_path):
    move = await migrated(tmp_path, "mcp2", "markitdown_mcp", "markitdown_mcp.__main__:main")

    async def use(caller):
        (table := caller.folder / "table.csv").write_text("city,sold\nOslo,3\n")
        for uri in ("data:text/html,<h1>Hello</h1>", table.as_uri(), table.with_name("missing.csv").as_uri()):
            await caller.call("convert_to_markdown", uri=uri)

    for start in (
        lambda side: side.stdio(),
        lambda side: side.http("--http", "--port", "{port}"),
        lambda side: side.http("--http", "--port", "{port}", path="/sse"),
    ):
        said = texts(await move.compare(start, use))
        assert "# Hello" in said and "| Oslo | 3 |" in said and "Could not read the resource" in said


async def test_the_word_server(tmp_path):
    move = await migrated(tmp_path, "mcp2", "word_document_server", "word_document_server.main:run_server")

    async def use(caller):
        def word(tool, **arguments):
            return caller.call(tool, filename="report.docx", **arguments)

        await word("create_document", title="Report")
        await word("add_heading", text="Sales", level=2)
        await word("add_paragraph", text="Oslo sold three.", bold=True)
        await word("add_table", rows=1, cols=2, data=[["Oslo", "3"]])
        await word("search_and_replace", find_text="three", replace_text="four")
        await word("find_text_in_document", text_to_find="oslo", match_case=False)
        await word("get_document_outline")
        await word("get_document_text")
        await word("delete_paragraph", paragraph_index=99)

    http = {"MCP_HOST": "127.0.0.1", "MCP_PORT": "{port}", "MCP_PATH": "/word", "MCP_SSE_PATH": "/events"}
    for start in (
        lambda side: side.stdio(),
        lambda side: side.http(env={"MCP_TRANSPORT": "streamable-http", **http}, path="/word"),
        lambda side: side.http(env={"MCP_TRANSPORT": "sse", **http}, path="/events"),
    ):
        assert "Sales\nOslo sold four." in texts(await move.compare(start, use))


@pytest.fixture
def two_memcacheds():
    as_user = ["-u", "root"] if os.geteuid() == 0 else []
    command = [program("memcached"), "-l", "127.0.0.1", "-p", "{port}", "-U", "0", "-m", "16", *as_user]
    with Process(*command) as first, Process(*command) as second:
        yield first, second


async def test_the_memcached_server(tmp_path, two_memcacheds):
    move = await migrated(tmp_path, "mcp2", "awslabs", "awslabs.memcached_mcp_server.main:main")

    async def use(caller):
        await caller.call("cache_set", key="city", value="Oslo", expire=600)
        await caller.call("cache_append", key="city", value="!")
        await caller.call("cache_add", key="city", value="Rome", expire=None)
        await caller.call("cache_set_many", mapping={"sold": 3, "left": 4}, expire=600)
        await caller.call("cache_incr", key="sold", value=2)
        await caller.call("cache_get_many", keys=["city", "sold"])
        await caller.call("cache_delete", key="city")
        await caller.call("cache_get", key="city")
        await caller.call("cache_get", key="no spaces")

    def start(side):
        return side.stdio(env={"MEMCACHED_PORT": str(two_memcacheds[side is move.after].port)})

    assert "{'city': b'Oslo!', 'sold': b'5'}" in texts(await move.compare(start, use))


async def test_the_atlassian_server(tmp_path):
    move = await migrated(tmp_path, "mcp1", "mcp_atlassian", "mcp_atlassian:main", atlassian.BY_HAND)

    async def use(caller):
        await caller.call("jira_get_issue", issue_key="OPS-1")
        await caller.call("jira_search", jql="project = OPS", limit=5)
        await caller.call("jira_get_issue", issue_key="OPS-2")
        await caller.call("jira_add_comment", issue_key="OPS-1", body="On my way")

    async with serving(jira.app) as url:
        env = {"JIRA_URL": url.removesuffix("/mcp"), "JIRA_PERSONAL_TOKEN": "operator", "TOOLSETS": "all"}
        said = texts(await move.compare(lambda side: side.stdio(env=env), use))
        assert "The lift is stuck" in said and "operator" in said and "On my way" in said

        http = ["--transport", "streamable-http", "--host", "127.0.0.1", "--port", "{port}", "--read-only"]
        said = texts(await move.compare(lambda side: side.http(*http, env=env), use, {"Authorization": "Token ada"}))
        assert "The lift is stuck" in said and "ada" in said and "operator" not in said and "On my way" not in said
