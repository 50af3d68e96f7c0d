"""Rules in plain words, and those that an admin makes from a form."""

import re

import pytest

from agentreach import Principal, Rule, api, tool
from agentreach.core.errors import NotAllowed, ReachError
from agentreach.i18n import language_for
from agentreach.policy.wording import sentence
from tests.console.conftest import words

SMALL = {"tool": "set_stock", "name": "small", "then": "run", "max:quantity": "１００"}


@tool(risk="L2")
def refund(amount: float, currency: str = "USD") -> str:
    """Give money back."""
    return "paid"


def keys(name, then, **when):
    return {"tool": "refund", "name": name, "then": then, "when": when}


async def test_a_rule_is_made_from_fields_tried_audited_and_deleted_once(site, admin):
    form = (await admin.get("/rules/new?tool=set_stock")).text
    assert all(f'name="{it}"' in form for it in ("max:quantity", "allow:note", "not:tags"))
    page = await admin.send_form("/rules/new", **SMALL)
    assert "in force. A call of “set stock” runs without asking, if quantity is at most 100." in words(page)
    assert (await site.reach.call("set_stock", {"quantity": 100})).status == "success"
    assert (await site.reach.call("set_stock", {"quantity": 101})).status == "waiting"
    again = await admin.send_form("/rules/new", 400, **SMALL)
    assert 'is named "small" too' in words(again) and 'value="１００"' in again.text
    admin.headers["Accept-Language"] = "zh"
    tried = await admin.send_form("/rules/try", tool="set_stock", **{"argument.quantity": "7"})
    assert "会直接执行。 位于 控制台规则页 的“small”允许执行此调用。适用原因：quantity 不超过 100。" in words(
        tried
    )
    assert len(site.shop.writes) == 1
    rule = re.search(r'name="rule" value="(\w+)"', page.text)[1]
    assert "已删除规则“small”" in words(await admin.send_form("/rules/delete", rule=rule))
    assert "没有删除任何内容" in words(await admin.send_form("/rules/delete", 409, rule=rule))
    assert [it.action for it in await site.reach.registry.changes("set_stock")] == ["delete_rule", "add_rule"]
    assert "添加了规则" in await admin.read("/tools/set_stock")


async def test_only_an_admin_changes_rules_or_tries_as_another(site, admin):
    await admin.send_form("/rules/new", **SMALL)
    clerk = await site.person("clerk", scopes={"read", "run", "admin"})
    await clerk.send_form("/rules/new", 403, **SMALL | {"name": "mine"})
    await clerk.send_form("/rules/try", 403, tool="set_stock", asked_by="operator")
    assert "small" not in await clerk.read("/rules")
    [rule] = await api.rules.every(site.reach)
    with pytest.raises(NotAllowed):
        await api.rules.delete(site.reach, rule.stored.id, by="clerk")


async def test_a_running_total_from_the_form_counts(site, admin):
    total = {"sum": "amount", "per": "everyone", "period": "day", "total_is": "above", "total_limit": "5"}
    await admin.send_form("/rules/new", tool="pay_supplier", name="cap", then="deny", **total)
    said = (await site.reach.explain("pay_supplier", {"amount": 6})).reason
    assert "amount for everyone together in a day comes to 6 with this call, which is more than 5" in said


async def test_a_rule_holds_at_once_on_a_node_that_has_judged_the_call_already(new_reach):
    async def let_the_admin_in(call):
        if not await api.rules.every(other):
            await api.rules.create(other, {"tool": "note", "name": "stop", "then": "deny"})
        return True

    @tool(risk="L1")
    def note() -> None:
        """Write a note."""
        raise AssertionError("It ran.")

    async with (
        new_reach(None, [note]) as other,
        new_reach(None, [note], policy={"rules": [let_the_admin_in]}) as node,
    ):
        assert (await node.call("note")).outcome.status == "denied"


async def test_no_stored_rule_weakens_the_configs(new_reach):
    large = Rule(tool="refund", when={"amount": {"above": 1000}}, then="approve", approver_role="manager")
    euros = Rule(tool="refund", when={"currency": "EUR"}, then="deny")
    async with new_reach(None, [refund], policy={"rules": [euros, large]}) as reach:
        await api.rules.create(reach, keys("all", "run"))
        await api.rules.create(reach, keys("ask", "confirm", amount={"above": 500}))
        calls = [{"amount": 5}, {"amount": 600}, {"amount": 2000}, {"amount": 5, "currency": "EUR"}]
        found = [await reach.explain("refund", it) for it in calls]
        assert [it.decision for it in found] == ["run", "confirm", "approve", "deny"]
        assert found[2].approver_role == "manager"
        with pytest.raises(ReachError, match="never let a call run"):
            await api.rules.create(reach, keys("idle", "run", amount={"above": 5000}))
    small = Rule(tool="refund", when={"amount": {"max": 100}}, then="run")
    async with new_reach(None, [refund], policy={"rules": [small]}) as reach:
        assert (await reach.explain("refund", {"amount": 200})).decision == "confirm"
        with pytest.raises(ReachError, match="cannot widen"):
            await api.rules.create(reach, keys("wider", "run", amount={"max": 300}))


async def test_a_stored_rule_whose_argument_is_gone_denies_the_call(new_reach):
    @tool(risk="L1", name="refund")
    def renamed(amount: float, money: str) -> None:
        """Give money back."""

    async with new_reach(None, [refund]) as reach:
        await api.rules.create(reach, keys("no euros", "deny", currency="EUR"))
    async with new_reach(None, [renamed]) as reach:
        assert (await reach.explain("refund", {"amount": 1, "money": "EUR"})).rule == "rule_failed"


def test_a_rule_reads_as_a_sentence_in_both_languages():
    total = {"sum": "amount", "period": "day", "above": 1000}
    when = {"currency": ["USD", "EUR"]}
    said = sentence(Rule(tool="refund", when=when, total=total, then="approve", approver_role="manager"))
    assert said == (
        'A call of “refund” needs the approval of 1 person with the role "manager", if currency is one of '
        "“USD”, “EUR”; the total of amount for each person in a day is more than 1,000."
    )
    assert language_for("zh").retell(said) == (
        "调用“refund”时，若 currency 是 “USD”、“EUR” 之一；每人每天的 amount 累计 超过 1,000，"
        "则需要 1 位具有“manager”角色的人批准。"
    )


async def test_two_rules_need_both_roles_and_a_new_one_reaches_a_call_that_waits(new_reach):
    signed = Rule(tool="refund", then="approve", approver_role="manager")
    async with new_reach(None, [refund], policy={"rules": [signed]}) as reach:
        task = await reach.call("refund", {"amount": 5}, principal="clerk")
        await api.rules.create(reach, keys("books", "approve") | {"approver_role": "finance"})
        for role in ("manager", "finance"):
            [wait] = task.waits
            assert wait.approver_role == role
            await reach.settle(wait.id, "approve", principal=Principal(f"a {role}", roles=(role,)))
            task = await reach.wait(task.id)
        assert task.status == "success"
