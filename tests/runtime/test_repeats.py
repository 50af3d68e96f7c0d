"""Which calls count as the same write, and what happens to the second."""

import asyncio
import shutil
import sys
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from agentreach import Agent, Table, Tool, ToolContext, tool
from agentreach.store.nodes import is_any_alive
from agentreach.testing import ScriptedModel, call
from tests.support import bank
from tests.support.processes import context, exit_code, noted, spawn
from tests.support.tasks import decide, recorder, until

AGENTS = pytest.mark.parametrize("agents", [[], [Agent("writer", description="Writes.")]])
SESSIONS = pytest.mark.parametrize("session", [None, "店"])


def rules(task):
    return [wait.rule for wait in task.waits]


def losing_its_first_reply():
    runs = []

    @tool(risk="L1")
    async def sell(sku: str, quantity: int = 1) -> None:
        runs.append(sku)
        if len(runs) == 1:
            raise ConnectionResetError

    return sell, runs


@AGENTS
@SESSIONS
async def test_identical_direct_calls_that_overlap_are_separate_calls(open_reach, session, agents):
    together = asyncio.Barrier(20)

    @tool(risk="L1", timeout=20)
    async def sell(sku: str) -> int:
        return await together.wait()

    reach = await open_reach(tools=[sell, *agents])
    tasks = await asyncio.gather(*(reach.call("sell", {"sku": "A1"}, session=session) for _ in range(20)))
    assert {task.result for task in tasks} == set(range(20))


async def test_identical_direct_calls_each_get_an_approval_of_their_own(open_reach):
    drop, runs = recorder("drop", "L2")
    reach = await open_reach(tools=[drop])
    for task in [await reach.call("drop"), await reach.call("drop")]:
        await decide(reach, task, "approve")
    assert len(runs) == 2


@AGENTS
@SESSIONS
async def test_an_open_unknown_holds_an_identical_direct_call_back(open_reach, session, agents):
    sell, runs = losing_its_first_reply()
    reach = await open_reach(tools=[sell, *agents])
    first = await reach.call("sell", {"sku": "A1"}, session=session)
    second = await reach.call("sell", {"quantity": 1.0, "sku": "A1"}, session=session)
    assert (rules(second), runs) == (["repeat"], ["A1"])
    assert first.id in second.waits[0].reason
    assert (await reach.call("sell", {"sku": "A1"}, session=session, principal="other")).status == "success"
    await decide(reach, first, "done")
    assert (await reach.get(second.id)).status == "waiting"  # it does not pass for the one that ran
    assert (await reach.call("sell", {"sku": "A1"}, session=session)).status == "success"
    assert ((await decide(reach, second, "approve")).status, len(runs)) == ("success", 4)


async def test_a_cancelled_unknown_holds_back_one_call_of_its_session_and_none_outside(open_reach):
    for session, held in [("s", ["repeat"]), (None, [])]:
        reach = await open_reach(tools=[losing_its_first_reply()[0]])
        await reach.cancel((await reach.call("sell", {"sku": "A1"}, session=session)).id)
        task = await reach.call("sell", {"sku": "A1"}, session=session)
        assert rules(task) == held
        if held:
            await decide(reach, task, "approve")
        assert (await reach.call("sell", {"sku": "A1"}, session=session)).status == "success"


@pytest.mark.sqlite
async def test_a_direct_write_whose_process_died_holds_an_identical_one_back(tmp_path):
    await exit_code(spawn(bank.pay_and_die, tmp_path))
    async with bank.bank(tmp_path) as reach:
        assert rules(await reach.call("pay", {"to": "a"})) == ["repeat"]
    assert noted(tmp_path) == ["pay a"]


@pytest.mark.sqlite
@pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's locks on a folder.")
async def test_a_node_whose_lock_file_is_removed_still_counts_as_alive(open_reach):
    runs, may_end = [], asyncio.Event()

    @tool(risk="L1", reconcile=lambda: False, landing_seconds=0)
    async def pay() -> None:
        runs.append(1)
        await may_end.wait()

    first, other = [await open_reach([call("pay"), call("pay"), "Paid."], [pay]) for _ in range(2)]
    task_id = await first.submit("Pay.")
    await until(lambda: runs)
    shutil.rmtree(locks := first.runtime.store.folder / "locks")
    assert (await other.resume(), is_any_alive(locks)) == ([], True)
    may_end.set()
    assert (rules(await other.wait(task_id)), runs) == (["repeat"], [1])


async def test_a_model_that_repeats_a_write_needs_confirmation(open_reach):
    schema = {"type": "object", "properties": {"n": {"type": "number"}, "cc": {"default": "ops"}}}
    send, runs = recorder(parameters=schema)
    reach = await open_reach(
        [call("send", n=1), call("send", n=2), call("send", cc="ops", n=1.0), "Done."], [send]
    )
    task = await reach.run("Go.")
    assert (rules(task), len(runs)) == (["repeat"], 2)
    assert ((await decide(reach, task, "approve")).status, len(runs)) == ("success", 3)


class Line(BaseModel):
    sku: str
    quantity: int = 1
    tags: list[str] = Field(default_factory=list)
    id: UUID = Field(default_factory=uuid4)


@dataclass
class Address:
    city: str
    country: str = "中国"


@tool(risk="L1")
def order(
    at: datetime | None = None,
    price: Decimal = Decimal("9.90"),
    lines: list[Line] | None = None,
    to: Address | None = None,
    labels: set[str] | None = None,
    rows: Table | None = None,
    note: str = "",
    extra: dict | None = None,
) -> None:
    """Order."""


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({"at": "2027-01-02T08:00:00+08:00"}, {"at": "2027-01-02T00:00:00.000Z"}, True),
        ({"at": "2027-01-02T08:00:00+08:00"}, {"at": "2027-01-02T08:00:00Z"}, False),
        ({"note": "2027-01-02T08:00:00Z"}, {"note": "2027-01-02 08:00+00:00"}, True),
        ({"price": "10.50"}, {"price": 10.5}, True),
        ({"price": "100"}, {"price": "100.00"}, True),
        ({}, {"price": 9.9}, True),
        ({"price": f"1.{'0' * 40}10"}, {"price": f"1.{'0' * 40}1"}, True),
        ({"price": f"1.{'0' * 40}1"}, {"price": f"1.{'0' * 40}2"}, False),
        ({"note": "1.10"}, {"note": "1.1"}, False),
        ({"lines": [{"sku": "A"}]}, {"lines": [{"tags": [], "quantity": 1.0, "sku": "A"}]}, True),
        ({"lines": [{"sku": "A"}]}, {"lines": [{"sku": "A", "quantity": 2}]}, False),
        ({"to": {"city": "上海"}}, {"to": {"country": "中国", "city": "上海"}}, True),
        ({"labels": ["a", "b"]}, {"labels": ["b", "a"]}, True),
        ({"rows": "$r1"}, {"rows": [{"id": 1.0}, {"id": 2}]}, True),
        ({"rows": "$r1"}, {"rows": [{"id": 1}, {"id": 3}]}, False),
        ({"extra": "$r1[0]"}, {"extra": {"id": 1}}, True),
        ({"extra": {"id": True}}, {"extra": {"id": 1}}, False),
    ],
)
async def test_a_repeat_is_judged_by_what_the_handler_would_get(open_reach, first, second, is_same):
    get = Tool(name="get", handler=lambda: [{"id": 1}, {"id": 2}], risk="L0")
    script = [call("get"), call("order", **first), call("order", **second), "Finished."]
    task = await (await open_reach(script, [get, order])).run("Go.")
    assert [entry.status for entry in task.receipt[1:]] == ["success", "waiting" if is_same else "success"]


async def test_the_same_write_in_a_later_turn_needs_confirmation(open_reach):
    (send, runs), (mail, _) = recorder(), recorder("mail")
    script = [call("send", n=1), "Finished.", call("mail"), "Finished.", call("send", n=1), "Finished."]
    reach = await open_reach(script, [send, mail])
    first, _, task = [await reach.run("Go.", session="chat") for _ in range(3)]
    assert (rules(task), first.id in task.waits[0].reason, len(runs)) == (["repeat"], True, 1)
    assert ((await decide(reach, task, "approve")).status, len(runs)) == ("success", 2)


@pytest.mark.parametrize(("turns_between", "held"), [(0, ["repeat"]), (1, [])])
async def test_after_a_day_only_the_previous_turn_counts(open_reach, clock, turns_between, held):
    script = [call("send"), "Finished.", *["Hello."] * turns_between, call("send"), "Finished."]
    reach = await open_reach(script, [recorder()[0]])
    for _ in range(1 + turns_between):
        await reach.run("Go.", session="chat")
    clock.advance(3 * 86400)
    assert rules(await reach.run("Go.", session="chat")) == held


async def test_a_write_that_was_undone_may_be_made_again(open_reach):
    send, runs = recorder(undo=lambda: None)
    reach = await open_reach([call("send"), "Finished."] * 2, [send])
    await reach.undo((await reach.run("Go.", session="chat")).id)
    assert ((await reach.run("Again.", session="chat")).status, len(runs)) == ("success", 2)


async def test_each_automatic_task_of_a_session_makes_its_own_write(open_reach):
    reach = await open_reach([call("send"), "Finished."] * 2, [recorder()[0]])
    for _ in range(2):
        task = await reach.run("Go.", session="nightly", origin="automatic")
        assert rules(task) == ["risk"]
        await decide(reach, task, "approve")


@SESSIONS
@pytest.mark.parametrize(("on", "off"), [(True, False), ("on", "off"), ("开", "关")])
async def test_on_off_on_is_no_repeat_but_on_on_is(open_reach, session, on, off):
    switch, runs = recorder(parameters={"properties": {"to": {}}, "required": ["to"]})
    reach = await open_reach([call("send", to=it) for it in (on, off, on, on)], [switch])
    assert rules(await reach.run("Go.", session=session)) == ["repeat"]
    assert [run["to"] for run in runs] == [on, off, on]


async def test_an_optional_flag_switches_nothing_back(open_reach):
    send, _ = recorder(parameters={"properties": {"dry_run": {"type": "boolean"}}})
    reach = await open_reach([call("send", dry_run=it) for it in (False, True, False)], [send])
    assert rules(await reach.run("Go.")) == ["repeat"]


def keyed(context: ToolContext) -> str:
    return context.idempotency_key


@pytest.mark.parametrize(
    ("handler", "contract", "held"),
    [
        (lambda: None, {"idempotent": True}, []),
        (keyed, {"idempotent": True}, ["repeat"]),
        (keyed, {"idempotent": True, "confirm_repeats": False}, []),
        (lambda: None, {"confirm_repeats": False}, []),
    ],
)
async def test_a_write_that_may_owe_its_idempotency_to_its_key_is_confirmed(
    open_reach, handler, contract, held
):
    send = Tool(name="send", handler=handler, risk="L1", **contract)
    assert rules(await (await open_reach([call("send"), call("send"), "Done."], [send])).run("Go.")) == held


async def restocked_by_an_agent(open_reach, risk="L1"):
    """Two runtimes on one store, the parent's and the child's task, and the stock's values so far."""
    stock = [100]

    async def take_back(quantity: int):
        await asyncio.sleep(0.02)
        stock.append(stock[-1] - quantity)

    @tool(risk=risk, undo=take_back)
    async def restock(quantity: int) -> None:
        stock.append(stock[-1] + quantity)

    model = ScriptedModel(call("restock", quantity=50), "Finished.")
    tools = [restock, Agent("buyer", description="Buys.", tools=["restock"], model=model)]
    reach, other = [await open_reach([call("buyer", task="Go."), "Finished."], tools) for _ in range(2)]
    task = await reach.run("Go.")
    task = await decide(reach, task, "approve") if task.waits else task
    return reach, other, [task.id, task.receipt[1].task_id], stock


@pytest.mark.parametrize("step", [1, -1])
async def test_an_agents_write_is_undone_once_from_parent_or_child(open_reach, step):
    reach, _, task_ids, stock = await restocked_by_an_agent(open_reach)
    _, second = [await reach.undo(task_id) for task_id in task_ids[::step]]
    assert (stock, second.task, second.left[0].reason) == ([100, 150, 100], None, "It is already undone.")


async def test_undos_that_start_together_on_two_nodes_undo_a_write_once(open_reach):
    reach, other, task_ids, stock = await restocked_by_an_agent(open_reach)
    await asyncio.gather(
        *(
            node.undo(task_id, dry_run=dry_run)
            for dry_run in (True, False)
            for node in (reach, other)
            for task_id in task_ids
        )
    )
    assert stock == [100, 150, 100]


async def test_two_processes_that_undo_a_parent_and_its_child_undo_the_write_once(tmp_path):
    async with bank.team(tmp_path) as reach:
        task = await reach.run("Go.")
    barrier = context.Barrier(2)
    processes = [spawn(bank.undo, tmp_path, entry.task_id, barrier) for entry in task.receipt]
    assert [await exit_code(process) for process in processes] == [0, 0]
    assert noted(tmp_path) == ["restocked", "undone"]


async def test_a_write_whose_undo_waits_is_left_to_that_undo(open_reach):
    reach, _, (parent, child), stock = await restocked_by_an_agent(open_reach, "L2")
    waiting = (await reach.undo(child)).task
    assert [it.reason for it in (await reach.undo(parent)).left] == [f"Task {waiting.id} is undoing it."]
    await decide(reach, waiting, "deny")
    await decide(reach, (await reach.undo(parent)).task, "approve")
    assert stock == [100, 150, 100]
