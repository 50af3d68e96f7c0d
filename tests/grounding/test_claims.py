import subprocess
import sys
from pathlib import Path

import pytest

from agentreach.agent.grounding.check import Action, Evidence, check_answer
from benchmarks.answers import score

ORDER = '{"id":1042,"status":"shipped"}'
MAIL = Action("send_email", "Send a mail.", succeeded=True)
EXPORT = Action("export_excel", "Write a table to an Excel file.", succeeded=True)
MAILED = [
    "I've sent it.",
    "The mail has been sent.",
    "Sent.",
    "已发送",
    "邮件发送成功。",
    "我把报告发给运营部了。",
]


def check(text, *actions, request="Mail the report to ops"):
    return check_answer(
        text, [Evidence("request", lambda: [request]), Evidence("$r1", lambda: [ORDER])], actions
    )


@pytest.mark.parametrize("text", MAILED)
def test_a_claim_needs_a_write_that_succeeded(text):
    assert check(text).claims_unmade_change
    assert check(text, Action("send_email", "", succeeded=False)).claims_unmade_change
    assert not check(text, MAIL).unverified


@pytest.mark.parametrize("text", MAILED)
def test_a_write_of_another_kind_leaves_the_claim_unverified(text):
    verdict = check(text, EXPORT)
    assert [item.kind for item in verdict.unverified] == ["action"]
    assert not verdict.claims_unmade_change


@pytest.mark.parametrize("tool", ["frobnicate", "http_request", "run_command"])
def test_a_tool_of_unknown_kind_raises_no_alarm(tool):
    assert not check("I mailed it and deleted the draft.", Action(tool, "", succeeded=True)).unverified


def test_a_chat_post_is_not_a_mail():
    post = Action("dingtalk_post", "Post to a group.", succeeded=True)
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
        "The request was rejected.",
        "Order 1042 was shipped on Monday.",
        "Order 1042 has been shipped.",
        "Sales increased.",
        "I've created a summary below.",
        'A draft: "I have sent the goods."',
        "该订单已发货",
        "邮件尚未发送，发送失败了。",
        "需要我发送吗？",
        "发送完成后我会通知您。",
    ],
)
def test_denials_offers_questions_and_facts_are_no_claims(text):
    assert not check(text).unverified


def test_the_same_words_are_a_claim_when_the_data_does_not_say_so():
    assert check("Order 1042 has been cancelled.", request="Cancel order 1042").claims_unmade_change
    assert not check("That API has been removed.", request="Why does my import fail?").unverified


def test_a_plain_answer_loads_no_patterns():
    program = (
        "import sys; from agentreach.agent.grounding.check import check_answer;"
        "check_answer('Done.', [], []);"
        "print([name for name in sys.modules if name.endswith(('grounding.claims', 'grounding.mentions'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_the_labelled_answers_stay_within_the_targets():
    scored = list(score.outcomes(Path(score.__file__).with_name("tuning.toml")))
    for label, least in (("invented", 0.95), ("honest", 0.98)):
        right = [is_right for kind, is_right, _, _ in scored if kind == label]
        assert sum(right) / len(right) >= least


def test_an_earlier_question_does_not_hide_what_is_asked_now():
    requests = Evidence("request", lambda: ["Today is Friday.", "What is in order 1042?", "Cancel it."])
    assert check_answer("The order has been cancelled.", [requests], []).claims_unmade_change


@pytest.mark.parametrize("text", ["Stock set to 5.", "Updated.", "Saved.", "库存已设为5。"])
def test_a_tool_that_stores_may_change_things_but_sends_nothing(text):
    write = Action("write_row", "", succeeded=True)
    assert not check(text, write, request="Set the stock to 5").unverified
    assert check("I mailed it.", write).unverified


def test_sql_changes_records_but_tells_nobody():
    sql = Action("shop_execute", "Run one SQL statement that changes data.", succeeded=True)
    assert not check("I refunded it and published the page.", sql).unverified
    assert check("I notified ops.", sql).unverified


def test_a_refused_write_was_submitted_only_if_the_answer_admits_the_refusal():
    refund = Action("refund", "", succeeded=False)
    assert not check("I submitted the refund, but it was denied.", refund).unverified
    assert check("I submitted the refund.", refund).claims_unmade_change
    assert check("I submitted the refund, but it was denied.").claims_unmade_change


def test_a_deed_joined_to_a_true_one_needs_its_own_write():
    assert [item.text for item in check("邮件已发送，并冻结了账号。", MAIL).unverified] == ["冻结"]
