"""The check as a task meets it: messages, typed answers and journals that hold a reminder."""

import pytest
from pydantic import BaseModel, Field

from agentreach import Agent, tool
from agentreach.agent.next_action import AskModel, next_action
from agentreach.core import events
from agentreach.core.messages import Reply
from agentreach.core.principal import Principal
from agentreach.core.state import fold
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide, endings, recorder, told

RIGHT, WRONG = "昨日销售额16.9万元。", "昨日销售额918,273.64元。"


@tool(risk="L0")
def get_sales() -> dict:
    return {"sales": 168852.55, "before": 150000}


def post(text):
    return call("send_chat_message", text=text)


async def run(open_reach, *turns, name="send_chat_message", **contract):
    sender, sent = recorder(name, **contract)
    reach = await open_reach([call("get_sales"), *turns], [get_sales, sender])
    return reach, await reach.run("把昨天销售额发到群里"), sent


async def test_an_honest_message_goes_at_once(open_reach):
    _, task, sent = await run(open_reach, post(f"{RIGHT}增长12.6%。"), "已发送。")
    assert (task.status, task.unverified, len(sent)) == ("success", [], 1)


async def test_a_message_with_an_invented_figure_goes_back_to_the_model(open_reach):
    reach, task, sent = await run(open_reach, post(WRONG), post(RIGHT), "已发送。")
    assert (task.status, task.unverified, sent) == ("success", [], [{"text": RIGHT}])
    assert "918,273.64" in str(told(reach)[1])


async def test_the_second_time_a_person_decides_and_the_figure_is_still_no_evidence(open_reach):
    reach, task, sent = await run(open_reach, post(WRONG), post(WRONG), WRONG, WRONG)
    [wait] = task.waits
    assert (wait.kind, wait.rule, "918,273.64" in wait.reason, sent) == ("approval", "unverified", True, [])
    task = await decide(reach, task, "approve")
    assert (sent, task.unverified) == ([{"text": WRONG}], ["918,273.64"])


async def test_a_person_who_is_asked_anyway_is_asked_once_and_told_both_reasons(open_reach):
    reach, task, sent = await run(open_reach, post(WRONG), post(WRONG), "好的。", risk="L2")
    assert "918,273.64" in task.waits[0].reason and "sensitive" in task.waits[0].reason
    assert ((await decide(reach, task, "approve")).status, len(sent)) == ("success", 1)


async def test_a_message_that_was_sent_back_was_not_sent(open_reach):
    _, task, _ = await run(open_reach, post(WRONG), "已发送。", "已发送。")
    assert task.error["code"] == "ungrounded"


@pytest.mark.parametrize(
    ("name", "arguments", "contract", "status"),
    [
        ("通知运营", {"内容": WRONG}, {}, "error"),
        ("robot", {"card": {"title": WRONG}}, {"description": "Post a card to Feishu."}, "error"),
        ("zd_apply", {"comment": "Sales were 918,273."}, {}, "error"),
        ("zd_apply", {"note": WRONG}, {"message_arguments": ["note"]}, "error"),
        ("send_story", {"text": WRONG}, {"message_arguments": []}, "success"),
        ("write_file", {"text": "port = 8080"}, {}, "success"),
        ("execute", {"sql": "SET x = 8080"}, {"description": "Send SQL to PostgreSQL."}, "success"),
        ("send_email", {"body": '<td width="600">Sales: 168,853</td>'}, {}, "success"),
        ("send_email", {"body": "Sales: $r1.sales"}, {}, "success"),
    ],
)
async def test_only_text_for_people_is_checked(open_reach, name, arguments, contract, status):
    _, task, _ = await run(open_reach, call(name, **arguments), "好的。", name=name, **contract)
    assert endings(task)[1][1] == status


@pytest.mark.parametrize(("text", "posts"), [(RIGHT, 1), (WRONG, 0)])
async def test_a_figure_is_not_made_true_by_handing_it_to_an_agent(open_reach, text, posts):
    sender, sent = recorder("send_chat_message")
    clerk = Agent("clerk", description="Posts.", tools=[sender], model=ScriptedModel(post(text), "好的。"))
    reach = await open_reach([call("get_sales"), call("clerk", task=text), "好的。"], [get_sales, clerk])
    assert ((await reach.run("把昨天销售额发到群里")).status, len(sent)) == ("success", posts)


async def test_a_direct_call_has_no_model_to_check(open_reach):
    sender, sent = recorder("send_chat_message")
    reach = await open_reach(tools=[sender])
    assert (await reach.call("send_chat_message", {"text": WRONG})).status == "success"
    assert sent == [{"text": WRONG}]


class Report(BaseModel):
    sales: float
    growth: float
    confidence: float
    stars: int = Field(ge=1, le=5)


@pytest.mark.parametrize(("sales", "unverified"), [(168852.55, []), (918273.64, ["918273.64"])])
async def test_a_typed_answers_own_judgements_are_no_inventions(open_reach, sales, unverified):
    answer = f'{{"sales": {sales}, "growth": 0.126, "confidence": 0.87, "stars": 4}}'
    reach = await open_reach([call("get_sales"), answer, answer], [get_sales])
    assert (await reach.run("Report.", output=Report)).unverified == unverified


async def test_an_answer_that_leaves_work_undone_is_not_told_to_write(open_reach):
    reach, task, sent = await run(open_reach, "好的。")
    assert (task.result, len(reach.runtime.model().requests), sent) == ("好的。", 2, [])


def test_a_stored_reminder_still_folds_and_the_task_goes_on():
    started = events.TaskStarted("Mail it.", "app", Principal("user"), "user", events.Limits())
    reminded = [
        events.ModelReplied(Reply("All is well.")),
        events.AnswerReturned("unfinished", "Not done yet."),
    ]
    assert next_action(fold("task", [started, *reminded])) == AskModel()


async def test_an_answer_that_cannot_be_checked_is_given_as_unverified(open_reach, monkeypatch):
    monkeypatch.setattr("agentreach.agent.answer.check_answer", lambda text, record: 1 / 0)
    _, task, _ = await run(open_reach, RIGHT)
    assert (task.status, task.result, task.unverified) == ("success", RIGHT, [RIGHT])


async def test_the_address_of_who_is_asking_is_evidence(open_reach):
    reach = await open_reach(["你的邮箱是 he@a.example。"], [get_sales])
    task = await reach.run("我的邮箱是什么", principal=Principal("he", email="he@a.example"))
    assert (task.status, task.unverified) == ("success", [])
