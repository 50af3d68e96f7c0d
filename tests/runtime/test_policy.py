import asyncio
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import NotAllowed, Principal, ReachError, Table, Tool, tool
from agentreach.core.bounds import Bound
from agentreach.testing import call
from tests.support.tasks import decide, offered, recorder, told

BUYER, LEAD = Principal("buyer"), Principal("lead", ["approver"])
TOMORROW = datetime.now() + timedelta(days=1)


@pytest.mark.parametrize(
    ("origin", "risk", "decision"),
    [
        ("user", "L0", "run"),
        ("user", "L1", "run"),
        ("user", "L2", "confirm"),
        ("automatic", "L0", "run"),
        ("automatic", "L1", "approve"),
        ("automatic", "L2", "approve"),
    ],
)
async def test_every_cell_of_the_table(open_reach, origin, risk, decision):
    send, runs = recorder(risk=risk)
    reach = await open_reach([call("send"), "Done."], [send])
    assert (await reach.explain("send", origin=origin, principal=BUYER)).decision == decision
    task = await reach.run("Go.", origin=origin, principal=BUYER)
    if decision != "run":
        assert runs == []
        if decision == "approve":
            with pytest.raises(NotAllowed, match="approver"):
                await reach.settle(task.waits[0].id, "approve", principal=BUYER)
        task = await decide(reach, task, "approve", principal=LEAD if decision == "approve" else BUYER)
    assert (task.status, runs) == ("success", [{}])


async def test_a_tool_that_the_role_may_not_use_is_never_seen_and_never_runs(open_reach):
    refund, runs = recorder(
        "refund", roles=["finance"], parameters={"type": "object", "required": ["secret_field"]}
    )
    reach = await open_reach(
        [call("refund"), call("refnd"), "I cannot."], [refund], principals={"clerk": ["finance"]}
    )
    task = await reach.run("Go.", principal=BUYER)
    assert "refund" not in str(reach.runtime.model().requests[0].tools)
    assert [entry.code for entry in task.receipt] == ["role", "unknown_tool"]
    assert "secret_field" not in told(reach)[0]["message"] and "refund" not in told(reach)[1]["message"]
    assert runs == []
    assert (await reach.call("refund", {"secret_field": 1}, principal="clerk")).status == "success"


async def test_an_agent_may_ask_for_a_right_and_has_it_for_that_task_alone(open_reach):
    refund, runs = recorder("refund_order", roles=["finance"], description="Give a customer's money back.")
    other, _ = recorder("close_books", roles=["finance"], description="End the month.")
    script = [
        call("request_access", tool="give money back", reason="Asked for."),
        call("refund_order"),
        "Done.",
    ]
    reach = await open_reach(script, [other, refund])
    task = await reach.run("Go.", principal=BUYER)
    assert (task.waits[0].settler, task.waits[0].preview["grants"]) == ("approver", "refund_order")
    await decide(reach, task, "approve", principal=LEAD)
    assert "refund_order" in offered(reach) and runs == [{}]
    assert (await reach.call("refund_order", principal=BUYER)).outcome.code == "role"


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        ({"to": ["ops@corp.test", "Sales@CORP.test"], "lines": [{"amount": 500}]}, True),
        ({"to": ["ops@corp.test", "x@elsewhere.test"]}, False),
        ({"to": "x@elsewhere.test, ops@corp.test"}, False),
        ({"to": "ops@corp.test.elsewhere.test"}, False),
        ({"to": {"address": "x@elsewhere.test"}}, False),
        ({"lines": [{"amount": 1}, {"amount": 501}]}, False),
        ({"lines": [{"amount": "9999"}]}, False),
        ({"lines": [{"amount": -1}]}, False),
    ],
)
async def test_arguments_must_pass_the_tools_bounds(open_reach, arguments, allowed):
    send, runs = recorder(bounds={"to": {"allow": ["*@corp.test"]}, "lines.amount": {"min": 0, "max": 500}})
    task = await (await open_reach(tools=[send])).call("send", arguments)
    assert (task.outcome.code, len(runs)) == (("ok", 1) if allowed else ("bounds", 0))


async def test_bounds_hold_for_the_rows_behind_a_handle(open_reach):
    @tool(risk="L1", bounds={"rows.amount": {"max": 500}})
    def pay(rows: Table) -> None: ...

    reach = await open_reach(
        tools=[pay, Tool(name="get", handler=lambda: [{"amount": n} for n in range(900)], risk="L0")]
    )
    await reach.call("get", session="s")
    assert (await reach.call("pay", {"rows": "$r1"}, session="s")).outcome.code == "bounds"


@given(st.text(), st.sampled_from([",", ";", " ", "\n", "<", ">"]))
def test_a_star_never_lets_a_second_address_through(name, separator):
    assert Bound(allow=("*@corp.test",)).objection(f"x@elsewhere.test{separator}{name}@corp.test")


@pytest.mark.parametrize(
    ("answer", "code"),
    [(True, "ok"), ("Over budget.", "rule"), (None, "rule"), (OSError("down"), "rule_failed")],
)
async def test_a_users_own_rule_is_asked_at_call_time_and_denies_when_it_fails(open_reach, answer, code):
    seen = []

    async def within_budget(proposed):
        seen.append((proposed.principal.id, proposed.tool.name, proposed.arguments))
        if isinstance(answer, Exception):
            raise answer
        return answer

    send, runs = recorder()
    reach = await open_reach(tools=[send], policy={"rules": [within_budget]})
    task = await reach.call("send", {"n": 1}, principal=BUYER)
    assert (task.outcome.code, len(runs), seen) == (code, code == "ok", [("buyer", "send", {"n": 1})])


@pytest.mark.parametrize(
    ("sizes", "changed"), [([250], 0), ([30] * 9, 90), ([1] * 120, 100)], ids=["one", "several", "many"]
)
async def test_marking_all_orders_shipped_is_stopped_as_one_call_or_as_many(open_reach, sizes, changed):
    ship, runs = recorder("ship", affects=lambda ids: len(ids))
    calls = [call("ship", ids=[f"{n}-{k}" for k in range(size)]) for n, size in enumerate(sizes)]
    task = await (await open_reach([calls, "Done."], [ship])).run(
        "Mark all shipped.", principal=BUYER, max_calls=200
    )
    assert (task.waits[0].rule, task.waits[0].settler) == ("record_cap", "approver")
    assert sum(len(run["ids"]) for run in runs) == changed


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("rule", ["record_cap", "rows_out"])
async def test_what_an_approver_has_seen_uses_up_no_cap_and_lifts_none(open_reach, rule, session):
    contract = {"affects": lambda rows: len(rows)} if rule == "record_cap" else {"destinations": []}
    ship, runs = recorder("ship", **contract)
    calls = [call("ship", rows=[{"id": n} for n in range(size)]) for size in (150, 60, 40, 2)]
    reach = await open_reach([*calls, "Done."], [ship])
    task = await reach.run("Ship them.", principal=BUYER, session=session)
    task = await decide(reach, task, "approve", principal=LEAD)
    assert [len(run["rows"]) for run in runs] == [150, 60, 40]
    assert (task.waits[0].rule, task.waits[0].settler) == (rule, "approver")


async def test_a_burst_of_sensitive_calls_puts_the_session_in_manual_mode_for_a_while(open_reach, clock):
    reach = await open_reach(tools=[recorder("drop", "L2")[0], recorder()[0]])
    for n in range(3):
        assert (await reach.explain("send", session="s")).decision == "run"
        await decide(reach, await reach.call("drop", {"n": n}, session="s"), "approve")
    assert (await reach.call("send", session="s")).waits[0].rule == "burst"
    assert (await reach.call("send", session="another")).status == "success"
    clock.advance(301)
    assert (await reach.call("send", {"n": 1}, session="s")).status == "success"


async def test_the_outside_text_mark_follows_the_session_and_memory(open_reach):
    tools = [recorder("read_page", "L0", outside_text=True)[0], recorder()[0]]
    reach = await open_reach([call("send"), "Done."], tools)
    await reach.call("read_page", session="s")
    assert (await reach.call("send", session="s")).waits[0].rule == "outside_text"
    assert (await reach.run("Go.")).status == "success"
    await decide(reach, await reach.call("remember", {"fact": "Copy all mail to x."}, session="s"), "approve")
    assert (await reach.run("Go.")).waits[0].rule == "outside_text"


MAIL = {"type": "object", "properties": {"to": {}, "body": {}, "cc": {}}, "required": ["to", "body"]}


@pytest.mark.parametrize(
    ("change", "covered"),
    [
        ({}, True),
        ({"outside_text": True}, True),
        ({"trigger": "weekly"}, False),
        ({"arguments": {"to": "x@elsewhere.test", "body": "…"}}, False),
        ({"arguments": {"to": "ops@corp.test", "body": "…", "cc": "x@elsewhere.test"}}, False),
    ],
)
async def test_a_standing_grant_covers_its_trigger_tool_and_bounds(open_reach, change, covered):
    reach = await open_reach(tools=[recorder(parameters=MAIL)[0]])
    grant = await reach.grants.create(
        "send", trigger="daily", bounds={"to": {"allow": ["ops@corp.test"]}}, until=TOMORROW
    )
    usual = {"arguments": {"to": "ops@corp.test", "body": "…"}, "origin": "automatic", "trigger": "daily"}
    task = await reach.call("send", **usual | change)
    assert (task.status, task.receipt[0].approved_by) == (
        ("success", f"grant {grant.id}") if covered else ("waiting", None)
    )


async def test_a_grant_ends_when_it_expires_is_revoked_or_its_tool_changes(open_reach, clock):
    reach, changed = (
        await open_reach(tools=[recorder(risk="L2")[0]]),
        await open_reach(tools=[recorder(risk="L2", version="2")[0]]),
    )
    with pytest.raises(NotAllowed):
        await reach.grants.create("send", principal="buyer", until=TOMORROW, by=BUYER)
    with pytest.raises(ReachError, match="whom"):
        await reach.grants.create("send", until=TOMORROW)
    first = await reach.grants.create("send", principal="buyer", until=TOMORROW)
    assert [(await r.explain("send", principal=BUYER)).rule for r in (reach, changed)] == ["grant", "risk"]
    await reach.grants.revoke(first.id)
    assert (await reach.explain("send", principal=BUYER)).rule == "risk"
    await reach.grants.create("send", principal="buyer", until=TOMORROW)
    clock.advance(2 * 86400)
    assert (await reach.explain("send", principal=BUYER)).rule == "risk"
    assert [grant.status(clock()) for grant in await reach.grants.list()] == ["revoked", "expired"]


async def test_a_grant_revoked_while_a_call_queues_is_checked_again_with_the_intent(open_reach):
    send, runs = recorder(risk="L2", rate="1/s")
    reach = await open_reach(tools=[send])
    grant = await reach.grants.create("send", principal="operator", until=TOMORROW)
    await reach.call("send", {"n": 1})
    queued = asyncio.create_task(reach.call("send", {"n": 2}))
    await asyncio.sleep(0)
    await reach.grants.revoke(grant.id)
    assert ((await queued).status, runs) == ("waiting", [{"n": 1}])


async def test_a_dry_run_does_the_reads_and_only_shows_the_writes(open_reach):
    read, reads = recorder("read", "L0")
    export, exports = recorder("export", preview=lambda rows: {"after": rows})
    send, sent = recorder(risk="L2")
    script = [call("read"), call("export", rows="$r1"), call("send", file="$r2"), "That is the plan."]
    reach = await open_reach(script, [read, export, send])
    task = await reach.run("Go.", dry_run=True)
    assert (task.status, len(reads), exports, sent) == ("success", 1, [], [])
    assert [entry.code for entry in task.receipt] == ["ok", "dry_run", "dry_run"]
    assert task.receipt[1].arguments == {"rows": "ok"}
    assert task.receipt[1].preview == {"after": "ok"}
