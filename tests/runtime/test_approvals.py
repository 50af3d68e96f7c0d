import pytest

from agentreach import (
    AlreadySettled,
    File,
    NotFound,
    Principal,
    ReachError,
    Table,
    Tool,
    tool,
)
from agentreach.testing import call
from tests.support.tasks import decide, recorder, told

STOCK = {
    "type": "object",
    "properties": {"sku": {"type": "string"}, "to": {"type": "integer"}},
    "required": ["sku", "to"],
}


def stock_tool(**contract):
    return recorder("set_stock", "L2", parameters=STOCK, bounds={"to": {"max": 999}}, **contract)


async def test_an_approval_shows_the_real_arguments_and_a_preview(open_reach):
    set_stock, _ = stock_tool(preview=lambda to: {"before": 3, "after": to})
    tools = [set_stock, Tool(name="get", handler=lambda: {"sku": "茶-1"}, risk="L0")]
    reach = await open_reach([call("get"), call("set_stock", sku="$r1.sku", to=5)], tools)
    (wait,) = (await reach.run("Go.", principal="buyer")).waits
    assert (wait.arguments, wait.preview) == ({"sku": "茶-1", "to": 5}, {"before": 3, "after": 5})
    assert (wait.requested_by, wait.risk, round(wait.deadline - wait.opened_at)) == ("buyer", "L2", 86400)


async def test_three_calls_get_their_own_decisions_once_in_any_order_across_restarts(new_reach):
    set_stock, runs = stock_tool()
    script = [[call("set_stock", sku=sku, to=1) for sku in "abc"], "Finished."]
    async with new_reach(script, [set_stock]) as reach:
        task = await reach.run("Go.")
    decisions = [("approve", None), ("deny", "b is discontinued"), ("approve", {"sku": "c", "to": 7})]
    for wait, decision in reversed(list(zip(task.waits, decisions, strict=True))):
        async with new_reach(script, [set_stock]) as reach:
            assert runs == []
            await reach.settle(wait.id, *decision)
            with pytest.raises(AlreadySettled):
                await reach.settle(wait.id, "approve")
            if (await reach.wait(task.id)).status == "success":
                shown = told(reach)
    assert runs == [{"sku": "a", "to": 1}, {"sku": "c", "to": 7}]
    assert "b is discontinued" in shown[1]["message"] and '"to":7' in shown[2]["note"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [({"sku": "a"}, "to: is required"), ({"sku": "a", "to": 1000}, "maximum"), ("5", "JSON object")],
)
async def test_a_bad_edit_is_refused_and_the_wait_stays_open(open_reach, edit, reason):
    set_stock, runs = stock_tool()
    reach = await open_reach(tools=[set_stock])
    task = await reach.call("set_stock", {"sku": "a", "to": 1})
    with pytest.raises(ReachError, match=reason):
        await reach.settle(task.waits[0].id, "approve", edit)
    await decide(reach, task, "approve")
    assert runs == [{"sku": "a", "to": 1}]


async def test_an_edit_cannot_take_a_requester_past_what_needs_an_approver(open_reach):
    ship, runs = recorder("ship", "L2", affects=lambda ids: len(ids))
    reach = await open_reach(tools=[ship])
    task = await reach.call("ship", {"ids": [1]}, principal="buyer")
    task = await decide(reach, task, "approve", {"ids": list(range(500))}, principal="buyer")
    assert (task.waits[0].settler, runs) == ("approver", [])


async def test_an_approval_is_used_once(open_reach):
    drop, runs = recorder("drop", "L2", idempotent=True)
    reach = await open_reach([call("drop"), call("drop"), "Done."], [drop])
    task = await decide(reach, await reach.run("Go."), "approve")
    assert (task.status, len(runs)) == ("waiting", 1)


async def test_only_the_requester_or_an_approver_can_see_or_settle_a_wait(open_reach):
    reach = await open_reach(tools=[recorder(risk="L2")[0]])
    task, lead = await reach.call("send", principal="buyer"), Principal("lead", ("approver",))
    for outsider in ("seller", Principal("clerk", ("auditor",))):
        assert await reach.waits(principal=outsider) == []
        with pytest.raises(NotFound):
            await reach.settle(task.waits[0].id, "approve", principal=outsider)
    with pytest.raises(NotFound):
        await reach.get(task.id, principal="seller")
    assert await reach.waits(principal=lead) == await reach.waits(principal="buyer") == task.waits
    assert (await decide(reach, task, "approve", principal=lead)).receipt[0].approved_by == "lead"


async def test_a_call_does_not_run_if_its_attachment_changed_while_it_waited(open_reach, tmp_path):
    sent = []

    @tool(risk="L2")
    def send(attachment: File) -> None:
        sent.append(attachment.read_bytes())

    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.txt").write_text("totals")
    reach = await open_reach(tools=[send], folders=["out"])
    task = await reach.call("send", {"attachment": "report.txt"})
    (tmp_path / "out/report.txt").write_text("salary")
    assert ((await decide(reach, task, "approve")).outcome.code, sent) == ("approval_stale", [])


async def test_a_call_does_not_run_if_it_now_affects_more_than_was_approved(open_reach):
    matching = [1]
    drop, runs = recorder("drop", "L2", affects=lambda: len(matching))
    reach = await open_reach(tools=[drop])
    task = await reach.call("drop")
    matching.append(2)
    assert ((await decide(reach, task, "approve")).outcome.code, runs) == ("approval_stale", [])


async def test_a_call_does_not_run_if_its_tool_was_disabled_while_it_waited(open_reach):
    send, runs = recorder(risk="L2")
    task = await (await open_reach(tools=[send])).call("send")
    reach = await open_reach(tools=[send], overrides={"send": {"enabled": False}})
    with pytest.raises(ReachError, match=r"still open.*disabled"):
        await reach.settle(task.waits[0].id, "approve")
    with pytest.raises(ReachError, match=r"still open.*disabled"):
        await reach.decide(await reach.card(task.waits[0].id), "approve")
    assert ((await decide(reach, task, "deny")).outcome.code, runs) == ("denied", [])


async def test_an_approval_expires_while_nothing_runs_and_a_late_click_is_refused(new_reach, clock):
    send, runs = recorder(risk="L2")
    script = [call("send"), "The approval expired."]
    async with new_reach(script, [send]) as reach:
        task = await reach.run("Go.")
    clock.advance(86401)
    async with new_reach(script, [send]) as reach:
        with pytest.raises(AlreadySettled, match="expired"):
            await reach.settle(task.waits[0].id, "approve")
        (task,) = await reach.resume()
        assert told(reach)[0]["code"] == task.receipt[0].code == "approval_expired"
    assert (task.result, runs) == ("The approval expired.", [])


@pytest.mark.parametrize("by_handle", [False, True])
async def test_a_batch_over_the_cap_can_be_approved_in_parts(open_reach, by_handle):
    orders, shipped = [{"id": n} for n in range(450)], []

    @tool(risk="L1", affects=lambda rows: len(rows))
    def ship(rows: Table) -> int:
        shipped.append([row["id"] for row in rows])
        return len(rows)

    script = [call("get"), call("ship", rows="$REF_TO_PREV" if by_handle else orders), "Finished."]
    reach = await open_reach(script, [ship, Tool(name="get", handler=lambda: orders, risk="L0")])
    task = await reach.run("Ship all.")
    with pytest.raises(ReachError, match="1 to 449"):
        await reach.settle(task.waits[0].id, "approve_part", 450)
    for left in (300, 150):
        task = await decide(reach, task, "approve_part", 150)
        assert task.waits[0].records == left
    await decide(reach, task, "deny", "Enough for today.")
    assert shipped == [list(range(150)), list(range(150, 300))]
    assert [part["status"] for part in told(reach)[1]["then"]] == ["success", "denied"]


@pytest.mark.parametrize(("decision", "value"), [("approve", {"ids": [1, 2]}), ("approve_part", 2)])
async def test_an_approver_can_narrow_a_call_that_the_requester_has_already_confirmed(
    open_reach, decision, value
):
    ship, runs = recorder("ship", "L2", affects=lambda ids: len(ids))
    reach = await open_reach(tools=[ship])
    task = await reach.call("ship", {"ids": [1]}, principal="buyer")
    task = await decide(reach, task, "approve", {"ids": list(range(1, 200))}, principal="buyer")
    await decide(reach, task, decision, value)
    assert runs == [{"ids": [1, 2]}]


@pytest.mark.parametrize("reference", ["$r2", "$REF_TO_PREV"])
async def test_a_batch_is_not_split_where_a_later_step_would_then_get_the_wrong_result(open_reach, reference):
    ship, shipped = recorder("ship", affects=lambda ids: len(ids))
    reach = await open_reach(tools=[ship, recorder(risk="L0")[0]])
    steps = [{"tool_name": "ship", "parameters": {"ids": list(range(200))}}]
    steps += [{"tool_name": "send", "parameters": {}}] * (reference == "$r2")
    task = await reach.run_sequence([*steps, {"tool_name": "send", "parameters": {"text": reference}}])
    with pytest.raises(ReachError, match="later step"):
        await reach.settle(task.waits[0].id, "approve_part", 150)
    assert ((await decide(reach, task, "approve")).status, len(shipped)) == ("success", 1)
