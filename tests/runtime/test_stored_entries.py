"""Whatever commits reads back, and an entry that does not stops no other task."""

import asyncio
import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import bindparam, update

from agentreach import Reach, ReachError, Table, Tool, ToolContext, ToolError
from agentreach.core import codec
from agentreach.core.events import CallFinished, Event
from agentreach.core.outcome import Outcome, Stored
from agentreach.core.stored_json import MAX_STORED_NESTING
from agentreach.store.database import Query
from agentreach.store.schema import events
from agentreach.testing import call
from tests.support.tasks import decide, recorder, until


def nested(levels, value=1):
    for _ in range(levels):
        value = [value]
    return value


texts = st.text(st.sampled_from('a汉\0\ud800\udc80"\\[]{}\n😀'), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts | st.binary(max_size=3)
values = st.recursive(
    scalars | st.sampled_from([int, 10**30]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
) | st.builds(lambda levels: Deep(levels), st.sampled_from([150, 199, 201, 500, 900, 980, 5000]))


class Deep:
    """Built late, since Hypothesis prints its examples by recursion."""

    def __init__(self, levels):
        self.levels = levels


def built(value):
    return nested(value.levels) if isinstance(value, Deep) else value


@settings(max_examples=60)
@given(
    st.sampled_from(["L0", "L1", "L2"]),
    st.sampled_from(["value", "table", "refusal", "exception"]),
    values,
    st.tuples(texts, texts, texts),
    scalars | st.just(int),
)
def test_whatever_a_tool_gives_commits_and_reads_back(risk, ending, value, said, column_type):
    async def handler(context: ToolContext):
        context.progress(said[0])
        await context.note(said[1], said[2])
        if ending == "refusal":
            raise ToolError(said[0], code=said[1])
        if ending == "exception":
            raise ValueError(said[2])
        return built(value) if ending == "value" else Table([{"a": built(value)}], ["a"], {"a": column_type})

    async def check():
        odd = Tool(name="odd", handler=handler, risk=risk, preview=lambda: built(value), retries=0)
        async with Reach(tools=[odd], store="sqlite://") as reach, asyncio.timeout(60):
            store, live = reach.runtime.store, []
            store.watchers.append(lambda state, new: live.extend(new))
            task = await reach.call("odd")
            if risk == "L2":
                task = await decide(reach, task, "approve")
            assert task.status != "running"
            assert (task.error or {}).get("code") != "internal_error"
            bodies = await store.db.read(lambda tx: tx.all(Query(events.select().order_by(events.c.seq))))
            strictly_read = [msgspec.json.decode(row["body"], type=Event) for row in bodies]
            assert list(map(codec.encode, strictly_read)) == list(map(codec.encode, live))
            assert (await reach.get(task.id)).to_json()["status"] == task.status
            assert [it async for it in reach.events(task.id, until_waiting=True)]

    asyncio.run(check())


async def test_text_that_is_not_utf8_is_kept_with_a_mark_in_its_place(open_reach):
    async def copy(context: ToolContext):
        context.progress("报告\udcff\0.txt")
        await context.note("last\0", "报告\udcff")
        return context.notes

    reach = await open_reach(tools=[Tool(name="copy", handler=copy, risk="L1")])
    task = await reach.call("copy", session="nul\0")
    assert task.result == {"last\0": "报告\ufffd"}
    told = [it.data["message"] async for it in reach.events(task.id) if it.type == "call_progressed"]
    assert told == ["报告\ufffd\0.txt"]


async def test_a_name_that_is_not_utf8_is_not_found(open_reach):
    reach, name = await open_reach(), "报告\udcff"
    for look_up in (reach.get, reach.cancel, reach.undo):
        with pytest.raises(ReachError, match="No task"):
            await look_up(name)
    assert await reach.tasks(principal=name) == []
    assert [entry async for entry in reach.audit(tool=name)] == []


async def test_a_result_is_whole_up_to_the_limit_of_nesting_and_refused_past_it(open_reach):
    def deep(levels: int):
        return nested(levels, "[" * 300)

    tools = [Tool(name=name, handler=deep, risk=risk) for name, risk in [("read", "L0"), ("write", "L1")]]
    reach = await open_reach(tools=tools)
    assert (await reach.call("read", {"levels": 200})).result == nested(200, "[" * 300)
    assert "nested over 200" in (await reach.call("read", {"levels": 201})).outcome.message
    outcome = (await reach.call("write", {"levels": 201})).outcome
    assert (outcome.status, outcome.code) == ("success", "result_lost")


async def overwrite(reach, task_id, kind, body):
    """Put other text in the place of the task's first entry of a kind."""
    state = await reach.runtime.store.load(task_id)
    seq = next(seq for seq, event in enumerate(state.events, 1) if isinstance(event, kind))
    query = Query(
        update(events).where(events.c.task_id == task_id, events.c.seq == seq).values(body=bindparam("text"))
    )
    await reach.runtime.store.db.write(lambda tx: tx.run(query, text=body))


def finished(data=None, **stored):
    event = CallFinished("c1", Outcome("success", data=data), Stored("table", 1, "", **stored))
    return codec.to_text(event)


UNCHECKED = {  # as 0.1.0 stored them
    "a driver's type code": finished([{"a": 1}], columns={"a": None}),
    "just within reach": finished(nested(MAX_STORED_NESTING - 2)),
    "too deep": finished("here").replace('"here"', "[" * 2000 + "]" * 2000),
}
TURNS = [call("look"), call("pay"), "Done."]


@pytest.mark.parametrize("body", UNCHECKED.values(), ids=UNCHECKED)
async def test_a_task_goes_on_past_an_entry_that_was_stored_unchecked(open_reach, body):
    (look, looks), (pay, payments) = recorder("look", "L0"), recorder("pay", "L2")
    reach = await open_reach(TURNS, [look, pay])
    task = await reach.run("Look, and pay.")
    await overwrite(reach, task.id, CallFinished, body)
    assert len([entry async for entry in reach.audit()]) == 2
    task = await decide(reach, task, "approve")
    assert (task.status, len(looks), len(payments)) == ("success", 1, 1)
    assert json.dumps([it.type async for it in reach.events(task.id)])


@pytest.mark.parametrize("body", ["{torn", '{"event":"FromTheFuture"}', finished().replace("c1", "c9")])
async def test_a_damaged_journal_stops_no_other_task(open_reach, clock, body):
    reach = await open_reach(TURNS, [recorder("look", "L0")[0], recorder("pay", "L2")[0]])
    woken, waiting, other = [await reach.run("Look, and pay.") for _ in range(3)]
    await reach.settle(woken.waits[0].id, "approve")
    for task in (woken, waiting):
        await overwrite(reach, task.id, CallFinished, body)
    with pytest.raises(ReachError, match=f"{waiting.id} cannot be read"):
        await reach.get(waiting.id)
    clock.advance(2 * 86400)
    assert [(task.id, task.status) for task in await reach.resume()] == [(other.id, "success")]
    entries = [entry async for entry in reach.audit()]
    assert [(it.task_id, it.code) for it in entries[:2]] == [(woken.id, "damaged"), (waiting.id, "damaged")]
    assert {it.task_id for it in entries[2:]} == {other.id}
    assert [it async for it in reach.audit(after=entries[0].cursor)] == entries[1:]
    assert [it async for it in reach.audit(task_id=waiting.id)] == [entries[1]]
    assert [it async for it in reach.audit(principal="someone else")] == []
    later = await reach.run("Look, and pay.")
    assert later.waits[0].id in [wait.id for wait in await reach.waits()]
    reach.serve()
    clock.advance(2 * 86400)

    async def has_ended():
        return later.id in [line.id for line in await reach.tasks(status="success")]

    await until(has_ended)


async def test_an_infinity_is_kept_as_text_and_not_taken_for_a_missing_value(open_reach):
    def limits():
        return {"most": math.inf, "least": [-math.inf], "unknown": math.nan, "id": 10**30}

    def ratios():
        return [{"id": number, "ratio": number or math.inf} for number in map(float, range(900))]

    reach = await open_reach(tools=[Tool(name=it.__name__, handler=it, risk="L0") for it in (limits, ratios)])
    assert (await reach.call("limits")).result == {
        "most": "Infinity",
        "least": ["-Infinity"],
        "unknown": None,
        "id": 10**30,
    }
    outcome = (await reach.call("ratios", session="s")).outcome
    assert '"max":"Infinity"' in codec.to_text(outcome.summary)
    query = {"sql": f"SELECT id, ratio FROM {outcome.handle} ORDER BY ratio DESC LIMIT 2"}
    found = await reach.call("query_result", query, session="s")
    assert found.result == [{"id": 0, "ratio": "Infinity"}, {"id": 899, "ratio": 899}], found.outcome


async def test_an_odd_column_name_or_a_huge_error_code_ends_the_call_as_usual(open_reach):
    def refuse():
        raise ToolError("No.", code="x" * 100_000)

    unnamed = Tool(name="unnamed", handler=lambda: Table([{"a": 1}], ["a", None]), risk="L1")
    reach = await open_reach(tools=[unnamed, Tool(name="refuse", handler=refuse, risk="L1")])
    assert (await reach.call("unnamed")).result == [{"a": 1}]
    assert len((await reach.call("refuse")).outcome.code) == 200
