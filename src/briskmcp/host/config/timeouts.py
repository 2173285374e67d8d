"""An entry's timeouts, whose units hosts disagree on."""

from briskmcp.host.config.fields import EntryFields

TIMEOUT_FIELDS = ("timeout", "tool_timeout_sec", "startup_timeout_sec", "startup_timeout_ms")
_USUAL_SECONDS = 60
_DAY = 86_400


def longest_silence(entry: EntryFields) -> float | None:
    """In seconds, or None if the entry does not say."""
    if isinstance(entry.get("timeout"), dict):  # opencode 2
        phases = EntryFields(entry.get("timeout"), entry.variables)
        call = phases.number("execution") / 1000
        start = max(phases.number("startup"), phases.number("catalog")) / 1000
    else:
        call = entry.number("tool_timeout_sec") or _plain_timeout(entry)
        start = entry.number("startup_timeout_sec") or entry.number("startup_timeout_ms") / 1000
    return max(call or _USUAL_SECONDS, start) if call or start else None


def _plain_timeout(entry: EntryFields) -> float:
    """Cline and Roo Code mean seconds, most hosts milliseconds, and people paste entries from one to another."""
    timeout = entry.number("timeout")
    if timeout < 1000 or entry.variables.dialect == "cline":
        return timeout
    if timeout % 1000 == 0 or timeout > _DAY:
        return timeout / 1000
    # Such as 3600. Of the two readings, this one cuts no call short.
    entry.warnings.append(f"timeout {timeout:g} is taken as seconds; write tool_timeout_sec to leave no doubt")
    return timeout
