"""The stage that protects an upstream: rate, concurrency and the circuit breaker of each tool.

All three hold across every node that shares the store.
"""

import asyncio
import secrets
from collections.abc import Coroutine
from functools import partial
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.execution.breakers import Breakers
from agentreach.execution.invocation import Ending, Invocation, Proceed, Step
from agentreach.store.store import Store

MOST_QUEUE_SECONDS = 300
_MOST_START_SECONDS = 10  # between a turn and its handler's start, unless the node has died


class Limiter:
    def __init__(self, store: Store, app: str) -> None:
        self._store, self._app, self._breakers = store, app, Breakers(store, app)

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> Step:
        tool = invocation.tool
        if seconds := await self._breakers.closed_for(tool):
            message = (
                f"{tool.name} keeps failing, and is not called for the next {seconds:.0f} s. Use another way."
            )
            raise ToolError(message, code="circuit_open")
        if tool.rate:
            proceed = partial(self._in_turn, proceed=proceed)
        step = await (self._in_slot(invocation, proceed) if tool.concurrency else proceed(invocation))
        if isinstance(step, Ending) and step.outcome.source == "tool":
            self._breakers.note(tool, step.outcome.retryable or step.outcome.status == "unknown")
        return step

    async def _in_slot(self, invocation: Invocation, proceed: Proceed) -> Step:
        tool, holds, (name, key) = invocation.tool, self._store.holds, self._place("slot", invocation)
        assert tool.concurrency is not None
        await _queued(invocation, holds.take(name, key, tool.concurrency), "tool_busy")
        try:
            return await proceed(invocation)
        finally:
            if invocation.straggler:  # a thread past its timeout still loads the upstream
                invocation.straggler.add_done_callback(lambda _: holds.release(name, key))
            else:
                holds.release(name, key)

    async def _in_turn(self, invocation: Invocation, proceed: Proceed) -> Step:
        """A turn is free again one period after its handler really started, so no window holds too many."""
        tool, holds, (name, key) = invocation.tool, self._store.holds, self._place("turn", invocation)
        assert tool.calls_per_period is not None
        calls, period = tool.calls_per_period
        line_seconds = holds.waiting[name] // calls * period
        if line_seconds > MOST_QUEUE_SECONDS:
            raise _over_rate(invocation, line_seconds)
        turn = (name, key, calls, period + _MOST_START_SECONDS)
        if delay := (holds.waiting[name] and period / calls) or await holds.try_to_take(*turn):
            if tool.over_rate == "degrade" or min(delay, period) + line_seconds > MOST_QUEUE_SECONDS:
                raise _over_rate(invocation, min(delay, period))
            await _queued(invocation, holds.take(*turn), "rate_limited")
        invocation.on_start = partial(holds.release_after, name, key, period)
        try:
            return await proceed(invocation)
        finally:
            if invocation.on_start:  # it never did
                holds.release(name, key)

    def _place(self, kind: str, invocation: Invocation) -> tuple[str, str]:
        return f"{kind} {self._app} {invocation.tool.name} {invocation.tool.version}", secrets.token_hex(8)


async def _queued(invocation: Invocation, taking: Coroutine[Any, Any, None], code: str) -> None:
    try:
        async with asyncio.timeout(MOST_QUEUE_SECONDS):
            await invocation.ledger.unless_stopped(taking)
    except TimeoutError:
        message = f"{invocation.tool.name} has been busy for {MOST_QUEUE_SECONDS} s. Try later."
        raise ToolError(message, code=code) from None


def _over_rate(invocation: Invocation, seconds: float) -> ToolError:
    tool = invocation.tool
    return ToolError(f"{tool.name} is limited to {tool.rate}. Try in {seconds:.0f} s.", code="rate_limited")
