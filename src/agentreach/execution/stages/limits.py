"""The stage that protects an upstream: rate, concurrency and the circuit breaker of each tool.

All three hold across every node that shares the store.
"""

import asyncio
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from msgspec import Struct

from agentreach.core.clock import seconds_left
from agentreach.core.errors import ToolError
from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, StageResult
from agentreach.i18n import phrase
from agentreach.registry.task_tools import TaskTool
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.leases import Slot
from agentreach.store.nodes import LIVING
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

MAX_QUEUE_SECONDS = 300
_MAX_START_SECONDS = 10  # between a turn and its handler's start, unless the node has died


class _Failures(Struct, frozen=True):
    tool: str
    in_a_row: int = 0
    reopens_at: float = 0


class Breakers:
    """A breaker opens after failures in a row. After its pause one call goes through, and decides for all.

    The counts are in the store. Each node works from a copy, so a tool that does not fail costs no look-up.
    """

    def __init__(self, store: Store, app: str) -> None:
        self._store = store
        self._documents = Documents(app, Kind.BREAKER, _Failures)
        self._topic = f"breakers {app}"
        self._known: dict[str, _Failures] = {}
        self._stale_at = 0.0
        self._refreshing = asyncio.Lock()
        store.pubsub.listen(self._topic, self._on_news)

    async def closed_for(self, tool: Tool) -> float:
        if time.monotonic() > self._stale_at or self._refreshing.locked():
            await self._refresh()
        known = self._known.get(_key(tool)) if self._known else None
        if known is None or not 0 < tool.breaker_failures <= known.in_a_row:
            return 0
        if seconds := seconds_left(known.reopens_at, self._store.clock(), tool.breaker_seconds):
            return seconds
        return await self._store.db.write(lambda tx: self._probe(tx, tool), lock=self._topic, synced=False)

    def note(self, tool: Tool, failed: bool) -> None:
        if not (tool.breaker_failures and (failed or (self._known and _key(tool) in self._known))):
            return
        key = _key(tool)
        reopens_at = self._store.clock() + tool.breaker_seconds

        def after(before: _Failures | None) -> _Failures:
            return (
                _Failures(key, (before.in_a_row if before else 0) + 1, reopens_at)
                if failed
                else _Failures(key)
            )

        self._keep(after(self._known.get(key)))
        self._store.db.write_soon(
            lambda tx: self._put(tx, after(self._documents.get(tx, key))), lock=self._topic
        )

    async def _refresh(self) -> None:
        async with self._refreshing:  # which also keeps calls in their order
            if time.monotonic() > self._stale_at:
                self._known = {it.tool: it for it in await self._store.db.read(self._documents.all)}
                self._stale_at = time.monotonic() + self._store.pubsub.poll_seconds

    def _probe(self, tx: Transaction, tool: Tool) -> float:
        """0 for the one call that may try."""
        stored = self._documents.get(tx, _key(tool))
        now = self._store.clock()
        if stored is None or stored.in_a_row < tool.breaker_failures:
            return 0
        if not (seconds := seconds_left(stored.reopens_at, now, tool.breaker_seconds)):
            self._put(tx, _Failures(stored.tool, stored.in_a_row, now + tool.breaker_seconds))
        return seconds

    def _put(self, tx: Transaction, failures: _Failures) -> None:
        if failures.in_a_row:
            self._documents.put(tx, failures.tool, failures)
        else:
            self._documents.delete(tx, failures.tool)
        tx.publish(self._topic, [failures.tool, failures.in_a_row, failures.reopens_at])

    def _on_news(self, fields: list[Any]) -> None:
        self._keep(_Failures(*fields))

    def _keep(self, failures: _Failures) -> None:
        self._known[failures.tool] = failures
        if not failures.in_a_row:
            del self._known[failures.tool]


def _key(tool: Tool) -> str:
    return f"{tool.name} {tool.version}"


class Limiter:
    def __init__(self, store: Store, app: str) -> None:
        self._store = store
        self._app = app
        self._breakers = Breakers(store, app)

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        tool = invocation.tool
        if seconds := await self._breakers.closed_for(tool):
            raise ToolError(phrase("call.breaker_open", tool=tool.name, seconds=seconds), code="circuit_open")
        if tool.rate:
            proceed = partial(self._in_turn, proceed=proceed)
        step = await (self._in_slot(invocation, proceed) if tool.concurrency else proceed(invocation))
        if isinstance(step, AttemptResult) and step.outcome.source == "tool":
            self._breakers.note(tool, step.outcome.retryable or step.outcome.status == "unknown")
        return step

    async def _in_slot(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        tool = invocation.tool
        leases = self._store.holds
        assert tool.concurrency is not None
        # A stalled worker's read is made again elsewhere, and must not wait for itself.
        slot = Slot(
            self._name("slot", tool), tool.concurrency, kept_while=LIVING if tool.writes else ("alive",)
        )
        await _queued(invocation, leases.take(slot), "tool_busy")
        try:
            return await proceed(invocation)
        finally:
            if invocation.overrun:  # a thread past its timeout still loads the upstream
                invocation.overrun.add_done_callback(lambda _: leases.release(slot))
            else:
                leases.release(slot)

    async def _in_turn(self, invocation: Invocation, proceed: Proceed) -> StageResult:
        """A turn is free again one period after its handler really started, so no window holds too many."""
        tool = invocation.tool
        leases = self._store.holds
        assert tool.calls_per_period is not None
        calls, period = tool.calls_per_period
        turn = Slot(self._name("turn", tool), calls, period + _MAX_START_SECONDS)
        ahead = leases.waiting[turn.name]
        if delay := period / calls if ahead else min(await leases.try_to_take(turn), period):
            delay += ahead // calls * period
            if tool.over_rate == "degrade" or delay > MAX_QUEUE_SECONDS:
                raise ToolError(
                    phrase("call.rate_limited", tool=tool.name, rate=tool.rate, seconds=delay),
                    code="rate_limited",
                )
            await _queued(invocation, leases.take(turn), "rate_limited")
        invocation.on_start = partial(leases.release_after, turn, period)
        try:
            return await proceed(invocation)
        finally:
            if invocation.on_start:  # it never did
                leases.release(turn)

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
