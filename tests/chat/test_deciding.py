"""Waits as cards, on every platform."""

import asyncio

from agentreach import Agent, Rule, Table, tool
from agentreach.core.messages import Reply, Usage
from agentreach.testing import ScriptedModel, call
from tests.chat.conftest import on_one_platform
from tests.chat.office import settings_for
from tests.support.tasks import recorder, told, until


def needing_approver(**contract):
    return recorder("refund", "L2", needs_approver=True, **contract)


async def test_a_card_goes_to_those_who_may_settle_it_and_a_click_counts_once_as_that_person(chat, serve):
    refund, runs = needing_approver(preview=lambda **_: {"before": {"paid": 80}, "after": {"paid": 0}})
    reach = await serve([call("refund", order=7, password="hunter2"), "Refunded."], [refund])
    await chat.say("bob", "Refund order 7.", group="team")
    card, chinese, own = [await chat.post_to(it, "refund") for it in ("lead", "mei", "bob")]
    [wait] = await reach.waits()
    for said in ("Asked by bob", "Refund order 7.", "order: 7", "paid: 80 → 0", wait.reason):
        assert said in card.text
    assert (list(chinese.buttons), list(own.buttons)) == (["批准", "拒绝"], ["Deny"])
    assert "hunter2" not in card.text
    assert not chat.to("ann") and not chat.to("team", "order")

    approve, late = card.buttons["Approve"], chinese.buttons["拒绝"]
    assert "approver" in await chat.click("bob", card, approve)
    assert "not yours to decide" in await chat.click("ann", card, approve)
    assert chat.id_of("stranger") in await chat.click("stranger", card, approve)
    assert runs == []

    await asyncio.gather(chat.click("lead", card, approve), chat.click("lead", card, approve))
    assert "approved by lead" in (await chat.post_to("team", "Refunded.")).text
    assert len(runs) == 1 and "Approved · lead" in card.text and not card.buttons
    await chat.post_to("mei", "已批准 · lead")
    assert "已批准 · lead" in await chat.click("mei", chinese, late)
    assert not chinese.buttons


async def test_a_task_from_elsewhere_has_cards_which_follow_a_decision_made_elsewhere(chat, serve):
    refund, _ = needing_approver()
    reach = await serve(None, [refund], public_url="https://reach.test")
    task = await reach.call("refund", {"order": 7}, principal="billing")
    card = await chat.post_to("lead", "Asked by billing")
    assert f"https://reach.test/inbox/{task.waits[0].id}" in [address for _, address in card.links]
    await reach.settle(task.waits[0].id, "deny", principal="mei")
    await chat.post_to("lead", "Denied · mei")
    assert not (chat.updates_cards and card.buttons)


@on_one_platform
async def test_a_rule_sends_the_card_to_its_role_and_counts_several_approvals(chat, serve):
    pay, runs = recorder("pay")
    rule = Rule(tool="pay", then="approve", approver_role="finance", approvals=2)
    people = {"ann": ["finance"], "cfo": ["finance"], "lead": ["approver"]}
    await serve([call("pay", amount=9), "Paid."], [pay], policy={"rules": [rule]}, principals=people)
    await chat.say("bob", "Pay.")
    first, second = [await chat.post_to(it, "pay") for it in ("ann", "cfo")]
    approve = first.buttons["Approve"]
    assert "More are needed" in await chat.click("ann", first, approve)
    await chat.click("ann", first, approve)
    assert runs == [] and not chat.to("lead")
    await chat.press("cfo", second, "Approve")
    await chat.post_to("bob", "Paid.")
    assert len(runs) == 1 and "Approved · ann, cfo" in second.text


async def test_a_turns_calls_are_one_card_and_what_does_not_fit_can_be_read_in_full(chat, serve):
    refund, runs = needing_approver()
    calls = [call("refund", order=number, note="长" * 2000 + "尾") for number in range(3)]
    await serve([calls, "Done."], [refund])
    await chat.say("bob", "Refund three.")
    [card] = await until(lambda: [it for it in chat.to("lead", "no room for all of it") if it.buttons])
    assert "尾" not in card.text
    await chat.press("lead", card, "Send me all of it")
    [whole] = await until(lambda: [it.file for it in chat.to("lead") if it.file])
    assert whole[1].decode().count("长" * 2000 + "尾") == 3
    await chat.press("lead", card, "Approve")
    await chat.post_to("bob", "Done.")
    assert sorted(it["order"] for it in runs) == [0, 1, 2]
    assert len(chat.to("lead", "Approved")) == 1


@on_one_platform
async def test_the_rows_behind_a_call_are_sent_to_the_approver_who_asks(chat, serve):
    @tool(risk="L0")
    def orders() -> list[dict]:
        """List the orders."""
        return [{"id": number} for number in range(300)]

    @tool(risk="L2", needs_approver=True)
    def purge(rows: Table) -> str:
        """Delete orders."""
        return "ok"

    await serve([call("orders"), call("purge", rows="$r1"), "Done."], [orders, purge])
    await chat.say("bob", "Purge.")
    await chat.press("lead", await chat.post_to("lead", "300 rows"), "Send me all of it")
    await until(lambda: any(it.file and it.file[1].endswith(b"299\r\n") for it in chat.to("lead")))


async def test_a_question_is_answered_by_the_next_message_of_its_asker_alone(chat, serve):
    def first(asked):
        return "Hi." if "Order 9" in str(asked.messages[-1]) else call("ask_user", question="哪个订单？")

    reach = await serve([first, "Thanks."])
    await chat.say("bob", "Refund my order.", group="team")
    await chat.post_to("team", "哪个订单？")
    await chat.say("ann", "Order 9", group="team")
    await chat.post_to("team", "Hi.")
    await chat.say("bob", "Order 7", group="team")
    await chat.post_to("team", "Thanks.")
    assert "Order 7" in str(told(reach)) and len(await reach.tasks()) == 2


async def test_a_question_from_elsewhere_takes_a_reply_and_a_late_one_is_told_who_answered(chat, serve):
    reach = await serve([call("ask_user", question="Which one?"), "Thanks."])
    task = await reach.run("Refund my order.", principal="bob")
    card = await chat.post_to("bob", "Which one?")
    await chat.say("bob", "/answer the red one")
    await until(lambda: len(reach.runtime.model().requests) == 2)
    assert (await reach.wait(task.id)).result == "Thanks." and "the red one" in str(told(reach))
    if chat.names_the_quoted_message:
        await chat.post_to("bob", "Answered · bob" if chat.updates_cards else "")
        await chat.say("bob", "No, the blue one", quoting=card)
        await chat.post_to("bob", "already")
        assert len(await reach.tasks()) == 1


async def test_an_unknown_outcome_and_a_limit_are_cards(chat, serve):
    @tool(risk="L1")
    def charge() -> str:
        """Charge a card."""
        raise ConnectionResetError

    await serve([call("charge"), "Charged."], [charge], limits={"max_rounds": 1})
    await chat.say("bob", "Charge it.")
    card = await chat.post_to("bob", "Unknown outcome")
    assert list(card.buttons) == ["It happened", "It did not happen", "Send it again"]
    await chat.press("bob", card, "It happened")
    await chat.press("bob", await chat.post_to("bob", "The task has stopped for you"), "Continue")
    await chat.post_to("bob", "Charged.")


@on_one_platform
async def test_a_card_says_when_its_time_ran_out(chat, serve, clock):
    refund, runs = needing_approver()
    reach = await serve(None, [refund])
    await reach.call("refund", principal="billing")
    card = await chat.post_to("lead", "refund")
    approve = card.buttons["Approve"]
    clock.advance(2 * 86400)
    assert "Time ran out" in await chat.click("lead", card, approve)
    assert runs == [] and not card.buttons


@on_one_platform
async def test_the_owner_of_a_held_schedule_is_told(chat, serve, clock):
    refund, _ = needing_approver()
    reach = await serve([call("refund"), "Done."], [refund])
    await reach.schedules.create("nightly", cron="* * * * *", task="Refund.", principal="bob")
    await until(lambda: clock.advance(31) or chat.to("bob", "nightly is held"))


@on_one_platform
async def test_a_sub_agents_wait_is_a_card_of_the_person_who_asked(chat, serve):
    refund, runs = recorder("refund", "L2")
    model = ScriptedModel(call("refund"), "Refunded.")
    clerk = Agent(
        "clerk", description="Handles refunds.", instructions="Refund.", tools=["refund"], model=model
    )
    await serve([call("clerk", task="Refund order 7."), "All done."], [refund, clerk])
    await chat.say("bob", "Sort it out.")
    card = await chat.post_to("bob", "Approval needed")
    assert "Sort it out." in card.text and "Refund order 7." in card.text
    await chat.press("bob", card, "Approve")
    await chat.post_to("bob", "All done.")
    assert len(runs) == 1


@on_one_platform
async def test_a_spent_budget_is_for_an_approver_to_exceed(chat, serve):
    costly = Reply(calls=(call("look"),), usage=Usage(input_tokens=2_000_000))
    prices = {"scripted": {"input": 1, "output": 1, "currency": "CNY"}}
    budgets = {"principals": {"bob": {"daily": "1 CNY"}}}
    await serve([costly, "Done."], [recorder("look", "L0")[0]], prices=prices, budgets=budgets)
    await chat.say("bob", "Look.")
    own, card = [await chat.post_to(it, "1 CNY") for it in ("bob", "mei")]
    assert list(own.buttons) == ["Stop the task"] and "每日预算" in card.text
    assert "approver" in await chat.click("bob", own, card.buttons["继续"])
    await chat.press("mei", card, "继续")
    await chat.post_to("bob", "Done.")


@on_one_platform
async def test_the_approvers_stand_in_for_a_requester_who_is_not_in_chat(chat, serve):
    close, runs = recorder("close", "L2")
    reach = await serve([call("ask_user", question="Which one?"), call("close"), "Closed."], [close])
    await reach.run("Close it.", principal="billing")
    await chat.say("lead", "The first", quoting=await chat.post_to("lead", "Which one?"))
    await chat.press("lead", await chat.post_to("lead", "Approval needed"), "Approve")
    await until(lambda: runs)
    assert not chat.to("ann")


@on_one_platform
async def test_a_typed_verdict_starts_nothing_while_a_card_waits_and_a_batch_is_short(chat, serve):
    reach = await serve([[call("refund", order=it, amount=9) for it in (7, 8)]], [needing_approver()[0]])
    await chat.say("bob", "Refund.")
    card = await chat.post_to("mei", "\n1. 参数：order: 7 · amount: 9\n2. 参数：order: 8 · amount: 9\n")
    await chat.say("mei", "同意。", quoting=card)
    await chat.post_to("mei", "请点击卡片上的按钮")
    assert len(await reach.tasks()) == 1


@on_one_platform
async def test_the_request_of_someone_who_was_taken_out_of_users_is_cancelled(chat, serve, new_reach):
    refund, runs = needing_approver()
    async with new_reach([call("refund")], [refund], **settings_for(chat)) as first:
        first.serve()
        await chat.say("bob", "Refund.")
        card = await chat.post_to("lead", "refund")
    await serve([call("refund")], [refund], bot={"users": {chat.id_of("lead"): "lead"}})
    await until(lambda: "Cancelled" in card.text)
    assert runs == [] and not card.buttons


@on_one_platform
async def test_a_card_names_people_tools_and_fields_in_words_and_says_nothing_twice(chat, serve):
    @tool(risk="L2", needs_approver=True, preview=lambda **given: given | {"cc": []})
    def send_notice(to: list[str], body: str) -> str:
        """发送通知。

        Args:
            to: 收件人。
            body: 正文。
        """
        return "ok"

    insert, _ = needing_approver(preview=lambda: {"before": [], "after": [{"order": 7, "sum": 9}]})
    people = {"bob": {"name": "赵磊"}, "mei": {"name": "林梅", "roles": ["approver"]}}
    turns = [call("send_notice", to=["a", "b"], body="放假"), call("refund"), "好。"]
    await serve(turns, [send_notice, insert], principals=people)
    await chat.say("bob", "通知大家")
    card = await chat.post_to("mei", "需要审批：发送通知")
    assert "发起人：赵磊" in card.text and "\n预览：\n· 收件人: a, b\n· 正文: 放假\n截止" in card.text
    assert "参数" not in card.text and await chat.press("mei", card, "批准") == "已批准 · 林梅"
    await chat.post_to("mei", "· 更改后：order: 7, sum: 9")


@on_one_platform
async def test_a_schedules_card_says_in_words_when_it_runs(chat, serve):
    creating = call("create_schedule", name="日报", cron="0 9 * * *", task="汇总订单")
    await serve([creating])
    await chat.say("mei", "每天九点汇总订单")
    card = await chat.post_to("mei", "需要审批")
    assert "09:00" in card.text and "日报" in card.text and "0 9 * * *" not in card.text
