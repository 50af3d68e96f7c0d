import asyncio

import pytest
from pydantic import BaseModel

from agentreach import (
    Agent,
    ConfigError,
    Table,
    Tool,
    tool,
)
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, endings, recorder, told, until


def agent(name, turns, tools=(), **options):
    return Agent(name, description=f"The {name}.", model=ScriptedModel(*turns), tools=tools, **options)


def asks(name):
    return [call(name, task="Go."), "Finished."]


class Brief(BaseModel):
    topic: str


class Draft(BaseModel):
    title: str


async def test_an_agent_has_its_own_instructions_model_tools_and_schemas(open_reach):
    look, _ = recorder("look", "L0")
    send, runs = recorder()
    writer = agent(
        "writer",
        [call("send"), '{"title": "茶"}'],
        [look],
        instructions="Write well.",
        input=Brief,
        output=Draft,
    )
    script = [
        call("writer", subject="tea"),
        call("writer", topic="tea"),
        call("send", title="$REF_TO_PREV.title"),
        "Finished.",
    ]
    task = await (await open_reach(script, [writer, send])).run("Go.", principal="buyer")
    request = writer.model.requests[0]
    assert request.system.startswith("Write well.") and '\n{"topic":"tea"}\n' in request.messages[0].text
    assert {spec.name for spec in request.tools} & {"look", "send", "writer"} == {"look"}
    assert [(entry.agent, entry.code) for entry in task.receipt] == [
        (None, "param_error"),
        (None, "ok"),
        ("writer", "not_this_agent"),
        (None, "ok"),
    ]
    assert runs == [{"title": "茶"}]


async def test_agents_run_side_by_side_and_handles_pass_both_ways(open_reach):
    together = asyncio.Barrier(2)

    @tool(risk="L0")
    async def halve(rows: Table) -> list[dict]:
        await together.wait()
        return list(rows)[::2]

    @tool(risk="L0")
    def count(rows: Table) -> int:
        return len(rows)

    get = Tool(name="get", handler=lambda: [{"n": n} for n in range(9000)], risk="L0")
    helper = agent("helper", [call("halve", rows="$r1"), "Halved."], [halve])
    script = [
        call("get"),
        [call("helper", task="Halve it."), call("helper", task="Halve it too.")],
        call("count", rows="$r5"),
        "Finished.",
    ]
    reach = await open_reach(script, [get, helper, count])
    await reach.run("Go.")
    assert "halve: 4500 rows" in told(reach)[1]["message"]
    assert told(reach)[-1]["data"] == 4500


async def test_a_grandchilds_approval_shows_on_the_top_task_and_in_the_inbox_and_runs_once(new_reach):
    drop, runs = recorder("drop", "L2")
    lead = agent("lead", asks("clerk"), [agent("clerk", [call("drop"), "Finished."], [drop])])
    async with new_reach(asks("lead"), [lead]) as reach:
        task = await reach.run("Go.", principal="buyer")
        assert [(wait.tool, wait.requested_by) for wait in task.waits] == [("drop", "buyer")]
        assert await reach.waits() == task.waits == (await reach.get(task.id)).waits
        await reach.settle(task.waits[0].id, "approve")
    async with new_reach(asks("lead"), [lead]) as reach:
        (ended,) = await reach.resume()
    assert (ended.id, ended.status, runs) == (task.id, "success", [{}])
    assert endings(ended) == [("lead", "success"), ("clerk", "success"), ("drop", "success")]


async def test_a_worker_carries_a_family_through_its_queue_even_one_task_at_a_time(open_reach):
    reach = await open_reach(asks("lead"), [agent("lead", asks("clerk"), [agent("clerk", ["Finished."])])])
    reach.serve(concurrency=1)
    *_, ended = [progress async for progress in reach.events(await reach.submit("Go."))]
    assert (ended.data["status"], len(ended.data["receipt"])) == ("success", 2)


async def test_depth_is_bounded(open_reach):
    task = await (await open_reach(asks("again"), [agent("again", asks("again"), ["again"])])).run("Go.")
    assert [entry.code for entry in task.receipt] == ["ok"] * 4 + ["too_deep"]


async def test_a_cancel_reaches_the_children(open_reach):
    began = []

    @tool(risk="L0", timeout=99)
    async def stall() -> None:
        began.append(1)
        await asyncio.sleep(99)

    reach = await open_reach(
        asks("lead"), [agent("lead", asks("clerk"), [agent("clerk", [call("stall")], [stall])])]
    )
    task_id = await reach.submit("Go.")
    running = asyncio.create_task(reach.wait(task_id))
    await until(lambda: began)
    assert [entry.code for entry in (await reach.cancel(task_id)).receipt] == ["cancelled"] * 3
    assert {line.status for line in await reach.tasks()} == {(await running).status} == {"cancelled"}


async def test_a_child_has_no_more_rights_or_budget_than_its_parent(open_reach):
    refund, runs = recorder("refund", roles=["finance"])
    clerk = agent(
        "clerk", [call("refund"), *(call("look", n=n) for n in range(9))], [refund, recorder("look", "L0")[0]]
    )
    task = await (await open_reach(asks("clerk"), [clerk])).run(
        "Go.", principal="buyer", origin="automatic", max_calls=5
    )
    assert (task.receipt[1].code, runs) == ("role", [])
    assert (task.waits[0].rule, task.waits[0].settler) == ("max_calls", "approver")
    assert sum(entry.status != "pending" for entry in task.receipt) == 5


@pytest.mark.parametrize(
    ("first", "second", "rule"),
    [
        (call("page"), call("send"), "outside_text"),
        (call("send"), call("send"), "repeat"),
        (call("send", n=60), call("send", n=61), "record_cap"),
    ],
)
@pytest.mark.parametrize("child_first", [True, False])
async def test_marks_and_counts_follow_parents_and_children(open_reach, first, second, rule, child_first):
    tools = [recorder("page", "L0", outside_text=True)[0], recorder(affects=lambda n=1: n)[0]]
    clerk = agent("clerk", [first if child_first else second, "Finished."], tools)
    script = [call("clerk", task="Go."), second] if child_first else [first, call("clerk", task="Go.")]
    assert (await (await open_reach(script, [clerk])).run("Go.")).waits[0].rule == rule


async def test_a_childs_words_are_no_evidence_but_its_writes_are(open_reach):
    clerk = agent("clerk", [call("send_email"), *["Sales were 7,777."] * 2], [recorder("send_email")[0]])
    task = await (
        await open_reach(
            [call("clerk", task="Go."), *["I have sent the email. Sales were 7,777."] * 2], [clerk]
        )
    ).run("Go.")
    assert (task.status, task.unverified) == ("success", ["7,777"])


async def test_a_failed_child_is_an_error_that_says_what_it_did_and_its_writes_can_be_undone(open_reach):
    undone = []
    send, _ = recorder(undo=lambda: undone.append(1))
    reach = await open_reach(asks("clerk"), [agent("clerk", [call("send")], [send])])
    task = await reach.run("Go.")
    assert told(reach)[0]["code"] == "model_rejected" and "send: ok" in told(reach)[0]["message"]
    assert ((await reach.undo(task.id)).task.status, undone) == ("success", [1])


async def test_an_agent_from_config_uses_the_apps_model_and_can_be_run_itself(open_reach):
    agents = {"clerk": {"description": "Files things.", "instructions": "Be brief.", "tools": ["send"]}}
    reach = await open_reach(
        [call("ask_user", question="Where?"), "Finished."], [recorder()[0]], agents=agents
    )
    assert (await decide(reach, await reach.run("Go.", agent="clerk"), "answer", "Here.")).status == "success"
    assert reach.runtime.model().requests[0].system.startswith("Be brief.")
    with pytest.raises(ConfigError, match='no tool "send"'):
        await open_reach(agents=agents)


async def test_a_read_listed_after_an_agent_sees_what_the_agent_wrote(open_reach):
    send, runs = recorder()
    count = Tool(name="count", handler=lambda: len(runs), risk="L0")
    sender = Agent(
        "sender", description="Sends.", model=ScriptedModel(call("send"), "Finished."), tools=[send]
    )
    reach = await open_reach([[call("sender", task="Send."), call("count")], "Finished."], [sender, count])
    await reach.run("Go.")
    assert told(reach)[1]["data"] == 1
