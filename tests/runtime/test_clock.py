"""The wall clock is wrong for a while, or is set back."""

import asyncio
from datetime import datetime

import pytest

from agentreach import Agent, ToolError, tool
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, recorder, until

YEAR = 365 * 86400


async def started_by_schedules(reach, clock, seconds):
    clock.advance(seconds)
    before = len(await reach.tasks())
    await reach.runtime.triggers.start_due()
    return len(await reach.tasks()) - before


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("configured", [False, True])
async def test_a_schedule_goes_on_after_a_jump_and_doubles_no_run(open_reach, clock, restart, configured):
    hourly = {"task": "Tick.", "cron": "0 * * * *", "overlap": "allow"}
    settings = {"triggers": {"tick": hourly}} if configured else {}
    reach = await open_reach(["ok"], **settings)
    if not configured:
        await reach.schedules.create("tick", **hourly)
    assert [await started_by_schedules(reach, clock, it) for it in (0, 3600, YEAR)] == [0, 1, 1]
    clock.advance(-YEAR)
    if restart:
        reach = await open_reach(["ok"], **settings)
    jumps = (0, 3600, -3600, 3600, 3600)
    assert [await started_by_schedules(reach, clock, it) for it in jumps] == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("jumps", [(-30, -30), (YEAR, -YEAR), (-YEAR, YEAR)])
async def test_a_session_keeps_every_turn_in_order(open_reach, clock, jumps):
    model = ScriptedModel("好。")
    reach = await open_reach(model)
    for request, seconds in zip(("甲", "乙", "丙"), (0, *jumps), strict=True):
        clock.advance(seconds)
        await reach.run(request, session="s")
    assert [it for it in str(model.requests[-1].messages) if it in "甲乙丙"] == ["甲", "乙", "丙"]


async def test_a_resumed_task_does_not_see_a_later_turn(open_reach, clock):
    model = ScriptedModel(call("pay"), "好。")
    reach = await open_reach(model, [recorder("pay", "L2")[0]])
    waiting = await reach.run("甲", session="s")
    clock.advance(-30)
    await reach.cancel((await reach.run("乙", session="s")).id)
    await decide(reach, waiting, "approve")
    assert "乙" not in str(model.requests[-1].messages)


async def test_a_cached_read_does_not_last_a_year(open_reach, clock):
    read, runs = recorder("read", "L0", cache_seconds=60)
    reach = await open_reach(tools=[read])
    await reach.call("read")
    clock.advance(-YEAR)
    for _ in range(2):
        await reach.call("read")
    assert len(runs) == 2


async def test_a_rate_limit_holds_for_one_more_period(open_reach, clock):
    reach = await open_reach(tools=[recorder("read", "L0", rate="1/min", over_rate="degrade")[0]])
    codes = []
    for seconds in (0, -YEAR, 80):
        clock.advance(seconds)
        codes.append((await reach.call("read")).outcome.code)
    assert codes == ["ok", "rate_limited", "ok"]


async def test_an_open_breaker_does_not_last_a_year(open_reach, clock):
    @tool(risk="L0", retries=0, breaker_failures=1)
    def read() -> None:
        raise ToolError("Down.", code="down", retryable=True)

    reach = await open_reach(tools=[read])
    codes = []
    for seconds in (0, 0, -YEAR):
        clock.advance(seconds)
        codes.append((await reach.call("read")).outcome.code)
    assert codes == ["down", "circuit_open", "down"]


async def test_manual_mode_does_not_last_a_year(open_reach, clock):
    reach = await open_reach(tools=[recorder("pay", "L2")[0], recorder()[0]], policy={"burst_calls": 1})
    await decide(reach, await reach.call("pay", session="s"), "approve")
    assert (await reach.explain("send", session="s")).rule == "burst"
    clock.advance(-YEAR)
    assert (await reach.explain("send", session="s")).decision == "run"


@pytest.mark.parametrize("serves", [False, True])
async def test_a_timer_starts_again(open_reach, clock, serves):
    reach = await open_reach([call("wait", seconds=600), "Done."])
    if serves:
        reach.serve()
    running = asyncio.create_task((reach.submit if serves else reach.run)("Wait a while."))
    (first,) = await until(reach.waits)
    clock.advance(-YEAR)

    async def is_rearmed():
        return any(clock() + 500 < wait.deadline < clock() + 700 for wait in await reach.waits())

    await until(is_rearmed)
    clock.advance(601)
    await running
    assert (await reach.wait(first.task_id)).status == "success"


async def test_a_held_event_does_not_wait_a_year(open_reach, clock):
    reach = await open_reach(["ok"], triggers={"t": {"event": "e", "task": "Go.", "debounce_seconds": 30}})
    await reach.emit({"type": "e", "source": "s", "id": "1"})
    assert [await started_by_schedules(reach, clock, it) for it in (0, -YEAR)] == [0, 1]


async def test_a_promotion_holds_after_the_clock_is_set_back(open_reach, clock):
    (old, _), (new, runs) = (recorder("read", "L0", version=version) for version in "12")
    reach = await open_reach(tools=[old, new])
    clock.advance(YEAR)
    await reach.registry.promote("read", "2")
    clock.advance(-YEAR)
    await reach.call("read")
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("configured", "own", "zone"),
    [
        (None, "Asia/Shanghai", "Asia/Shanghai"),
        ("Asia/Tokyo", None, "Asia/Tokyo"),
        (None, None, "Europe/Paris"),
    ],
)
async def test_a_task_and_its_agents_have_the_schedules_zone_or_the_configured_or_the_hosts(
    open_reach, clock, monkeypatch, configured, own, zone
):
    monkeypatch.setenv("TZ", "Europe/Paris")
    helper = Agent("helper", description="Helps.", model=ScriptedModel("好。"))
    reach = await open_reach([call("helper", task="Go."), "好。"], [helper], timezone=configured)
    made = await reach.schedules.create("x", task="Go.", cron="30 7 * * *", timezone=own or "")
    assert str(made.next_runs[0].tzinfo) == zone
    await started_by_schedules(reach, clock, datetime.timestamp(made.next_runs[0]) + 1 - clock())
    await reach.wait((await reach.tasks())[-1].id)
    assert [(await reach.runtime.store.load(it.id)).started.timezone for it in await reach.tasks()] == [
        zone
    ] * 2
