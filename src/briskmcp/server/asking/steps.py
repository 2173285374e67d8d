"""`ctx.step`: work that is done once, even when the function around it runs again.

A step is known by its name, its arguments and how often those have come up, so the order of arrival does not matter.
"""

import asyncio
import contextvars
import functools
import inspect
import logging
import typing
from collections.abc import Callable
from typing import Any

from briskmcp.protocol.codec import encode
from briskmcp.protocol.errors import INTERNAL_ERROR, MCPError
from briskmcp.runtime.round_end import FINISHED_STEP_SECONDS
from briskmcp.runtime.rounds import digest
from briskmcp.runtime.threads import ThreadPool
from briskmcp.server.asking.replay import Run
from briskmcp.server.asking.step_order import AlikeSteps, Origin

logger = logging.getLogger("briskmcp.server")


_RAISED = "!"

inside_step: contextvars.ContextVar[Run | None] = contextvars.ContextVar("briskmcp.step", default=None)


async def run_step(run: Run, threads: ThreadPool, name: str, work: functools.partial[Any], origin: Origin) -> Any:
    if not run.replay:
        return await _perform(threads, work)
    opaque: list[Any] = []
    call = f"{name}/{digest(_comparable([work.args, work.keywords], opaque))[:16]}"
    alike = run.alike_steps.setdefault(call, AlikeSteps(work.func, opaque, origin))
    if not alike.admit(work.func, opaque, origin):
        await _stop(
            run,
            f"Two steps named {name!r} have no fixed order and differ only in what JSON cannot carry, so a later run "
            "could swap their results. Give each its own name, or pass what sets it apart as an argument",
        )
    try:
        return await _run_once(run, threads, name, call, work)
    finally:
        alike.end_one()


async def _run_once(run: Run, threads: ThreadPool, name: str, call: str, work: functools.partial[Any]) -> Any:
    from briskmcp.server.values.stored_values import dump_value, load_value

    # A new try takes the place of one that raised, so the next run finds the success at its first try.
    key = retries.pop() if (retries := run.steps_to_retry.get(call)) else run.numbered(call)
    hint, unclaimed = _return_type(work.func), _unclaimed(run, name)
    unclaimed.discard(key)
    if key not in run.steps:
        if key + _RAISED not in run.steps:
            await _await_claims(run, name, unclaimed)
        run.busy += 1
        reset = inside_step.set(run)
        try:
            try:
                value = await _perform(threads, work)
            except BaseException:
                # An exception cannot be kept, so if the function catches it, the step runs again in the next run.
                run.steps_to_retry.setdefault(call, []).append(key)
                if not run.cancelled and key + _RAISED not in run.steps:
                    await _keep(run, key + _RAISED, None)
                raise
            try:
                kept = dump_value(value, hint)
            except ValueError as error:
                raise TypeError(
                    f"The result of step {name!r} must be something that JSON can carry: {error}"
                ) from error
            await _keep(run, key, kept)
        finally:
            inside_step.reset(reset)
            run.busy -= 1
            run.wake()
        if run.exchange.journal is not None and not run.busy:
            await run.exchange.journal.rest()
    # The first run gets the kept form too, so that every run sees the same value.
    return load_value(encode(run.steps[key]), hint)


async def _keep(run: Run, key: str, value: Any) -> None:
    run.steps[key] = value
    if run.exchange.journal is not None:
        await run.exchange.journal.record(key, value)


async def _stop(run: Run, message: str) -> None:
    logger.error("%s (in %s)", message, run.request.method)
    await run.fail(MCPError(INTERNAL_ERROR, message))


def _comparable(value: Any, opaque: list[Any]) -> Any:
    """An argument as JSON that is the same in every process. What JSON cannot carry is None, and goes to `opaque`."""
    from briskmcp.server.values.stored_values import dump_exactly

    try:
        if isinstance(value, list | tuple):
            return [_comparable(item, opaque) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(_comparable(item, opaque)) for item in value)
        if isinstance(value, dict):
            return sorted(digest(_comparable(pair, opaque)) for pair in value.items())
        return digest(dump_exactly(value))
    except (ValueError, TypeError, RecursionError):
        opaque.append(value)
        return None


def _unclaimed(run: Run, name: str) -> set[str]:
    """The steps of this name that earlier runs finished and this run has not come to yet."""
    if run.steps_to_claim is None:
        run.steps_to_claim = {}
        for key in run.steps:
            if not key.endswith(_RAISED):
                run.steps_to_claim.setdefault(key.rpartition("/")[0], set()).add(key)
    return run.steps_to_claim.get(name, set())


async def _await_claims(run: Run, name: str, unclaimed: set[str]) -> None:
    """A new step may be a finished one whose arguments have changed. It is not, once sibling tasks claim them all."""
    clock, left, deadline = asyncio.get_running_loop().time, 0, 0.0
    while unclaimed:
        if len(unclaimed) != left:
            left, deadline = len(unclaimed), clock() + FINISHED_STEP_SECONDS
        if clock() > deadline:
            await _stop(
                run,
                f"The step {name!r} came back with other arguments when the function ran again, so it may have run "
                "already. Compute whatever changes between runs (an id, the time, a list to go through) in a step of "
                "its own, or set replay=False",
            )
        await asyncio.sleep(0.01)


async def _perform(threads: ThreadPool, work: functools.partial[Any]) -> Any:
    value = work() if inspect.iscoroutinefunction(work) else await threads.run(work, {})
    return await value if inspect.isawaitable(value) else value


def _return_type(function: Callable[..., Any]) -> Any:
    if inspect.isclass(function):
        return function
    try:
        return typing.get_type_hints(function).get("return", Any)
    except (NameError, TypeError):
        return Any
