import asyncio

from agentreach.testing import call
from tests.registry.shop import change_elsewhere, manager, plain, versions
from tests.support.processes import exit_code, spawn
from tests.support.tasks import decide

# It asks for a price, waits for an approval, and asks again.
SCRIPT = [call("get_price"), call("confirm"), call("get_price", again=True), "Done."]
CONFIRM = plain("confirm", risk="L2")


async def served(reach, calls=1):
    tasks = await asyncio.gather(*(reach.call("get_price") for _ in range(calls)))
    return [task.outcome and task.outcome.data for task in tasks]


def prices(task):
    return [entry.summary for entry in task.receipt if entry.tool == "get_price"]


async def test_a_version_added_in_code_takes_no_traffic_until_it_is_released(open_reach):
    await open_reach(None, versions(1))
    assert await served(await open_reach(None, versions(2, 1))) == ["v1"]
    assert await served(await open_reach(None, versions(3, 2, 1))) == ["v1"]


async def test_release_promote_and_roll_back_from_another_process(open_reach, tmp_path):
    reach = await open_reach(None, versions(1, 2))

    async def elsewhere(*change):
        assert await exit_code(spawn(change_elsewhere, tmp_path, *change)) == 0

    await elsewhere("release", "2", 30)
    answers = await served(reach, 300)
    assert set(answers) == {"v1", "v2"}
    assert 45 < answers.count("v2") < 140  # over five standard deviations either way
    usage = {each.version: each.calls for each in (await manager(reach).stats()).tools}
    assert usage == {"1": answers.count("v1"), "2": answers.count("v2")}
    await elsewhere("promote")
    assert set(await served(reach, 20)) == {"v2"}
    await elsewhere("rollback")
    assert set(await served(reach, 20)) == {"v1"}


async def test_rolling_back_ends_the_release_and_then_walks_back_through_the_promotions(open_reach):
    reach = await open_reach(None, versions(1, 2, 3, 4))
    tools = manager(reach)
    await tools.promote("get_price", "2")
    await tools.promote("get_price", "3")
    await tools.release("get_price", "4", 100)
    for expected in ("v4", "v3", "v2"):
        assert await served(reach) == [expected]
        await tools.rollback("get_price")
    assert await served(reach) == ["v1"]


async def test_a_task_keeps_its_version_through_a_promotion_and_a_restart(new_reach, open_reach):
    tools = [*versions(1, 2), CONFIRM]
    async with new_reach(SCRIPT, tools) as reach:
        await manager(reach).release("get_price", "2", 50)
        waiting = [await reach.run("Price?") for _ in range(30)]
        await manager(reach).promote("get_price")
    restarted = await open_reach(SCRIPT, tools)
    ended = [await decide(restarted, task, "approve") for task in waiting]
    assert {tuple(prices(task)) for task in ended} == {("v1", "v1"), ("v2", "v2")}


async def test_a_task_keeps_the_version_of_its_start_for_a_tool_it_has_yet_to_call(open_reach):
    reach = await open_reach(SCRIPT[1:], [*versions(1, 2), CONFIRM])
    before = await reach.run("Price?")
    await manager(reach).promote("get_price", "2")
    between = await reach.run("Price?")
    await manager(reach).rollback("get_price")
    assert prices(await decide(reach, before, "approve")) == ["v1"]
    assert prices(await decide(reach, between, "approve")) == ["v2"]


async def test_calls_that_race_with_rollouts_all_succeed(open_reach):
    reach, admin = await open_reach(None, versions(1, 2)), await open_reach(None, versions(1, 2))

    async def flip():
        for version in "21" * 10:
            await manager(admin).promote("get_price", version)

    flipping, answers = asyncio.create_task(flip()), []
    while not flipping.done():
        answers += await served(reach, 3)
    await flipping
    assert set(answers) <= {"v1", "v2"}


async def test_a_stable_version_that_leaves_the_code_is_reported(open_reach, caplog):
    await open_reach(None, versions(1, 2))
    reach = await open_reach(None, versions(2, 3))
    assert await served(reach) == ["v2"]
    assert "stable version 1 is gone, so 2 serves" in caplog.text
    assert (await manager(reach).promote("get_price", "2")).warnings == []


async def test_a_write_is_undone_by_the_version_that_made_it(open_reach):
    undone = []
    tools = [versions(n, risk="L1", undo=lambda n=n: undone.append(n))[0] for n in (1, 2)]
    reach = await open_reach(None, tools)
    task = await reach.call("get_price")
    await manager(reach).promote("get_price", "2")
    await reach.undo(task.id)
    assert undone == [1]
