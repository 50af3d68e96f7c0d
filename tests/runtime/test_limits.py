import asyncio
import time

from agentreach import (
    Tool,
    ToolError,
)
from agentreach.testing import call
from tests.support.tasks import recorder, told


def failing(name="get", **contract):
    runs = []

    async def handler(**arguments):
        runs.append(arguments)
        raise ToolError("Overloaded.", retryable=True)

    return Tool(name=name, handler=handler, **{"risk": "L0"} | contract), runs


async def test_calls_over_the_rate_queue(open_reach):
    get, runs = recorder("get", "L0", rate="3/s")
    reach, began = await open_reach(tools=[get]), time.monotonic()
    await asyncio.gather(*(reach.call("get", {"n": n}) for n in range(4)))
    assert len(runs) == 4 and time.monotonic() - began >= 1


async def test_calls_over_the_rate_can_degrade_to_the_fallback(open_reach):
    get, _ = recorder("get", "L0", rate="1/min", over_rate="degrade", fallback="spare")
    spare, runs = recorder("spare", "L0")
    reach = await open_reach(tools=[get, spare])
    tasks = [await reach.call("get", {"n": n}) for n in range(2)]
    assert [(task.receipt[0].tool, task.receipt[0].degraded) for task in tasks] == [
        ("get", False),
        ("spare", True),
    ]
    assert runs == [{"n": 1}]


async def test_no_more_calls_run_at_once_than_the_cap(open_reach):
    running, most = set(), []

    async def handler(n):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(n)

    reach = await open_reach(tools=[Tool(name="get", handler=handler, risk="L0", concurrency=2)])
    await asyncio.gather(*(reach.call("get", {"n": n}) for n in range(6)))
    assert (len(most), max(most)) == (6, 2)


async def test_the_breaker_opens_after_failures_and_later_lets_one_call_through(open_reach, clock):
    get, runs = failing(retries=0, breaker_failures=3)
    reach = await open_reach(tools=[get])
    codes = [(await reach.call("get")).outcome.code for _ in range(5)]
    assert (codes[2:], len(runs)) == (["tool_error", "circuit_open", "circuit_open"], 3)
    clock.advance(31)
    await asyncio.gather(*(reach.call("get") for _ in range(3)))
    assert len(runs) == 4


async def test_the_model_is_told_when_a_fallback_answered(open_reach):
    reach = await open_reach(
        [call("get"), "Done."], [failing(retries=1, fallback="spare")[0], recorder("spare", "L0")[0]]
    )
    await reach.run("Go.")
    assert (told(reach)[0]["handle"], told(reach)[0]["data"]) == ("$r1", "ok")
    assert "fallback, spare" in told(reach)[0]["note"]


async def test_a_fallback_passes_policy_itself_and_never_follows_an_unknown_write(open_reach):
    def lose():
        raise ConnectionResetError

    spare, runs = recorder("spare", "L2")
    tools = [
        failing("refused", risk="L1", fallback="spare")[0],
        Tool(name="lost", handler=lose, risk="L1", fallback="spare"),
    ]
    reach = await open_reach(tools=[*tools, spare])
    waits = [(await reach.call(name)).waits[0] for name in ("refused", "lost")]
    assert ([(wait.kind, wait.tool) for wait in waits], runs) == (
        [("approval", "spare"), ("outcome", "lost")],
        [],
    )


async def test_the_cache_is_per_principal_has_one_flight_and_expires(open_reach, clock):
    runs = []

    async def handler(n):
        runs.append(n)
        await asyncio.sleep(0.05)
        return [{"row": row} for row in range(9000)]

    reach = await open_reach(tools=[Tool(name="get", handler=handler, risk="L0", cache_seconds=60)])
    tasks = await asyncio.gather(*(reach.call("get", {"n": 1}) for _ in range(4)))
    assert sorted(task.outcome.source for task in tasks) == ["cache", "cache", "cache", "tool"]
    assert [len((await reach.result(task.id, "$r1")).value()) for task in tasks] == [9000] * 4
    await reach.call("get", {"n": 2})
    await reach.call("get", {"n": 1}, principal="buyer")
    clock.advance(61)
    await reach.call("get", {"n": 1})
    assert runs == [1, 2, 1, 1]


async def test_the_call_cap_counts_attempts_so_that_the_upstream_is_not_flooded(open_reach):
    get, runs = failing()
    reach = await open_reach([[call("get", n=n) for n in range(3)]] * 9, [get])
    task = await reach.run("Go.", max_calls=7)
    assert (len(runs), task.waits[0].rule) == (7, "max_calls")


async def test_a_caller_that_changes_its_result_leaves_the_cache_as_it_was(open_reach):
    reach = await open_reach(tools=[Tool(name="stock", handler=lambda: [1, 2], risk="L0", cache_seconds=60)])
    for _ in range(3):
        assert (await reach.call("stock")).result.pop() == 2
