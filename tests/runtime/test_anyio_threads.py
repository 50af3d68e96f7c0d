"""Handlers that hang in AnyIO's threads leave room for other tools, and for the host's sync routes."""

import threading

from anyio import to_thread

from agentreach import tool
from tests.support.tasks import until


async def test_a_hung_thread_uses_up_no_place(open_reach):
    released, limiter = threading.Event(), to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1

    @tool(risk="L0", timeout=0.1, retries=0)
    async def hang() -> None:
        await to_thread.run_sync(released.wait)

    @tool(risk="L0", retries=0)
    async def add() -> int:
        return await to_thread.run_sync(sum, [1, 2])

    reach = await open_reach(tools=[hang, add])
    try:
        assert (await reach.call("hang")).outcome.status == "timeout"
        assert (await reach.call("add")).result == 3
    finally:
        released.set()
    await until(lambda: limiter.total_tokens == 1)
