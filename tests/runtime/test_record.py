"""What the receipt, the model and the audit log are told of split batches, cancels, agents and undos."""

import asyncio

import pytest

from agentreach import Agent, Tool
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, recorder, told, until


async def entries(reach, **filters):
    return [entry async for entry in reach.audit(**filters)]


@pytest.mark.parametrize("ids", [["甲", "乙", "丙", "丁", "戊"], "$r1"])
async def test_after_a_partial_approval_each_item_is_listed_once_as_it_ended(open_reach, ids):
    ship, runs = recorder("ship", "L2")
    get = Tool(name="get", handler=lambda: ["甲", "乙", "丙", "丁", "戊"], risk="L0")
    reach = await open_reach([call("get"), call("ship", ids=ids), "Finished."], [get, ship])
    task = await decide(reach, await reach.run("Go."), "approve_part", 2)
    task = await decide(reach, task, "deny")
    parts = [("success", {"ids": ["甲", "乙"]}), ("denied", {"ids": ["丙", "丁", "戊"]})]
    assert runs == [parts[0][1]]
    assert [(it.status, it.arguments) for it in task.receipt[1:]] == parts
    assert [(it.status, it.arguments) for it in await entries(reach, tool="ship")] == parts
    ran = told(reach)[1]
    [denied] = ran["then"]
    assert (ran["status"], denied["status"]) == ("success", "denied")
    assert ran["only_for"].startswith("ids, items 1 to 2: ")
    assert denied["only_for"].startswith("ids, items 3 to 5: ")


async def test_the_parts_of_a_cancelled_batch_list_their_own_items(open_reach):
    reach = await open_reach(tools=[recorder("ship", "L2")[0]])
    task = await reach.call("ship", {"ids": [1, 2, 3]})
    await reach.settle(task.waits[0].id, "approve_part", 1)
    assert [it.arguments["ids"] for it in (await reach.cancel(task.id)).receipt] == [[1], [2, 3]]


async def test_a_direct_call_that_is_denied_in_part_says_what_was_done(open_reach):
    reach = await open_reach(tools=[recorder("ship", "L2")[0]])
    task = await decide(reach, await reach.call("ship", {"ids": [1, 2, 3]}), "approve_part", 2)
    task = await decide(reach, task, "deny")
    assert "items 3 to 3 of ids; the first 2 were done" in task.error["message"]


def team(risk="L1"):
    model = ScriptedModel(call("send"), "Finished.")
    tools = [recorder(name, risk, undo=lambda: None)[0] for name in ("send", "log")]
    return [*tools, Agent("buyer", description="Buys.", tools=["send"], model=model)]


async def test_the_audit_says_who_cancelled_a_task_and_its_agents(open_reach):
    reach = await open_reach([call("buyer", task="Go.")], team("L2"))
    task = await reach.run("Go.", principal="小王")
    await reach.cancel(task.id)
    assert [(it.tool, it.asked_by, it.decided_by, it.cancelled_by) for it in await entries(reach)] == [
        (name, "小王", "operator", "operator") for name in ("buyer", "send")
    ]


async def test_the_audit_says_who_stopped_a_task_between_its_calls(open_reach):
    reach = await open_reach([call("send")], [recorder()[0]])
    await decide(reach, await reach.run("Go.", max_rounds=1, principal="buyer"), "stop", principal="buyer")
    assert [(it.status, it.cancelled_by) for it in await entries(reach)] == [("success", "buyer")]


async def test_a_task_that_is_cancelled_before_its_first_call_is_in_the_audit(open_reach):
    asked = []

    class Silent(ScriptedModel):
        async def reply(self, *_, **__):
            asked.append(1)
            await asyncio.Event().wait()

    reach = await open_reach(Silent(), [recorder()[0]])
    task_id = await reach.submit("Go.", principal="buyer")
    await until(lambda: asked)
    await reach.cancel(task_id)
    for filters in ({}, {"task_id": task_id}, {"principal": "buyer"}, {"newest_first": True}):
        [entry] = await entries(reach, **filters)
        assert (entry.task_id, entry.status, entry.cancelled_by) == (task_id, "cancelled", "operator")
        assert await entries(reach, after=entry.cursor, **filters) == []
    assert await entries(reach, principal="other") == await entries(reach, tool="send") == []


async def test_a_tasks_entries_include_its_agents_writes_and_its_undo(open_reach):
    reach = await open_reach([call("buyer", task="Go."), call("log"), "Finished."], team())
    task = await reach.run("Go.", principal="小王")
    await reach.call("log", principal="小王")
    await reach.undo(task.id)

    async def listed(**filters):
        return ["undo " * bool(it.undoes) + it.tool for it in await entries(reach, **filters)]

    whole = ["buyer", "log", "send", "undo log", "undo send"]
    assert await listed(task_id=task.id) == await listed(task_id=task.id, principal="小王") == whole
    assert await listed(task_id=task.id, newest_first=True) == whole[::-1]
    assert await listed(task_id=task.id, asked_by="小王") == whole[:3]
    assert await listed(task_id=task.receipt[1].task_id) == ["send", "undo send"]
    assert await listed(task_id=task.id, principal="other") == []
    assert await listed(principal="other", asked_by="小王") == []
    third = (await entries(reach, task_id=task.id))[2]
    assert await listed(task_id=task.id, after=third.cursor) == whole[3:]
