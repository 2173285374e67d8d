from briskmcp import Client
from tests.gateway.rig import tool_names
from tests.support.docs import runs
from tests.support.processes import eventually


@runs("docs/gateway.md", "briskmcp gateway")
async def test_the_manuals_gateway_keeps_closing_a_sprint_for_the_lead(example, tmp_path):
    example.replace("--port 8000", "--port {port}")
    with example.serving(env={"AUDIT_LOG": tmp_path / "audit.jsonl"}) as gateway:
        async with Client(gateway.url, auth="lead-secret") as lead, Client(gateway.url, auth="agent-secret") as agent:
            everything = await eventually(lambda: tool_names(lead), 90)
            assert set(everything) - set(await tool_names(agent)) == {"tracker__close_sprint"}
