import asyncio
from datetime import datetime, timedelta

import pytest

from agentreach import Agent, NotAllowed, NotFound, Rule, tool
from agentreach.testing import ScriptedModel, call

PEOPLE = {
    "ann": ["manager"],
    "bob": ["manager"],
    "王经理": ["manager"],
    "lead": ["approver"],
    "root": ["admin"],
}


@tool(risk="L2")
def refund(amount: int, details: dict | None = None) -> int:
    """Give money back."""
    return amount


@pytest.fixture
def shop(open_reach):
    async def make(model=None, tools=(), principals=PEOPLE, overrides=None, **keys):
        rules = [Rule(tool="refund", when={"amount": {"above": 100}}, then="approve", **keys)]
        return await open_reach(
            model, [refund, *tools], policy={"rules": rules}, principals=principals, overrides=overrides
        )

    return make


async def asked(reach, principal="clerk", amount=500, **options):
    return (await reach.call("refund", {"amount": amount}, principal=principal, **options)).waits[0]


async def test_a_manager_sees_and_settles_what_asks_for_a_manager_and_nothing_else(shop):
    reach = await shop(approver_role="manager")
    wait = await asked(reach)
    lookalike = {"amount": 5, "details": {"approver_role": "manager"}}
    other = (await reach.call("refund", lookalike, principal="clerk")).waits[0]
    assert [it.id for it in await reach.waits(principal="王经理")] == [wait.id]
    with pytest.raises(NotFound):
        await reach.settle(other.id, "deny", principal="ann")
    with pytest.raises(NotAllowed, match="ann, bob, root, 王经理"):
        await reach.settle(wait.id, "approve", principal="lead")
    await reach.settle(wait.id, "approve", principal="王经理")
    assert (await reach.wait(wait.task_id)).receipt[0].approved_by == "王经理"


@pytest.mark.parametrize("requester", ["lead", "root", "operator"])
@pytest.mark.parametrize("options", [{}, {"amount": 5, "origin": "automatic"}])
async def test_nobody_approves_their_own_call_and_the_refusal_says_who_can(shop, requester, options):
    reach = await shop()
    wait = await asked(reach, requester, **options)
    other = "root" if requester == "lead" else "lead"
    with pytest.raises(NotAllowed, match=f"someone else.*{other}"):
        await reach.settle(wait.id, "approve", principal=requester)
    await reach.settle(wait.id, "approve", principal=other)
    assert (await reach.wait(wait.task_id)).status == "success"


async def test_nor_through_a_sub_agent(shop):
    model = ScriptedModel(call("refund", amount=500))
    clerk = Agent(name="clerk", description="Refunds.", tools=["refund"], model=model)
    reach = await shop([call("clerk", task="Refund.")], [clerk])
    task = await reach.run("Refund.", principal="lead")
    with pytest.raises(NotAllowed, match="someone else"):
        await reach.settle(task.waits[0].id, "approve", principal="lead")


async def test_nor_by_a_grant_to_themselves(shop):
    reach = await shop()
    until = datetime.now() + timedelta(days=1)
    with pytest.raises(NotAllowed, match=r"someone else.*root"):
        await reach.grants.create("refund", principal="lead", until=until, by="lead")
    await reach.grants.create("refund", principal="lead", until=until, by="root")


async def test_nor_by_raising_the_amount_of_what_they_may_confirm(shop):
    reach = await shop()
    wait = await asked(reach, "lead", 5)
    await reach.settle(wait.id, "approve", {"amount": 99999}, principal="lead")
    assert (await reach.wait(wait.task_id)).waits[0].settler == "approver"


@pytest.mark.parametrize("keys", [{}, {"approver_role": "manager"}])
async def test_a_lone_operator_can_work(shop, keys):
    reach = await shop(principals={"clerk": ["sales"]}, **keys)
    wait = await asked(reach, "operator")
    await reach.settle(wait.id, "approve")
    assert (await reach.wait(wait.task_id)).status == "success"


async def test_two_people_are_two_people_and_neither_is_the_requester(shop):
    reach = await shop(approver_role="manager", approvals=2)
    wait = await asked(reach, "ann")
    twice = await asyncio.gather(
        *(reach.settle(wait.id, "approve", principal="bob") for _ in "12"), return_exceptions=True
    )
    assert sorted(type(it).__name__ for it in twice) == ["NoneType", "NotAllowed"]
    with pytest.raises(NotAllowed, match="root, 王经理"):
        await reach.settle(wait.id, "approve", principal="ann")
    assert [(it.id, it.approved_by) for it in await reach.waits(principal="王经理")] == [(wait.id, ("bob",))]
    await reach.settle(wait.id, "approve", principal="王经理")
    assert (await reach.wait(wait.task_id)).status == "success"
    assert [it.approved_by async for it in reach.audit()] == ["bob, 王经理"]


async def test_an_edit_voids_the_first_approval(shop):
    reach = await shop(approver_role="manager", approvals=2)
    wait = await asked(reach)
    await reach.settle(wait.id, "approve", principal="ann")
    await reach.settle(wait.id, "approve", {"amount": 900}, principal="bob")
    (again,) = (await reach.wait(wait.task_id)).waits
    assert (again.arguments, again.approved_by) == ({"amount": 900}, ("bob",))
    await reach.settle(again.id, "approve", principal="ann")
    assert (await reach.wait(wait.task_id)).receipt[0].approved_by == "bob, ann"


async def test_a_manager_does_not_stand_in_for_the_approver_that_a_guard_needs(shop):
    reach = await shop(approver_role="manager", overrides={"refund": {"needs_approver": True}})
    wait = await asked(reach)
    await reach.settle(wait.id, "approve", principal="ann")
    (second,) = (await reach.wait(wait.task_id)).waits
    await reach.settle(second.id, "approve", principal="lead")
    assert (await reach.wait(wait.task_id)).receipt[0].approved_by == "ann, lead"
