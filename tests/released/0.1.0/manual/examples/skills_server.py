"""Serves the skills in the folder beside it.

Try it: briskmcp read examples/skills_server.py skill://plan-sprint/SKILL.md
"""

from pathlib import Path

from briskmcp import CacheHint, MCPServer

LISTS = ("server/discover", "skills/list", "tools/list", "prompts/list", "resources/list", "resources/templates/list")

mcp = MCPServer(
    "sprint-skills",
    version="1.0.0",
    instructions="Before planning a sprint, load skill://plan-sprint/SKILL.md.",
    cache_hints={method: CacheHint(ttl_ms=60_000, scope="public") for method in LISTS},
)
mcp.add_skills(Path(__file__).with_name("skills"))

if __name__ == "__main__":
    mcp.run()
