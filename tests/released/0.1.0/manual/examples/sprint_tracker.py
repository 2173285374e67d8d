"""A small sprint tracker. Try it: briskmcp call examples/sprint_tracker.py sprint_report sprint=s1

The tickets live in this process; a real tracker would open its database in a lifespan.
"""

import asyncio
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, Field

from briskmcp import CacheHint, Context, MCPServer, ResourceNotFoundError, ToolError

mcp = MCPServer(
    "sprint-tracker",
    version="1.0.0",
    instructions="Tracks tickets in sprints. The current sprint is s1.",
    cache_hints={
        method: CacheHint(ttl_ms=60_000, scope="public")
        for method in ("server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list")
    },
)


class Status(StrEnum):
    TODO = "todo"
    DOING = "doing"
    DONE = "done"


class Ticket(BaseModel):
    id: int
    title: str
    points: int
    status: Status = Status.TODO
    sprint: str = "s1"


class Report(BaseModel):
    sprint: str
    done_points: int
    open_points: int
    open_tickets: list[str]


class Confirm(BaseModel):
    move_to: str = Field("s2", description="The sprint that takes the open tickets")


TICKETS = {
    ticket.id: ticket
    for ticket in [
        Ticket(id=1, title="Sign in with a passkey", points=5, status=Status.DONE),
        Ticket(id=2, title="Export the board as CSV", points=3, status=Status.DONE),
        Ticket(id=3, title="Dark theme", points=2, status=Status.DOING),
        Ticket(id=4, title="Search across sprints", points=8),
        Ticket(id=5, title="Fix the burndown's weekends", points=1, status=Status.DONE),
        Ticket(id=6, title="Keyboard shortcuts", points=3),
    ]
}


def tickets_of(sprint: str) -> list[Ticket]:
    found = [ticket for ticket in TICKETS.values() if ticket.sprint == sprint]
    if not found:
        raise ToolError(f"No sprint {sprint!r}. The sprints are: {', '.join(sorted(sprints()))}")
    return found


def sprints() -> set[str]:
    return {ticket.sprint for ticket in TICKETS.values()}


@mcp.tool(annotations={"readOnlyHint": True})
async def list_tickets(sprint: str = "s1", status: Status | None = None) -> list[Ticket]:
    """List a sprint's tickets.

    Args:
        sprint: The sprint's name.
        status: Only tickets with this status.
    """
    return [ticket for ticket in tickets_of(sprint) if status in (None, ticket.status)]


@mcp.tool
async def add_ticket(ctx: Context, title: str, points: Annotated[int, Field(ge=1, le=13)] = 1) -> Ticket:
    """Add a ticket to the current sprint.

    Args:
        title: What is to be done.
        points: The estimate, from 1 to 13.
    """
    ticket = Ticket(id=max(TICKETS) + 1, title=title, points=points)
    TICKETS[ticket.id] = ticket
    await ctx.notify_resource_updated("sprint://current")
    return ticket


@mcp.tool(annotations={"readOnlyHint": True})
async def sprint_report(sprint: str, ctx: Context) -> Report:
    """Go through a sprint's tickets and sum them up."""
    tickets = tickets_of(sprint)
    for number, ticket in enumerate(tickets, 1):
        await asyncio.sleep(0.2)  # stands for a slow look-up
        await ctx.report_progress(number, total=len(tickets), message=ticket.title)
    unfinished = [ticket for ticket in tickets if ticket.status != Status.DONE]
    open_points = sum(ticket.points for ticket in unfinished)
    return Report(
        sprint=sprint,
        done_points=sum(ticket.points for ticket in tickets) - open_points,
        open_points=open_points,
        open_tickets=[ticket.title for ticket in unfinished],
    )


@mcp.tool(annotations={"destructiveHint": True})
async def close_sprint(sprint: str, ctx: Context) -> str:
    """Close a sprint, after asking the user where its open tickets go."""
    unfinished = [ticket for ticket in tickets_of(sprint) if ticket.status != Status.DONE]
    answer = await ctx.elicit(f"Close {sprint} and move its {len(unfinished)} open tickets?", Confirm)
    if answer.action != "accept":
        return f"{sprint} stays open."
    for ticket in unfinished:
        ticket.sprint = answer.data.move_to
    await ctx.notify_resource_updated("sprint://current")
    return f"Closed {sprint}; {len(unfinished)} tickets moved to {answer.data.move_to}."


@mcp.resource("sprint://current", mime_type="text/markdown")
async def current_sprint() -> str:
    """The current sprint as a checklist."""
    return "\n".join(f"- [{'x' if t.status == Status.DONE else ' '}] #{t.id} {t.title}" for t in tickets_of("s1"))


@mcp.resource("ticket://{id}", mime_type="application/json", ttl=5)
async def ticket(id: int) -> Ticket:
    """One ticket."""
    if id not in TICKETS:
        raise ResourceNotFoundError(f"No ticket {id}")
    return TICKETS[id]


@mcp.prompt
async def retrospective(sprint: str) -> str:
    """Start a retrospective.

    Args:
        sprint: The sprint to look back on.
    """
    lines = "\n".join(f"- {t.title} ({t.points} points, {t.status})" for t in tickets_of(sprint))
    return f"Lead a short retrospective of sprint {sprint}. Its tickets:\n{lines}"


@mcp.completion
async def suggest(ref, argument, context):
    choices = sorted(sprints()) if argument.name == "sprint" else map(str, TICKETS)
    return [choice for choice in choices if choice.startswith(argument.value)]


if __name__ == "__main__":
    mcp.run()
