"""What a briskmcp client would mend or leave out. Other hosts often refuse the whole message instead."""

from briskmcp.cli.doctor.report import Report
from briskmcp.protocol.methods import CATALOGUES
from briskmcp.transport.reading.oddities import Oddity
from briskmcp.transport.reading.results import REPEATED


class MessageFaults:
    """One finding for each kind, however many items have it and however often they were listed."""

    def __init__(self) -> None:
        self._by_kind: dict[tuple[str, object], dict[Oddity, None]] = {}

    def note(self, method: str, oddity: Oddity) -> None:
        self._by_kind.setdefault((method, oddity.kind), {})[oddity] = None

    def report(self, report: Report) -> None:
        for (method, _), (first, *others) in self._by_kind.items():
            more = f" (and {len(others)} more like it)" if others else ""
            fix = "Send what the specification's schema has there. Stricter hosts refuse the whole message."
            report.error(_check_for(method, first), f"{method}: {first}{more}", fix)


def _check_for(method: str, oddity: Oddity) -> str:
    if method not in CATALOGUES:
        return "messages"
    if oddity.what.startswith(REPEATED):
        return "names"
    return "schemas" if any(member in str(oddity) for member in ("inputSchema", "outputSchema")) else "lists"
