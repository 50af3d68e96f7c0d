"""The ways of reaching the API that are compared. Each gives the arguments of `Reach`."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentreach import Tool, ToolContext, ToolError, UnknownOutcome

LOOK_UPS = 8


@dataclass(frozen=True)
class Timing:
    """The defaults are the connector's own timeouts."""

    read_seconds: float = 5
    write_seconds: float = 60

    @property
    def stall_seconds(self) -> float:
        return self.write_seconds + min(2, self.write_seconds / 2)


Setup = Callable[[Tool, Tool, Timing], dict[str, Any]]


def untouched(read: Tool, write: Tool, timing: Timing) -> dict[str, Any]:
    """Nothing is set, so a write is L2 and waits to be confirmed."""
    return {"tools": [read, write]}


def default_stages(read: Tool, write: Tool, timing: Timing) -> dict[str, Any]:
    """Policy lets the writes run. Caps, retries, timeouts and the breaker are as they come."""
    tools = [
        dataclasses.replace(read, outside_text=False),
        dataclasses.replace(write, outside_text=False, risk="L1"),
    ]
    return {"tools": tools}


def no_stages(read: Tool, write: Tool, timing: Timing) -> dict[str, Any]:
    """As in a plain agent loop: one attempt, and any failure goes to the model as an error."""
    return default_stages(_bare(read), _bare(write), timing)


def reconciling(read: Tool, write: Tool, timing: Timing) -> dict[str, Any]:
    """A write without a key is looked up when its outcome is unknown."""
    # The hook itself waits for a late request.
    checked = dataclasses.replace(write, reconcile=_looking_up(read, timing), landing_seconds=0)
    return default_stages(read, checked, timing)


def _bare(tool: Tool) -> Tool:
    async def handler(context: ToolContext, **arguments: Any) -> Any:
        try:
            return await asyncio.wait_for(tool.handler(context=context, **arguments), tool.timeout_seconds)
        except (UnknownOutcome, TimeoutError) as error:
            raise ToolError(f"The request failed: {error!r}") from None

    return dataclasses.replace(
        tool, handler=handler, retries=0, breaker_failures=0, timeout=tool.timeout_seconds + 60
    )


def _looking_up(read: Tool, timing: Timing) -> Callable[..., Awaitable[bool | None]]:
    async def reconcile(url: str, context: ToolContext) -> bool | None:
        # "Not there" is true only once the API can no longer be working on the request. Waiting is no
        # proof of that: a request that was held up on its way for longer than the margin is doubled.
        await asyncio.sleep(2.5 * (timing.stall_seconds - timing.write_seconds))
        for _ in range(LOOK_UPS):  # the look-up meets the same faults
            with suppress(ToolError, TimeoutError):
                reply = await asyncio.wait_for(read.handler(url, context), min(1, timing.read_seconds))
                return bool(reply["body"]["ordered"])
        return None

    return reconcile
