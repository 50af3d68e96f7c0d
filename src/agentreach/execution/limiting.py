"""The stage that protects an upstream: rate, concurrency and the circuit breaker, for each tool."""

import asyncio
import time
from collections import deque

from agentreach.core.errors import ToolError
from agentreach.execution.invocation import Ending, Invocation, Proceed, Step
from agentreach.toolkit.tools import Tool

MOST_QUEUE_SECONDS = 300


class Rate:
    """No window of one period ever holds more starts than the rate allows."""

    def __init__(self, calls: int, period_seconds: float) -> None:
        self._starts: deque[float] = deque(maxlen=calls)
        self._period_seconds = period_seconds

    def delay(self) -> float:
        if len(self._starts) != self._starts.maxlen:
            return 0
        return max(0, self._starts[0] + self._period_seconds - time.monotonic())

    def reserve(self, delay: float) -> None:
        self._starts.append(time.monotonic() + delay)


class Breaker:
    """Opens after failures in a row. After the pause one call goes through, and decides for the rest."""

    def __init__(self, failures: int, pause_seconds: float) -> None:
        self._most_failures, self._pause_seconds = failures, pause_seconds
        self._failures, self._reopens_at = 0, 0.0

    def closed_for(self, now: float) -> float:
        if not self._most_failures or self._failures < self._most_failures:
            return 0
        if now < self._reopens_at:
            return self._reopens_at - now
        self._reopens_at = now + self._pause_seconds
        return 0

    def note(self, failed: bool, now: float) -> None:
        self._failures = self._failures + 1 if failed else 0
        if failed:
            self._reopens_at = now + self._pause_seconds


class Gate:
    def __init__(self, tool: Tool) -> None:
        self.rate = Rate(*tool.calls_per_period) if tool.calls_per_period else None
        self.slots = asyncio.Semaphore(tool.concurrency) if tool.concurrency else None
        self.breaker = Breaker(tool.breaker_failures, tool.breaker_seconds)


class Limiter:
    def __init__(self) -> None:
        self._gates: dict[tuple[str, str], Gate] = {}

    async def __call__(self, invocation: Invocation, proceed: Proceed) -> Step:
        tool, clock = invocation.tool, invocation.services.store.clock
        key = tool.name, tool.version
        gate = self._gates.get(key) or self._gates.setdefault(key, Gate(tool))
        if seconds := gate.breaker.closed_for(clock()):
            message = (
                f"{tool.name} keeps failing, and is not called for the next {seconds:.0f} s. Use another way."
            )
            raise ToolError(message, code="circuit_open")
        if gate.slots:
            await _take_slot(invocation, gate.slots)
        try:
            if gate.rate:
                await _take_turn(invocation, gate.rate)
            step = await proceed(invocation)
        finally:
            if gate.slots:
                _free_slot(invocation, gate.slots)
        if isinstance(step, Ending) and step.outcome.source == "tool":
            gate.breaker.note(step.outcome.retryable or step.outcome.status == "unknown", clock())
        return step


async def _take_slot(invocation: Invocation, slots: asyncio.Semaphore) -> None:
    try:
        await invocation.ledger.unless_stopped(asyncio.wait_for(slots.acquire(), MOST_QUEUE_SECONDS))
    except TimeoutError:
        message = f"{invocation.tool.name} has been busy for {MOST_QUEUE_SECONDS} s. Try later."
        raise ToolError(message, code="tool_busy") from None


def _free_slot(invocation: Invocation, slots: asyncio.Semaphore) -> None:
    if invocation.straggler:  # a thread past its timeout still loads the upstream
        invocation.straggler.add_done_callback(lambda _: slots.release())
    else:
        slots.release()


async def _take_turn(invocation: Invocation, rate: Rate) -> None:
    tool, delay = invocation.tool, rate.delay()
    if delay and (tool.over_rate == "degrade" or delay > MOST_QUEUE_SECONDS):
        raise ToolError(f"{tool.name} is limited to {tool.rate}. Try in {delay:.0f} s.", code="rate_limited")
    rate.reserve(delay)
    if delay:
        await invocation.ledger.unless_stopped(asyncio.sleep(delay))
