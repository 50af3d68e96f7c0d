"""A long task is not replayed at each approval, and is the same as if it were."""

import random

from agentreach import Tool
from agentreach.core import views
from agentreach.core.state import TaskState, fold
from agentreach.core.views import task_view
from agentreach.store import journal
from agentreach.store.database import Query
from agentreach.store.schema import calls
from tests.runtime.test_sequences import step
from tests.support.tasks import decide, recorder


async def test_approving_step_by_step_replays_each_event_a_bounded_number_of_times(open_reach, monkeypatch):
    send, runs = recorder(risk="L2")
    reach = await open_reach(tools=[send], policy={"max_records": 1000})
    applied = []
    apply = TaskState.apply
    monkeypatch.setattr(TaskState, "apply", lambda state, event: applied.append(0) or apply(state, event))
    made = []
    make = views._entry
    monkeypatch.setattr(views, "_entry", lambda state, call: made.append(0) or make(state, call))
    task = await reach.run_sequence([step("send", n=n) for n in range(60)])
    costs = []
    while task.waits:
        applied.clear()
        task = await decide(reach, task, "approve")
        costs.append(len(applied))
    assert (task.status, runs) == ("success", [{"n": n} for n in range(60)])
    assert sum(costs[45:55]) < 1.5 * sum(costs[15:25])
    assert len(made) < 15 * 60  # the receipt entries of the steps to come are kept too


async def test_a_long_task_shows_and_indexes_what_its_journal_says(open_reach):
    chance = random.Random(1)
    send, _ = recorder(risk="L2")
    reach = await open_reach(tools=[send], policy={"max_records": 1000})
    read = reach.runtime.store.db.read
    statuses = Query(calls.select().with_only_columns(calls.c.status).order_by(calls.c.position))
    task = await reach.run_sequence([step("send", n=n, after="$r1" if n % 3 == 2 else "") for n in range(30)])
    while task.waits:
        edited = task.waits[0].arguments
        edited["n"] = -1  # in place, which must reach nothing that is kept
        task = await decide(reach, task, "approve", chance.choice([None, edited]))
        replayed = task_view(fold(task.id, await read(lambda tx, it=task: journal.read(tx, it.id))))
        assert task == await reach.get(task.id) == replayed
        assert [row[0] for row in await read(lambda tx: tx.all(statuses))] == [
            it.status for it in task.receipt
        ]
    assert task.status == "success"


async def test_what_a_caller_does_to_a_task_reaches_no_later_reader(open_reach):
    send, _ = recorder(risk="L2")
    look = Tool(name="look", handler=lambda ids: {"ids": ids}, risk="L0")
    reach = await open_reach(tools=[send, look])
    waiting = await reach.run_sequence([*(step("look", ids=[n]) for n in range(30)), step("send", n=1)])
    before = (await reach.get(waiting.id)).to_json()
    for entry in (await reach.get(waiting.id)).receipt:
        entry.arguments.setdefault("ids", []).append("changed")
    (await reach.result(waiting.id, "$r1")).value()["ids"].append("changed")
    assert (await reach.get(waiting.id)).to_json() == before
