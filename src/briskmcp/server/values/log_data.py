"""The data of `ctx.log` as JSON. It never fails a call: that would show only when a client asks for logs."""

import math
from typing import Any

from briskmcp.server.signature.faults import UnwritableError
from briskmcp.server.values.json_data import Writer, own_text


def log_data(value: Any) -> Any:
    try:
        return own_text(value) or _LogWriter().walk(value)
    except UnwritableError as error:
        return _note(error)
    except RecursionError:
        return "<this holds itself, or is nested too deeply for JSON>"


class _LogWriter(Writer):
    def _other(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        try:
            return str(value) if isinstance(value, BaseException) else super()._other(value)
        except UnwritableError as error:
            return _note(error)


def _note(error: UnwritableError) -> str:
    error.place.insert(0, "this")
    return f"<{error}>"
