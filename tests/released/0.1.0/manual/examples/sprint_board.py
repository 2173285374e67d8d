"""A sprint board as an MCP App. Try it: briskmcp dev examples/sprint_board.py

A host that shows apps draws sprint_board.html; any other gets the same board as text.
The tickets live in this process; a real board would open its database in a lifespan.
"""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel

from briskmcp import CacheHint, MCPServer, ToolError
from briskmcp.types import CallToolResult, TextContent

mcp = MCPServer(
    "sprint-board",
    version="1.0.0",
    instructions="Shows the current sprint as a board that the user can rearrange.",
    cache_hints={
        method: CacheHint(ttl_ms=60_000, scope="public")
        for method in ("server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list")
    },
)

BOARD = "ui://sprint-board/board.html"
mcp.add_app(
    BOARD,
    Path(__file__).with_suffix(".html"),
    name="sprint_board",
    description="The sprint's tickets in columns, with a burndown chart.",
    prefers_border=True,
)

Status = Literal["todo", "doing", "done"]


class Ticket(BaseModel):
    id: int
    title: str
    points: int
    status: Status = "todo"


class Board(BaseModel):
    sprint: str
    days: int
    open_points: list[int]  # at the start, then on each day up to today
    tickets: list[Ticket]


DAYS = 10
EARLIER_OPEN_POINTS = [29, 29, 27, 24, 24, 21]
TICKETS = {
    ticket.id: ticket
    for ticket in [
        Ticket(id=1, title="Sign in with a passkey", points=5, status="done"),
        Ticket(id=2, title="Export the board as CSV", points=3, status="done"),
        Ticket(id=3, title="Dark theme", points=2, status="doing"),
        Ticket(id=4, title="Search across sprints", points=8, status="doing"),
        Ticket(id=5, title="Skip weekends in the burndown", points=2, status="done"),
        Ticket(id=6, title="Keyboard shortcuts", points=3),
        Ticket(id=7, title="Escape <b> & <i> in titles", points=1),
        Ticket(id=8, title="Weekly summary by mail", points=5),
    ]
}


def current_board() -> CallToolResult:
    """The data for the app, and text for the model and for hosts that show no apps."""
    tickets = list(TICKETS.values())
    left = sum(ticket.points for ticket in tickets if ticket.status != "done")
    board = Board(sprint="Sprint 14", days=DAYS, open_points=[*EARLIER_OPEN_POINTS, left], tickets=tickets)
    lines = [f"{board.sprint}, day {len(EARLIER_OPEN_POINTS)} of {DAYS}: {left} points open."]
    for status in get_args(Status):
        names = [f"#{t.id} {t.title} ({t.points})" for t in tickets if t.status == status]
        lines.append(f"{status}: {', '.join(names) or 'nothing'}")
    return CallToolResult(content=[TextContent(text="\n".join(lines))], structured_content=board.model_dump())


@mcp.tool(app=BOARD, annotations={"readOnlyHint": True})
async def show_board() -> Annotated[CallToolResult, Board]:
    """Show the current sprint: its tickets by status, and the points that are still open."""
    return current_board()


@mcp.tool(app=BOARD, visibility=["app"], annotations={"idempotentHint": True, "destructiveHint": False})
async def move_ticket(id: int, status: Status) -> Annotated[CallToolResult, Board]:
    """Move a ticket to another column. The board's buttons call this.

    Args:
        id: The ticket's number.
        status: The column to move it to.
    """
    if id not in TICKETS:
        raise ToolError(f"No ticket {id}")
    TICKETS[id].status = status
    return current_board()


if __name__ == "__main__":
    mcp.run()
