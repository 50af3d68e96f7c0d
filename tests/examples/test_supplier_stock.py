import io
import json
import re
import sqlite3
from contextlib import closing
from importlib import import_module

import openpyxl
import pytest

from agentreach.testing import call
from tests.cli.desk import reach, reach_json
from tests.models.providers import KEY, Provider
from tests.support.smtp import MailServer

REQUEST = "按这份供应商表核对库存，更正数量和单价，再把报告发给采购部：要有图表、汇总表和 Excel 明细。"
DIFFERENCES = """
SELECT sku, category AS 品类, quantity AS 原数量, 可供数量 AS 新数量, price AS 原单价, 单价 AS 新单价
FROM r2 JOIN r3 ON 货号 = sku WHERE quantity <> 可供数量 OR price <> 单价 ORDER BY sku"""
BY_CATEGORY = """
SELECT 品类, count(*) FILTER (原数量 <> 新数量) AS 数量更正, count(*) FILTER (原单价 <> 新单价) AS 单价更正
FROM r4 GROUP BY 品类 ORDER BY 数量更正 DESC"""
CHART = {"kind": "bar", "x": "品类", "y": ["数量更正", "单价更正"], "title": "各品类更正条数"}
SCRIPT = [
    [call("read_table", path="$r1"), call("run_sql_query", sql="SELECT * FROM stock")],
    call("query_result", sql=DIFFERENCES),
    [
        call("query_result", sql="SELECT sku, 新数量 AS quantity, 新单价 AS price FROM r4"),
        call("query_result", sql=BY_CATEGORY),
    ],
    call("write_db_rows", table="stock", rows="$r5", mode="update"),
    [
        call("draw_chart", rows="$r6", **CHART),
        call(
            "export_workbook",
            sheets={"汇总": "$r6", "明细": "$r4"},
            charts=[{"sheet": "汇总", **CHART}],
            filename="库存更正",
        ),
    ],
    call(
        "send_email",
        to="采购部",
        subject="库存核对报告",
        body="已按供应商表更正 **3,000** 条记录，明细见附件。\n\n![汇总](table1)\n\n![更正条数](image1)",
        tables=["$r6"],
        images=["$r8"],
        attachments=["$r9"],
    ),
    "已更正 3,000 条记录，报告已发给采购部。",
]


def stock():
    with closing(sqlite3.connect("stock.db")) as database:
        return database.execute("SELECT * FROM stock ORDER BY sku").fetchall()


@pytest.fixture
def services(enter_example, monkeypatch):
    enter_example("supplier_stock")
    with Provider("compatible", *SCRIPT) as provider, MailServer() as mail_server:
        monkeypatch.setenv("REACH_MODEL__NAME", "openai:test")
        monkeypatch.setenv("REACH_MODEL__BASE_URL", provider.base_url)
        monkeypatch.setenv("REACH_MODEL__API_KEY", KEY)
        monkeypatch.setenv("REACH_CONNECTORS__MAIL__PORT", str(mail_server.port))
        yield provider, mail_server


def check_report(mail):
    assert mail["To"] == "purchasing@example.com"
    page = mail.get_body(["html"]).get_content()
    assert re.findall(r"<td[^>]*>([^<]*)", page)[:3] == ["茶叶", "600", "150"]
    parts = {part.get_filename(): part for part in mail.walk()}
    chart = parts["各品类更正条数.png"]
    assert chart.get_content().startswith(b"\x89PNG") and f"cid:{chart['Content-ID'][1:-1]}" in page
    workbook = openpyxl.load_workbook(io.BytesIO(parts["库存更正.xlsx"].get_content()), read_only=True)
    assert [(sheet.title, sheet.max_row) for sheet in workbook] == [("汇总", 7), ("明细", 3001)]


def check_that_no_row_passed(requests):
    """The model is shown the first five rows of each table as a sample, and writes none."""
    assert len(requests) == len(SCRIPT)
    for request in requests:
        assert set(re.findall(r"SKU-(\d+)", json.dumps(request))) <= {f"{n:04}" for n in range(1, 7)}
        assert len(json.dumps(request["messages"], ensure_ascii=False)) < 8000
        assert "SKU-" not in json.dumps([it for it in request["messages"] if it["role"] == "assistant"])


def test_a_messy_sheet_corrects_the_stock_with_one_approval_and_undo_takes_it_back(services):
    provider, mail_server = services
    sample = import_module("make_sample")
    sample.main()
    before = stock()

    task = reach_json("run", REQUEST, "--file", "供应商库存.xlsx", "--as", "mei", code=3)
    [wait] = task["waits"]
    assert (wait["tool"], wait["records"], wait["settler"]) == ("write_db_rows", 3000, "approver")
    assert len(reach_json("rows", wait["id"], "preview.changes", "--as", "lead")) == 3000
    assert stock() == before

    reach("approve", wait["id"], "--as", "lead")
    assert stock() == sample.supplier_products()
    [mail] = mail_server.messages
    check_report(mail)
    check_that_no_row_passed(provider.requests)

    [wait] = reach_json("undo", task["task_id"], "--as", "mei", code=3)["task"]["waits"]
    reach("approve", wait["id"], "--as", "lead")
    assert stock() == before
