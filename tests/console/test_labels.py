"""A tool is named in its reader's language, where it or the catalogue has the words."""

import re

import pytest

from agentreach import tool
from agentreach.core.labels import labels_in
from tests.console.conftest import words
from tests.console.test_truth import in_view
from tests.support.tasks import decide, recorder


@tool(risk="L2", undo=lambda: None)
def set_stock(product: str, quantity: int, to: str = "") -> dict:
    """修改商品库存。盘点之后使用。

    Args:
        product: 商品名称
        quantity: 新的库存数量，不是差额。
    """
    return {"before": 29, "after": quantity}


@pytest.mark.parametrize(
    ("description", "label"),
    [
        ("查询物流状态，按运单号。", "查询物流状态"),
        ("Change the stock. Only when asked to. 修改库存。", "修改库存"),
        ("SKU 编号", "SKU 编号"),
        ("当前库存", "当前库存"),
        ("Change the stock.", None),
        ("One of 华东, 华北.", None),
        ("Refund an order. 不用于换货。", None),
        ("如果为真，则删除。", None),
        ("Send a mail. 发邮件、通知、附件。", None),
        ("很" * 17, None),
    ],
)
def test_a_label_is_a_short_chinese_clause_that_names_something(description, label):
    labels = labels_in(description, {})
    assert (labels and labels.tool) == label


def test_parameters_that_would_read_alike_keep_their_names():
    alike = {"start": {"description": "日期，含当天"}, "end": {"description": "日期，不含当天"}}
    assert labels_in("", {"properties": alike}) is None


async def test_a_receipt_keeps_the_chinese_of_its_tool(open_reach):
    reach = await open_reach([], [set_stock])
    task = await reach.call("set_stock", {"product": "摄像头", "quantity": 79, "to": "B"})
    call = "修改商品库存（商品名称：摄像头；新的库存数量：79；to：B）"
    assert task.receipt[0].line_in("zh") == f"等待中：{call}"
    await decide(reach, task, "approve")
    [entry] = (await (await open_reach([], [])).get(task.id)).receipt
    assert entry.line_in("zh") == f"已执行 {call}：29 → 79"
    assert entry.line == "Ran set stock (product: 摄像头; quantity: 79; to: B): 29 → 79"


async def test_a_card_speaks_chinese_and_shows_each_value_once(open_site):
    mail = recorder("send_email", "L2", preview=lambda to, body: {"to": to, "cc": [], "body": body})[0]
    site = await open_site(tools=[set_stock, mail])
    await site.reach.call("set_stock", {"product": "摄像头", "quantity": 79})
    await site.reach.call("send_email", {"to": "运营部", "body": "见附件"})
    admin = await site.person()
    page = in_view(await admin.get("/inbox", headers={"accept-language": "zh"}))
    assert "修改商品库存" in page and "商品名称 摄像头 新的库存数量 79" in page
    assert "发送邮件" in page and "收件人 运营部 正文 见附件 批准" in page and page.count("见附件") == 1
    assert not re.search("[a-z]", page.replace("operator", ""))


async def test_grants_rules_and_a_schedules_card_use_the_same_names(open_site):
    site = await open_site(tools=[set_stock])
    admin = await site.person()
    admin.headers["accept-language"] = "zh"
    form = {"tool": "set_stock", "max:quantity": "100"}
    granted = await admin.send_form("/triggers/grants", principal="operator", until="2099-01-31", **form)
    assert re.search(
        "已授权.*修改商品库存.*仅限：新的库存数量 不超过 100。.*长期授权 修改商品库存", words(granted)
    )

    buyer = await site.person("buyer", scopes=["read", "run", "settle"])
    writes = '{"set_stock": {"quantity": {"max": 50}}}'
    plain = {
        "name": "日报",
        "task": "补货",
        "cron": "0 9 * * 1-5",
        "timezone": "Asia/Shanghai",
        "writes": writes,
    }
    step = re.search(r'value="(grant \w+)"', (await buyer.send_form("/triggers/schedules", **plain)).text)[1]
    assert "once an approver agrees" in words(
        await buyer.send_form("/triggers/schedules", step=step, **plain)
    )
    card = in_view(await admin.get("/inbox"))
    assert (
        "每周一至周五 09:00（Asia/Shanghai）" in card
        and "修改商品库存：仅限：新的库存数量 不超过 50。" in card
    )
    assert not re.search(r"\* \*|T09:00|[0-9a-f]{16}", card)

    ruled = await admin.send_form("/rules/new", name="小额", then="confirm", **form)
    assert words(ruled).count("调用“修改商品库存”时，若 新的库存数量 不超过 100") == 2
