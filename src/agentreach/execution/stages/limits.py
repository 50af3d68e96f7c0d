"""The stage that protects an upstream: rate, concurrency and the circuit breaker of each tool.

All three hold across every node that shares the store.
"""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.execution.breakers import Breakers
from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, StageResult
from agentreach.i18n import phrase
from agentreach.registry.task_tools import TaskTool
from agentreach.store.leases import Slot
from agentreach.store.nodes import LIVING
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

MAX_QUEUE_SECONDS = 300
_MAX_START_SECONDS = 10  # between a turn and its handler's start, unless the node has died


class Limiter:
    def __init__(self, store: Store, app: str) -> None:
        self._store, self._app, self._breakers = store, app, Breakers(store, app)

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        tool = invocation.tool
        if seconds := await self._breakers.closed_for(tool):
            message = phrase("call.breaker_open", tool=tool.name, seconds=seconds)
            raise ToolError(message, code="circuit_open")
        if tool.rate:
            proceed = partial(self._in_turn, proceed=proceed)
        step = await (self._in_slot(invocation, proceed) if tool.concurrency else proceed(invocation))
        if isinstance(step, AttemptResult) and step.outcome.source == "tool":
            self._breakers.note(tool, step.outcome.retryable or step.outcome.status == "unknown")
        return step

    async def _in_slot(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        tool, holds = invocation.tool, self._store.holds
        assert tool.concurrency is not None
        # A stalled worker's read is made again elsewhere, and must not wait for itself.
        slot = Slot(
            self._name("slot", tool), tool.concurrency, kept_while=LIVING if tool.writes else ("alive",)
        )
        await _queued(invocation, holds.take(slot), "tool_busy")
        try:
            return await proceed(invocation)
        finally:
            if invocation.straggler:  # a thread past its timeout still loads the upstream
                invocation.straggler.add_done_callback(lambda _: holds.release(slot))
            else:
                holds.release(slot)

    async def _in_turn(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        """A turn is free again one period after its handler really started, so no window holds too many."""
        tool, holds = invocation.tool, self._store.holds
        assert tool.calls_per_period is not None
        calls, period = tool.calls_per_period
        turn = Slot(self._name("turn", tool), calls, period + _MAX_START_SECONDS)
        ahead = holds.waiting[turn.name]
        if delay := period / calls if ahead else min(await holds.try_to_take(turn), period):
            delay += ahead // calls * period
            if tool.over_rate == "degrade" or delay > MAX_QUEUE_SECONDS:
                raise ToolError(
                    phrase("call.rate_limited", tool=tool.name, rate=tool.rate, seconds=delay),
                    code="rate_limited",
                )
            await _queued(invocation, holds.take(turn), "rate_limited")
        invocation.on_start = partial(holds.release_after, turn, period)
        try:
            return await proceed(invocation)
        finally:
            if invocation.on_start:  # it never did
                holds.release(turn)

    def _name(self, kind: str, tool: Tool) -> str:
        """A built-in tool's limits protect the machine that it runs on."""
        scope = self._store.nodes.own if isinstance(tool, TaskTool) else self._app
        return f"{kind} {scope} {tool.name} {tool.version}"


async def _queued(invocation: Invocation, taking: Coroutine[Any, Any, None], code: str) -> None:
    try:
        async with asyncio.timeout(MAX_QUEUE_SECONDS):
            await invocation.writer.unless_stopped(taking)
    except TimeoutError:
        message = phrase("call.busy", tool=invocation.tool.name, seconds=MAX_QUEUE_SECONDS)
        raise ToolError(message, code=code) from None
