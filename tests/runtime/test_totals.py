import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentreach import Agent, Reach, ReachError, Rule, ToolError, UnknownOutcome, tool
from agentreach.api import maintenance
from agentreach.testing import ScriptedModel, call
from tests.support.processes import context, exit_code, note, noted, spawn


@tool(risk="L1")
async def pay(amount: float | list[float] | None = None, to: str = "", ending: str = "") -> None:
    """Pay."""
    if ending:
        raise {"fails": ToolError, "unknown": UnknownOutcome}[ending]("The bank said so.")


def limit(then="deny", **total):
    total = {"sum": "amount", "period": "day", "above": 1000} | total
    return {"rules": [Rule(tool="pay", total={key: it for key, it in total.items() if it}, then=then)]}


async def paid(reach, amount, principal="ann", **arguments):
    task = await reach.call("pay", {"amount": amount} | arguments, principal=principal)
    return task.status == "success"


async def test_a_daily_total_is_each_users_own_and_starts_again_at_local_midnight(open_reach, clock):
    midnight = datetime(2031, 3, 2, tzinfo=ZoneInfo("Asia/Shanghai")).timestamp()
    clock.advance(midnight - 60 - clock())
    reach = await open_reach(None, [pay], policy=limit(), timezone="Asia/Shanghai")
    assert [await paid(reach, it) for it in (600, 400.01, 400, 0.01)] == [True, False, True, False]
    assert await paid(reach, 1000, "bob")
    clock.advance(61)
    assert [await paid(reach, it) for it in (1000, 1)] == [True, False]


async def test_a_sliding_window_counts_calls_for_each_recipient(open_reach, clock):
    reach = await open_reach(None, [pay], policy=limit(sum=None, per="to", period="1h", above=2))
    assert await paid(reach, 1, to="x")
    clock.advance(1800)
    assert [await paid(reach, 2, "bob", to=it) for it in ("X", "x ", "y")] == [True, False, True]
    clock.advance(1800)
    assert [await paid(reach, it, to="x") for it in (3, 4)] == [True, False]


async def test_sums_are_exact_and_no_amount_gets_round_them(open_reach):
    reach = await open_reach(None, [pay], policy=limit(above=0.3))
    assert [await paid(reach, it) for it in (-5, None, [], [0.2, 0.2], [5, -5])] == [False] * 5
    assert [await paid(reach, it) for it in (0.1, 0.2, 1e-9)] == [True, True, False]


async def test_each_row_of_a_batch_counts_for_its_own_customer(open_reach):
    @tool(risk="L1")
    def pay(rows: list[dict]) -> None:
        """Pay many."""

    reach = await open_reach(None, [pay], policy=limit(sum="rows.amount", per="rows.customer"))
    rows = [{"customer": it, "amount": 600} for it in "ab"]
    assert (await reach.call("pay", {"rows": rows})).status == "success"
    assert (await reach.call("pay", {"rows": [{"customer": "c", "amount": 1}, rows[0]]})).status == "failed"


async def test_an_unknown_outcome_counts_until_it_is_known_to_have_failed(open_reach):
    reach = await open_reach(None, [pay], policy=limit())
    await paid(reach, 1000, ending="fails")
    doubt = await reach.call("pay", {"amount": 1000, "ending": "unknown"}, principal="ann")
    assert not await paid(reach, 1)
    await reach.settle(doubt.waits[0].id, "not_done")
    assert [await paid(reach, it) for it in (1000, 1)] == [True, False]


async def test_an_edit_and_a_late_approval_are_held_to_the_total(open_reach):
    rules = [*limit()["rules"], Rule(tool="pay", when={"amount": {"above": 500}}, then="confirm")]
    reach = await open_reach(None, [pay], policy={"rules": rules})
    task = await reach.call("pay", {"amount": 600}, principal="ann")
    with pytest.raises(ReachError, match="denies"):
        await reach.settle(task.waits[0].id, "approve", {"amount": 5000}, principal="ann")
    assert await paid(reach, 500)
    await reach.settle(task.waits[0].id, "approve", principal="ann")
    assert (await reach.wait(task.id)).outcome.code == "rule"


async def test_a_sub_agent_adds_to_its_requesters_total(open_reach):
    clerk = Agent(
        name="clerk", description="Pays.", tools=["pay"], model=ScriptedModel(call("pay", amount=500), "No.")
    )
    script = [call("pay", amount=600), call("clerk", task="Pay."), "No."]
    reach = await open_reach(script, [pay, clerk], policy=limit())
    task = await reach.run("Pay.", principal="ann")
    assert [it.code async for it in reach.audit(task_id=task.id, tool="pay")] == ["ok", "rule"]


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    is_server = request.param == "postgresql"
    return request.getfixturevalue("postgresql") if is_server else f"sqlite:///{tmp_path}/reach.db"


@pytest.mark.sqlite  # it names its stores itself
async def test_a_total_survives_pruning(open_reach, clock, store):
    clock.advance(-7 * 86400)
    reach = await open_reach(None, [pay], policy=limit(period="30d"), store=store)
    assert await paid(reach, 1000)
    clock.advance(7 * 86400)
    await maintenance.prune(reach.settings, 86400)
    assert await reach.tasks() == []
    assert not await paid(reach, 1)


async def pay_thirty(folder, store, name, barrier):
    async with Reach(tools=[pay], store=store, policy=limit(period="24h")) as reach:
        barrier.wait(100)
        payments = await asyncio.gather(*(paid(reach, 25, to=f"{name} {it}") for it in range(30)))
        note(folder, str(sum(payments)))


@pytest.mark.sqlite
async def test_processes_that_pay_at_once_reach_the_limit_and_never_pass_it(store, tmp_path):
    barrier = context.Barrier(3)
    payers = [spawn(pay_thirty, tmp_path, store, name, barrier) for name in "abc"]
    assert [await exit_code(payer) for payer in payers] == [0] * 3
    assert sum(map(int, noted(tmp_path))) == 40
