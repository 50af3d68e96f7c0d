"""The runtime's messages reach a Chinese reader by their keys, and everyone else in English."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from typing import Annotated

import msgspec
import pytest
from pydantic import BaseModel, Field, HttpUrl

from agentreach import ReachError, Tool, ToolContext, ToolError, tool, translated
from agentreach.i18n import language
from agentreach.text import receipts, waits
from tests.console.shop import plan
from tests.server.deployment import ADMIN_TOKEN
from tests.support.stores import stored_bytes

ENGLISH_WORDS = r"\b[A-Za-z]+ [a-z]+ [a-z]+\b"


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
    assert "“clerk”需要“审计员”角色才能查看工具注册表。" in await clerk.read("/tools/-/lint", 403)


class Order(BaseModel):
    site: HttpUrl
    price: Decimal = Field(decimal_places=2, gt=0)


def refuse(secret: str = "") -> str:
    raise ToolError(translated("It is sold out.", zh=f"已售罄。{secret}"))


def refuse_at_length() -> str:
    raise ToolError(translated("It is sold out. " * 30, zh="已售罄。"))


def place_order(order: Order, size: Annotated[int, Field(ge=1)] = 1, day: date | None = None) -> str:
    return "ok"


GOOD = {"site": "https://example.com", "price": 1}
MAIL = {"subject": "报表", "body": "你好"}
FAILURES = [
    ("refuse", {}, "已售罄。"),
    ("place_order", {"order": GOOD, "size": 0}, "size: 不能小于 1"),
    ("place_order", {"order": GOOD, "size": "大"}, "size: 必须是整数"),
    ("place_order", {"order": GOOD, "day": "明天"}, "day: 不是有效的 date 格式"),
    ("place_order", {"order": GOOD, "颜色": 1}, "颜色：没有这个字段"),
    ("place_order", {"order": GOOD | {"site": "ftp://example.com"}}, "order.site: 不是有效的 url 格式"),
    ("export_to_excel", {"rows": [{"备注": "长" * 40_000}]}, "第 1 行“备注”列超过了"),
    ("run_sql_query", {"sql": "SELECT * FROM 客户"}, "没有 客户 这个表"),
    ("run_sql_query", {"sql": "DELETE FROM 订单"}, "此工具只能读取"),
    ("read_file", {"path": "没有.txt"}, "没有"),
    ("read_file", {"path": "../外面.txt"}, "不在允许的文件夹内"),
    ("read_table", {"path": "日期.csv"}, "第 2 行“日期”列：“01/02/2027”有多种读法"),
    ("read_table", {"path": "合计.csv"}, "已作为合计行略去：第 5 行"),
    ("read_table", {"path": "坏.xlsx"}, "已损坏或不完整"),
    ("send_email", MAIL | {"to": ["张三"]}, "不是单个邮箱地址"),
    ("send_email", MAIL | {"to": ["a@example.org"]}, "不允许向 a@example.org 发送邮件"),
    ("http_request", {"url": "https://example.org/"}, "不在此连接器允许的主机之列"),
    ("http_request", {"url": "订单"}, "这不是完整的网址"),
    ("absent", {}, "未能启动"),
    ("locked", {}, "环境变量 REACH_TEST_UNSET 未设置"),
    ("refuse_at_length", {}, "已售罄。"),
]


async def test_the_usual_failures_are_told_in_chinese_and_to_the_model_in_english(open_site, tmp_path):
    pytest.importorskip("aiosmtplib")
    (shared := tmp_path / "shared").mkdir()
    (shared / "日期.csv").write_text("日期,数量\n01/02/2027,1\n03/04/2027,2\n", "utf-8")
    (shared / "合计.csv").write_text("品名,数量\n甲,1\n乙,2\n丙,4\n合计,7\n", "utf-8")
    (shared / "坏.xlsx").write_bytes(b"PK\x03\x04" + bytes(40))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE 订单 (id INTEGER)")
    mail = {
        "host": "127.0.0.1",
        "port": 1,
        "sender": "r@example.com",
        "allowed_recipients": ["*@example.com"],
    }
    connectors = {
        "sql": {"type": "sql", "url": f"sqlite:///{tmp_path}/shop.db"},
        "files": {"type": "files", "folders": [str(shared)]},
        "export": {"type": "export"},
        "shell": {
            "type": "shell",
            "commands": {"absent": {"run": ["./absent"], "description": "Is not there.", "risk": "L0"}},
        },
        "email": {"type": "email", **mail},
        "http": {"type": "http", "hosts": ["api.example.com"]},
    }
    site = await open_site(
        tools=[
            *map(tool(risk="L0"), (refuse, refuse_at_length, place_order)),
            Tool(name="locked", handler=lambda: "", risk="L0", credential="crm"),
        ],
        connectors=connectors,
        credentials={"crm": {"type": "env", "variable": "REACH_TEST_UNSET"}},
    )
    reader = site.stranger(**{"accept-language": "zh-CN"})
    await reader.sign_in(ADMIN_TOKEN)
    wrong = []
    for name, arguments, expected in FAILURES:
        task = await site.reach.call(name, arguments)
        page = (await reader.read(f"/tasks/{task.id}")).replace(name.replace("_", " "), "")
        page = page.replace("No such file or directory", "")  # the system's own words
        if (
            expected not in page
            or re.search(ENGLISH_WORDS, page)
            or not re.search(ENGLISH_WORDS, task.outcome.message)
        ):
            wrong.append((name, expected, task.outcome.message, re.findall(ENGLISH_WORDS, page)))
    assert wrong == []


async def test_a_secret_in_a_translation_alone_is_not_stored(open_reach, tmp_path):
    secret = "sk-only-in-the-chinese-text"
    reach = await open_reach(tools=[Tool(name="refuse", handler=lambda: refuse(secret), risk="L0")])
    reach.scrubber.learn(secret)
    assert (await reach.call("refuse")).outcome.message == "It is sold out."
    assert secret.encode() not in stored_bytes(tmp_path)


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({"rate": "很快"}, "rate 为“很快”"),
        ({"destinations": ["收件人"]}, "“收件人”不是参数"),
        ({"timeout": "很久"}, "必须是数字"),
    ],
)
async def test_why_a_tool_is_not_registered(site, wrong, told):
    definition = {"name": "find", "description": "Finds.", "url": "https://crm.example.com/find"}
    definition["parameters"] = {"type": "object", "properties": {"id": {"type": "string"}}}
    with pytest.raises(ReachError) as refused:
        await site.reach.registry.register(definition | {"method": "GET"} | wrong)
    assert told in language.CHINESE.retell(str(refused.value))


async def test_a_remark_on_a_table_does_not_repeat_its_count(open_reach):
    @tool(risk="L0")
    def orders(context: ToolContext) -> list[dict]:
        context.remark(translated("A line is left out. " * 20, zh="略去了一行。"))
        return [{"id": 1}, {"id": 2}]

    [entry] = (await (await open_reach(tools=[orders])).call("orders")).receipt
    assert "2 行" in receipts.line(entry, language.CHINESE)
    assert receipts.remark(entry, language.CHINESE) == "略去了一行。"


async def test_the_columns_of_an_approvals_changes(open_site):
    rows = {
        side: [{"id": n, "库存": n + more} for n in range(150)]
        for side, more in (("before", 0), ("after", 1))
    }
    site = await open_site(tools=[Tool(name="restock", handler=lambda: "", risk="L2", preview=lambda: rows)])
    [wait] = (await site.reach.call("restock")).waits
    reader = site.stranger(**{"accept-language": "zh-CN"})
    await reader.sign_in(ADMIN_TOKEN)
    page = await reader.read(f"/inbox/{wait.id}/rows", name="preview.changes")
    assert "库存（更改前）" in page and "(after)" not in page
    file = await reader.get(f"/inbox/{wait.id}/download?name=preview.changes&format=csv")
    assert "id,库存（更改前）,库存（更改后）\r\n0,0,1" in file.text


async def test_roles_sequences_and_the_routing_method(site, reader):
    told = [language.CHINESE.retell(waits.people(role, 2)) for role in (None, "cfo")]
    assert told == ["2 位具有“审批人”角色的人", "2 位具有“cfo”角色的人"]
    with pytest.raises(ReachError, match="made no call") as refused:
        await site.reach.save_sequence((await site.reach.run(plan("Hello."))).id, "empty")
    assert "没有可以再次运行的调用" in language.CHINESE.retell(str(refused.value))
    assert "仅关键词" in await reader.read("/tools/-/routing", request="orders")
