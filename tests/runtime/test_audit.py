from contextlib import closing
from datetime import datetime, timedelta

import pytest

from agentreach import Conflict, NotAllowed, Principal, ToolError, tool
from agentreach.store.sqlite import connect
from agentreach.testing import call
from tests.support import stores
from tests.support.tasks import decide, endings, recorder


@pytest.fixture
async def reach(open_reach):
    tools = [recorder("get", "L0")[0], recorder("drop", "L2")[0], recorder("pay", roles=["finance"])[0]]
    script = [
        call("get", password="hunter2"),
        call("pay"),
        call("nope"),
        call("drop", what="$r1"),
        "Finished.",
    ]
    reach = await open_reach(script, tools)
    await decide(
        reach,
        await reach.run("Go.", principal="buyer"),
        "approve",
        principal=Principal("lead", ("approver",)),
    )
    await reach.call("get")
    await reach.call("get")
    return reach


async def test_every_call_is_in_the_audit_with_who_asked_and_who_approved(reach):
    get, pay, nope, drop = [entry async for entry in reach.audit(asked_by="buyer")]
    assert [entry.status for entry in (get, pay, nope, drop)] == ["success", "denied", "error", "success"]
    assert get.raw_arguments == get.arguments == {"password": "[redacted]"}
    assert (drop.asked_by, drop.approved_by, drop.summary, drop.retries, drop.degraded) == (
        "buyer",
        "lead",
        "ok",
        0,
        False,
    )
    assert (drop.raw_arguments, drop.arguments) == ({"what": "$r1"}, {"what": "ok"})
    assert drop.seconds >= 0 and pay.risk == "L1"


async def test_the_audit_is_filtered_paged_and_private(reach):
    async def tools(**filters):
        return [entry.tool async for entry in reach.audit(**filters)]

    second = [entry async for entry in reach.audit()][1]
    assert await tools(after=second.cursor) == ["nope", "drop", "get", "get"]
    assert await tools(status="denied") == ["pay"]
    assert await tools(risk="L2") == await tools(tool="drop") == ["drop"]
    assert await tools(since=datetime.now() + timedelta(hours=1)) == []
    assert await tools(principal="seller") == await tools(principal="seller", asked_by="buyer") == []


FIRST = "(SELECT id FROM tasks WHERE number = 1)"


@pytest.mark.parametrize(
    ("tampering", "problem"),
    [
        ("UPDATE events SET body = replace(body, '\"lead\"', '\"buyer\"')", "was changed"),
        (f"DELETE FROM events WHERE task_id = {FIRST} AND seq = 5", "entry 5 is missing"),
        (f"DELETE FROM events WHERE task_id = {FIRST} AND seq > 5", "entry 6 and any after it"),
        (f"DELETE FROM events WHERE task_id = {FIRST}", "entry 1 and any after it"),
        ("DELETE FROM tasks WHERE number = 2", "number 2 is missing"),
        ("DELETE FROM tasks WHERE number = 3", "number 3 is missing"),
    ],
)
async def test_verify_finds_an_edited_or_missing_entry(reach, tampering, problem):
    assert (await reach.verify_audit()).ok
    store = reach.runtime.store
    with (
        stores.connect(store.db.server.conninfo)
        if store.spans_machines
        else closing(connect(store.path)) as db
    ):
        db.execute("SET search_path = reach;" * store.spans_machines + tampering)
    assert problem in (await reach.verify_audit()).problems[0]


def shelf_tool(shelf, **contract):
    def put_back(sku: str, result: dict) -> None:
        if sku == "stuck":
            raise ToolError("It has been sold.")
        shelf[sku] = result["before"]

    @tool(undo=put_back, **{"risk": "L1"} | contract)
    def set_stock(sku: str, to: int) -> dict:
        before, shelf[sku] = shelf.get(sku), to
        return {"before": before}

    return set_stock


async def test_undo_runs_the_hooks_in_reverse_once_and_lists_what_it_cannot_undo(open_reach):
    shelf = {"a": 1}
    script = [call("set_stock", sku="a", to=2), call("send"), call("set_stock", sku="a", to=3), "Done."]
    reach = await open_reach(script, [shelf_tool(shelf), recorder()[0]])
    task = await reach.run("Go.")
    await reach.undo(task.id, dry_run=True)
    assert shelf == {"a": 3}
    undo = await reach.undo(task.id)
    assert (shelf, endings(undo.task)) == ({"a": 1}, [("set_stock", "success")] * 2)
    assert [(left.tool, left.reason) for left in undo.left] == [("send", "Its tool has no undo hook.")]
    assert [entry.undoes async for entry in reach.audit(task_id=undo.task.id)] == [
        f"{task.id} c3",
        f"{task.id} c1",
    ]
    shelf["a"] = 9
    assert ((await reach.undo(task.id)).task, shelf) == (None, {"a": 9})


async def test_undo_stops_at_a_failure_and_passes_policy(open_reach):
    shelf = {}
    reach = await open_reach(tools=[shelf_tool(shelf, risk="L2")])
    steps = [{"tool_name": "set_stock", "parameters": {"sku": sku, "to": 1}} for sku in ("a", "stuck")]
    task = await reach.run_sequence(steps, principal="buyer")
    with pytest.raises(Conflict, match="still waiting"):
        await reach.undo(task.id)
    await decide(reach, await decide(reach, task, "approve"), "approve")
    with pytest.raises(NotAllowed):
        await reach.undo(task.id, principal=Principal("clerk", ("auditor",)))
    undoing = (await reach.undo(task.id, principal="buyer")).task
    assert (await reach.undo(task.id)).task.id == undoing.id
    assert undoing.waits[0].reason.startswith(f"This undoes call c2 of task {task.id}.")
    undoing = await decide(reach, undoing, "approve")
    assert ([entry.code for entry in undoing.receipt], shelf["a"]) == (["tool_error", "skipped"], 1)
