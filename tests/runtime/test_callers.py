"""A tool sees its own caller's context variables, or none."""

import asyncio
from contextvars import ContextVar

from agentreach import Agent, Principal, Tool, ToolContext
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import until

tenant = ContextVar("tenant", default=None)
BOSS = Principal("boss", ("approver",))


def witness(risk="L0", is_async=True):
    """A tool, and the principals and tenants that it and its hooks have met."""
    seen = []

    def look(context: ToolContext, n: int = 0):
        seen.append((context.principal.id, tenant.get()))
        tenant.set("changed by a tool")
        return 1

    async def look_async(context: ToolContext, n: int = 0):
        await asyncio.sleep(0.01)
        return look(context)

    hooks = {"affects": look, "preview": look} if risk == "L2" else {}
    return Tool(name="look", handler=look_async if is_async else look, risk=risk, **hooks), seen


async def as_user(name, work):
    async def request():
        tenant.set(name)
        return await work

    return await asyncio.create_task(request())


async def test_queued_tasks_and_their_agents_see_their_own_caller(open_reach):
    look, seen = witness(is_async=False)
    helper = Agent(
        name="helper", description="Helps.", tools=["look"], model=ScriptedModel(call("look"), "Ok.")
    )
    reach = await open_reach(
        [call("look"), call("helper", task="Look."), call("look", n=1), "Ok."], [look, helper]
    )
    tenant.set("whoever started the worker")
    reach.serve(concurrency=2)
    users = [f"u{number}" for number in range(8)]
    await asyncio.gather(*[as_user(it, reach.submit("Look.", principal=it)) for it in users])
    await until(lambda: len(seen) == 24)
    assert sorted(seen) == sorted([(it, it) for it in users] * 3)


async def test_an_approved_call_and_its_hooks_never_see_the_approver(open_reach):
    look, seen = witness("L2")
    reach = await open_reach(tools=[look])
    task = await as_user("ann", reach.call("look", principal="ann"))
    await as_user("boss", reach.settle(task.waits[0].id, "approve", {"n": 2}, principal=BOSS))
    assert (await as_user("boss", reach.wait(task.id))).status == "success"
    assert set(seen) == {("ann", "ann")}


async def test_a_task_that_another_process_started_sees_nobody(open_reach):
    look, seen = witness("L2")
    first, second = await open_reach(tools=[look]), await open_reach(tools=[look])
    task = await as_user("ann", first.call("look", principal="ann"))
    seen.clear()
    await as_user("boss", second.settle(task.waits[0].id, "approve", principal=BOSS))
    await as_user("boss", second.resume())
    assert set(seen) == {("ann", None)}


async def test_a_triggers_task_does_not_see_who_sent_the_event(open_reach):
    look, seen = witness()
    reach = await open_reach(
        ["", call("look"), "Ok."], [look], triggers={"watch": {"event": "*", "task": "Look."}}
    )
    await as_user("ann", reach.emit({"type": "order.made", "source": "shop", "id": "1"}))
    await until(lambda: seen)
    assert seen[0][1] is None
