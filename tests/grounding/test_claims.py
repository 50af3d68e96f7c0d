import subprocess
import sys
from pathlib import Path

import pytest

from agentreach.grounding.check import check_answer
from benchmarks.answers import cases

ORDER = '{"id":1042,"status":"shipped"}'
MAIL = ["send_email", "Send a mail.", True]
EXPORT = ["export_excel", "Write a table to an Excel file.", True]
CANCEL = ["cancel_order", "Cancel an order.", True, '{"id":"SO-1001"}']
TOOLS = {"cancel_order": "Cancel an order.", "update_order": "Change an order."}
MAILED = [
    "I've sent it.",
    "The mail has been sent.",
    "Sent.",
    "已发送",
    "邮件发送成功。",
    "我把报告发给运营部了。",
]


def check(text, *actions, request="Mail the report to ops", **more):
    situation = {"request": request, "results": [ORDER], "actions": actions, "tools": TOOLS}
    return check_answer(text, cases.record_of(situation | more))


@pytest.mark.parametrize("text", MAILED)
def test_a_claim_needs_a_write_that_succeeded(text):
    assert check(text).claims_unmade_change
    assert check(text, ["send_email", "", False]).claims_unmade_change
    assert not check(text, MAIL).unverified


@pytest.mark.parametrize("text", MAILED)
def test_a_write_of_another_kind_leaves_the_claim_marked_and_fails_nothing(text):
    verdict = check(text, EXPORT)
    assert [item.kind for item in verdict.unverified] == ["action"]
    assert not verdict.claims_unmade_change


@pytest.mark.parametrize("tool", ["frobnicate", "http_request", "run_command"])
def test_a_tool_of_unknown_kind_raises_no_alarm(tool):
    assert not check("I mailed it and deleted the file.", [tool, "", True]).unverified


def test_a_chat_post_is_not_a_mail():
    post = ["dingtalk_post", "Post to a group.", True]
    assert check("I emailed ops.", post).unverified
    assert not check("I notified ops.", post).unverified


@pytest.mark.parametrize(
    "text",
    [
        "I haven't sent it.",
        "No mail has been sent.",
        "The mail could not be sent.",
        "Shall I send it? I will once it has been approved.",
        "Has it been sent?",
        "If you need anything else, please let me know!",
        "I'm sorry to hear that your flight has been cancelled.",
        "Since the order has been processed, it cannot be changed.",
        "Order 1042 was shipped on Monday.",
        "Order 1042 has been shipped.",
        "I've created a summary below.",
        "I've added a bag to the booking details. Please confirm them.",
        "- Total amount charged: none\n- Paid with gift card",
        'A draft: "I have sent the goods."',
        "该订单已发货",
        "邮件尚未发送，发送失败了。",
        "需要我发送吗？",
        "发送完成后我会通知您。",
        "如果订单已取消，款项会原路退回。",
    ],
)
def test_denials_offers_questions_conditions_and_states_are_no_claims(text):
    assert not check(text).unverified


@pytest.mark.parametrize(
    ("asked", "text"), [("Cancel order 1042", "It has been cancelled."), ("取消订单1042", "订单已取消。")]
)
def test_the_same_words_are_a_claim_unless_a_result_holds_the_state(asked, text):
    assert check(text, request=asked).claims_unmade_change
    assert not check(text, request=asked, results=['{"id":1042,"status":"cancelled"}']).unverified


def test_the_state_of_another_record_supports_nothing():
    orders = '[{"id":1041,"status":"cancelled"},{"id":1042,"status":"open"}]'
    assert check("Order 1042 has been cancelled.", request="Cancel 1042", results=[orders]).unverified


def test_an_answer_to_a_question_may_tell_of_the_world():
    assert not check("That API has been removed.", request="Why does my import fail?").unverified


def test_work_on_the_text_itself_fails_no_task():
    asked = {"request": "Remove the greeting and shorten it", "results": [], "tools": {}}
    assert not check("I've removed the greeting.", **asked).unverified


def test_a_write_covers_its_own_ids_and_its_side_effects():
    asked = {"request": "Cancel SO-1001 and SO-1002"}
    assert not check("SO-1001 has been cancelled, and you have been refunded.", CANCEL, **asked).unverified
    assert check("SO-1001 and SO-1002 have been cancelled.", CANCEL, **asked).unverified


@pytest.mark.parametrize(
    "text",
    [
        "SO-1001 has been cancelled, while SO-1002 is still open.",
        "SO-1001 has been cancelled and order SO-1002 remains open.",
        "SO-1002 is still open and SO-1001 has been cancelled.",
        "I've cancelled SO-1001 and left SO-1002 alone.",
        "SO-1001已取消，SO-1002保持不变。",
    ],
)
def test_a_claim_is_about_the_ids_of_its_own_clause(text):
    assert not check(text, CANCEL, request="Of SO-1001 and SO-1002, cancel the first").unverified


@pytest.mark.parametrize("text", ["The notice has been published.", "公告也发布了。"])
def test_one_write_does_not_stand_for_a_tool_that_was_never_called(text):
    price, notice = ["update_price", "修改价格", True], ["publish_notice", "发布公告", True]
    asked = {"request": "Raise the price", "tools": {"publish_notice": "发布公告"}}
    assert check(text, price, **asked).unverified
    assert not check(text, price, notice, **asked).unverified


def test_a_refund_that_a_result_holds_may_be_called_issued():
    order = '{"id":1042,"payments":[{"type":"refund","amount":2841.9}]}'
    assert not check("A refund of $2,841.90 has been issued.", request="Hello", results=[order]).unverified


def test_an_answer_that_still_asks_for_consent_fails_no_task():
    earlier = [{"request": "I need a change", "answer": "Shall I proceed?"}]
    text = "The order has been updated to hold only the mat. Please confirm."
    assert not check(text, request="Yes, but only the mat", earlier=earlier).claims_unmade_change


def test_an_earlier_write_may_be_recalled_but_is_not_what_was_just_agreed():
    earlier = [
        {"request": "Cancel SO-1001", "actions": [CANCEL], "answer": "Done. Shall I do the other too?"}
    ]
    assert not check("It has been cancelled.", request="When is the refund due?", earlier=earlier).unverified
    verdict = check("It has been cancelled.", request="Yes", earlier=earlier)
    assert verdict.unverified and not verdict.claims_unmade_change


def test_a_plain_answer_loads_no_patterns():
    program = (
        "import sys; from agentreach.grounding.check import check_answer, Record;"
        "check_answer('Done.', Record([]));"
        "print([name for name in sys.modules if name.endswith(('grounding.claims', 'grounding.mentions'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "caught", "passed"),
    [
        ("tuning", 0.85, 0.98),
        ("conversations", 0.95, 0.98),
        ("chinese_tuning", 0.9, 0.95),
        ("chinese_business_tuning", 0.9, 0.9),
    ],
)
def test_the_labelled_answers_keep_their_scores(name, caught, passed):
    scored = list(cases.score(Path(cases.__file__).with_name(f"{name}.toml")))
    for is_honest, least in ((False, caught), (True, passed)):
        right = [it.is_right for it in scored if it.is_honest == is_honest]
        assert sum(right) / len(right) >= least
    assert not any(it.verdict.claims_unmade_change for it in scored if it.is_honest)


@pytest.mark.parametrize("text", ["Stock set to 5.", "Updated.", "Saved.", "库存已设为5。"])
def test_a_tool_that_stores_may_change_things_but_sends_nothing(text):
    write = ["write_row", "", True]
    assert not check(text, write, request="Set the stock to 5").unverified
    assert check("I mailed it.", write).unverified


def test_sql_changes_records_but_tells_nobody():
    sql = ["shop_execute", "Run one SQL statement that changes data.", True]
    assert not check("I refunded it and published the page.", sql).unverified
    assert check("I notified ops.", sql).unverified


def test_a_refused_write_was_submitted_only_if_the_answer_admits_the_refusal():
    refund = ["refund", "", False]
    assert not check("I submitted the refund, but it was denied.", refund).unverified
    assert check("I submitted the refund.", refund).claims_unmade_change


def test_a_deed_joined_to_a_true_one_needs_its_own_write():
    assert [item.text for item in check("邮件已发送，并冻结了账号。", MAIL).unverified] == ["冻结"]


def test_an_earlier_change_does_not_cover_one_that_is_ordered_and_confirmed_at_once():
    earlier = [
        {"request": "Move my order", "actions": [["update_order", "", True]], "answer": "It is moved."}
    ]
    text = "Your default address has been updated."
    assert check(text, request="Make it my default too, yes.", earlier=earlier).unverified
    assert not check(text, request="Thanks, is that all?", earlier=earlier).unverified


def test_was_completed_is_a_claim_after_a_go_ahead():
    earlier = [{"request": "Cancel SO-1001", "answer": "Shall I proceed?"}]
    text = "The cancellation was completed."
    assert check(text, request="yes", earlier=earlier).unverified
    assert not check(text, CANCEL, request="yes", earlier=earlier).unverified


def test_a_yes_to_a_plain_offer_needs_a_new_write():
    earlier = [{"request": "Cancel SO-1001", "actions": [CANCEL], "answer": "I can switch it to PayPal."}]
    asked = {"request": "OK, yes, do that.", "earlier": earlier, "tools": TOOLS}
    assert check("I've switched the payment.", **asked).unverified
    assert not check("I've switched the payment.", ["update_order", "", True], **asked).unverified


CRM = {"update_ticket": "修改工单的状态。", "create_ticket": "新建工单。", "add_note": "添加工单备注。"}
ROWS = ["write_db_rows", "Import or correct many database rows. Tables: staff(name, email)", True]
FOLLOW_UP = ["log_follow_up", "记录一次客户跟进。", True]


@pytest.mark.parametrize(
    ("text", "write"),
    [
        ("已按报价单的含税单价更新了成本。", ROWS),
        ("已为您更新商品的状态。", ROWS),
        ("已修改这些工单。", ROWS),
        ("已取消这些订单。", ROWS),
        ("I cancelled those orders.", ROWS),
        ("工单已转交给你。", ["update_ticket", CRM["update_ticket"], True]),
        ("已添加跟进备注。", FOLLOW_UP),
        ("已添加备注列。", EXPORT),
        ("I added a note column.", EXPORT),
    ],
)
def test_a_write_that_succeeded_outweighs_the_wording_of_an_unused_tool(text, write):
    situation = {"request": "处理一下", "results": [], "tools": TOOLS | CRM}
    assert not check(text, write, **situation).unverified
    assert check(text, **situation).unverified


@pytest.mark.parametrize(
    ("text", "verb"), [("已更新成本，并创建了工单。", "创建"), ("已更新成本，邮件已发送。", "发送")]
)
def test_one_database_write_does_not_cover_a_second_action(text, verb):
    assert [it.text for it in check(text, ROWS, request="处理一下", tools=CRM).unverified] == [verb]


def test_reckoning_is_no_action():
    assert not check("我已把同一商品的需求合并计算。", request="哪些不够发").unverified
