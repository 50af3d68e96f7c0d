"""The runtime's messages reach a Chinese reader by their keys, and everyone else in English."""

import json

import msgspec
import pytest

from agentreach.i18n import language
from tests.console.shop import plan


@pytest.fixture
async def reader(admin, monkeypatch):
    monkeypatch.setattr(language, "_released_sentences", lambda code: [])  # or the text alone would do
    await admin.send_form("/preferences", language="zh", next="/inbox")
    return admin


async def test_a_wait_and_its_denial_are_read_in_chinese_and_given_out_in_english(site, reader):
    task = await site.reach.run(plan(["set_stock", {"quantity": 1}], "Not done."))
    (wait,) = task.waits
    assert "这是敏感操作，需要确认。" in await reader.read(f"/inbox/{wait.id}")
    await reader.send_form(f"/inbox/{wait.id}", decision="deny", deny="Too few.")
    ended = await site.reach.wait(task.id)
    assert "operator 拒绝了这次调用：Too few." in await reader.read(f"/tasks/{task.id}")
    given_out = msgspec.json.encode([task.to_json(), ended.to_json()]).decode()  # which takes no subclass
    assert "This is a sensitive action" in given_out and "operator denied this call: Too few." in given_out
    assert given_out.isascii() and "wording" not in given_out
    assert "operator denied this call: Too few." in (await reader.get("/audit/export")).text


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (["set_stock", {}], "quantity：必填。请改正后再次调用。"),
        (["set_stok", {}], '没有名为“set_stok”的工具。你是指 "set_stock" 吗？'),
        (["send_report", {"to": "a"}], "请先调用 query_orders；"),
        (["echo", {"rows": "$r9"}], "没有句柄为“$r9”的结果。请先调用工具"),
        (["query_orders", {}], "120 行"),
        (["pay_supplier", {"amount": 1}], "The bank hung up. 请核实这次 pay_supplier 调用是否已生效。"),
    ],
)
async def test_how_a_call_ended(site, reader, call, told):
    task = await site.reach.run(plan(call, "Done."))
    assert told in await reader.read(f"/inbox/{task.waits[0].id}" if task.waits else f"/tasks/{task.id}")
    assert json.dumps(task.to_json(), ensure_ascii=False).isascii()


async def test_why_a_task_failed(site, reader):
    task = await site.reach.run(plan("I have sent the report to the supplier."))
    assert "回答声称做了修改或发送" in await reader.read(f"/tasks/{task.id}")


async def test_what_an_action_raises(site, reader):
    assert "没有任务“0123”" in await reader.read("/tasks/0123", 404)
    page = await reader.send_form(
        "/triggers/schedules", 400, name="daily", task="Go.", cron="0 9", timezone="UTC"
    )
    assert "请依次填写分、时、日、月、星期" in page.text
    clerk = await site.person("clerk")
    await clerk.send_form("/preferences", language="zh", next="/inbox")
    assert "“clerk”需要 auditor 角色才能查看工具注册表。" in await clerk.read("/tools/-/lint", 403)
