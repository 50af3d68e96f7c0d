import csv
import io
import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach import NotFound, Principal, ReachError, Table, ToolError, tool
from agentreach.registry import wording
from agentreach.registry.labelled import parse_labelled, read_text
from agentreach.testing import call
from tests.registry.shop import found, manager, plain, shop
from tests.support.tasks import decide


async def test_lint_finds_each_fault_with_its_fix_and_passes_a_good_tool(open_reach):
    @tool(purpose="Answers stock questions.")
    def get_stock(sku: str, site: Literal["east", "west"]) -> Table:
        """Count the units. Use when someone asks what is left. Not for prices.

        Args:
            sku: The product's code, such as A-1 or B-2.
            site: The warehouse.
        """

    @tool
    def order_data(status: str | None, region: str):
        """Orders.

        Args:
            region: One of north, south.
        """

    nested = {"properties": {"lines": {"description": "Lines.", "items": {"properties": {"数量": {}}}}}}
    odd = [plain("add_lines", parameters=nested), plain("get_bad", parameters={"properties": 3})]
    findings = await manager(await open_reach(None, [get_stock, order_data, *odd])).lint()
    rules = {name: [it.rule for it in findings if it.tool == name] for name in ("get_stock", "order_data")}
    assert rules == {
        "get_stock": [],
        "order_data": ["verb", "when", "when_not", "purpose", "returns", "parameter", "enum", "enum"],
    }
    assert any('"lines.数量" has no description' in it.problem for it in findings)
    assert ("get_bad", "schema") in [(it.tool, it.rule) for it in findings]
    assert all(it.fix for it in findings)


async def test_lint_pairs_tools_that_are_alike_until_each_names_the_other(open_reach):
    text = "查询订单的状态、金额、收货地址和物流进度。"
    tools = manager(
        await open_reach(None, [*shop(), *(plain(name, description=text) for name in ("查订单", "查询订单"))])
    )

    async def pairs():
        return [(it.tool, it.problem) for it in await tools.lint() if it.rule == "confusable"]

    assert await pairs() == [("查订单", 'It is easily confused with "查询订单".')]
    await tools.describe("查订单", f"{text}不用于旧单，请用查询订单。")
    await tools.describe("查询订单", f"{text}不用于新单，请用查订单。")
    assert await pairs() == []


def test_wording_is_read_in_english_and_chinese():
    for name in (
        "get_stock",
        "listOrders",
        "SendMail",
        "查询库存",
        "批量导出",
        "crm.find_user",
        "shop_run_sql",
    ):
        assert wording.starts_with_verb(name, ["shop"]), name
    for name in ("stock", "order_status", "库存查询", "getaway_info", "user_get", "123"):
        assert not wording.starts_with_verb(name, ["shop"]), name
    for text, when, when_not in [
        ("Get stock.", False, False),
        ("Use this to count stock.", True, False),
        ("Get stock. Do not use when the price is asked.", False, True),
        ("Use when stock is asked, not for prices.", True, True),
        ("List files when you do not know a path.", True, False),
        ("查询库存。", False, False),
        ("当用户询问是否有货时使用。", True, False),
        ("查询库存。不适用于查价格。", False, True),
        ("用于查询库存，不要用于查价格。", True, True),
    ]:
        assert (wording.says_when(text), wording.says_when_not(text)) == (when, when_not), text
    for text in (
        "'asc' or 'desc'",
        "Unit: celsius or fahrenheit",
        "red, green, or blue",
        "可选值：高、低",
        "微信、邮件或短信",
    ):
        assert wording.names_a_choice("x", text), text
    for text in (
        "The city, e.g. 'Paris' or 'Rome'",
        "The customer's name or id",
        "城市，例如北京、上海或广州",
        "备注",
    ):
        assert not wording.names_a_choice("x", text), text
    assert wording.names_a_choice("订单状态", "")
    assert wording.names_a_choice("orderStatus", "")


async def test_stats_count_calls_errors_and_unused_tools(open_reach, clock):
    down = {"result": ToolError("Down.", code="down", retryable=True), "retries": 0, "fallback": "get_stock"}
    reach = await open_reach(None, shop(get_weather=down, send_mail={"risk": "L2"}))
    await reach.call("read_sales")
    clock.advance(3 * 86400)
    await reach.call("get_stock")
    await reach.call("get_weather")
    await decide(reach, await reach.call("send_mail"), "deny")
    await manager(reach).disable("book_room")

    stats = await manager(reach).stats(days=1)
    assert stats.tasks == 3
    assert [(it.tool, it.calls, it.errors, it.denied, it.error_codes) for it in stats.tools] == [
        ("get_stock", 2, 0, 0, {}),
        ("get_weather", 1, 1, 0, {"down": 1}),
        ("send_mail", 1, 0, 1, {}),
    ]
    assert 0 <= stats.tools[0].median_seconds <= stats.tools[0].p95_seconds
    assert stats.tools[2].median_seconds is None
    assert "read_sales" in stats.never_used
    assert len((await manager(reach).stats()).never_used) == len(shop()) - 4


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (ToolError("No such field."), "failed with tool_error"),
        ([], "came back empty"),
        (None, "came back empty"),
        (ToolError("Busy.", retryable=True), None),
        (0, None),
    ],
)
async def test_a_wrong_pick_is_shown_to_its_owner_and_auditors_alone(open_reach, first, reason):
    tools = [plain("get_info", first, retries=0), plain("get_stock"), plain("pay", roles=["finance"])]
    reach = await open_reach([call("get_info"), call("get_stock"), "有货。"], tools)
    await reach.run("这个商品还有货吗", principal="buyer")
    expected = [("这个商品还有货吗", f"get_info {reason}, and then get_stock served.")] if reason else []
    for who in (Principal("buyer"), Principal("audit", ("auditor",))):
        picks = (await manager(reach).stats(principal=who)).wrong_picks
        assert [(pick.request, pick.reason) for pick in picks] == expected
    others = await manager(reach).stats(principal=Principal("seller"))
    assert (others.wrong_picks, others.tools, others.never_used) == ([], [], ["get_info", "get_stock"])


async def test_a_rewording_is_scored_without_being_applied(open_reach):
    reach = await open_reach(None, shop())
    requests = [("Do I need a brolly?", ["get_weather"]), ("weather forecast", ["get_weather"])]
    scores = await manager(reach).evaluate(
        [*requests, ("book a room", ["book_room"])], k=1, descriptions={"get_weather": "Brolly or not."}
    )
    assert (scores.current.recall, scores.reworded.recall) == (pytest.approx(2 / 3), 1)
    assert (scores.gained, scores.lost, scores.method) == (["Do I need a brolly?"], [], "keywords only")
    assert await found(reach, "brolly", 1) != ["get_weather"]
    with pytest.raises(NotFound, match='Did you mean "book_room"'):
        await manager(reach).evaluate([("book", ["bookroom"])])


LABELLED = [("还有货吗, 多少", ["get_stock"]), ("Mail it", ["read_sales", "send_mail"])]
LINES = [{"query": "还有货吗, 多少", "tool": "get_stock"}, {"Request": "Mail it", "tools": LABELLED[1][1]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in LINES),
        json.dumps(LINES, indent=2),
        'request, tools\r\n"还有货吗, 多少", get_stock\r\nMail it,"read_sales, send_mail"\r\n,\r\n',
        "请求\t工具\t备注\r还有货吗, 多少\tget_stock\rMail it\tread_sales、send_mail\tx",
        "Tool;Query\nget_stock;还有货吗, 多少\n['read_sales', 'send_mail'];Mail it;\n",
    ],
)
def test_labelled_requests_read_the_same_however_they_were_saved(tmp_path, text, encoding):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    assert parse_labelled(read_text(tmp_path / "labels")) == LABELLED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("请求,工具\n有货吗,a".encode("gbk"), "CSV UTF-8"),
        (b"", "must name the columns"),
        (b"Is it in stock,get_stock", "must name the columns"),
        (b"request,tools\nIs it in, or out,get_stock", "Line 2 has more cells"),
        (b"request,tools\n\nIs it in", "Line 3 names no tool"),
        (b'{"query": "a", "tool": "b"}\n{"tool": "b"}', "Line 2 has no request"),
        (b'{"query": "a", "tool": "b"},', "Line 1 is not JSON"),
        (b"[" * 100_000, "not JSON"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(ReachError, match=message):
        parse_labelled(read_text(tmp_path / "labels"))


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")).filter(str.strip), min_size=1)
)
def test_any_request_survives_csv_and_json_lines(requests):
    written = io.StringIO()
    csv.writer(written).writerows([("request", "tools"), *((request, "a") for request in requests)])
    lines = "\n".join(json.dumps({"request": it, "tools": ["a"]}, ensure_ascii=False) for it in requests)
    expected = [(request.strip(), ["a"]) for request in requests]
    assert parse_labelled(written.getvalue()) == parse_labelled(lines) == expected


async def test_the_map_is_in_calling_order_and_names_stay_text(open_reach):
    odd = 'a"] --> <b>'
    tools = [
        plain("调广告", requires=["end"], fallback=odd),
        plain("end"),
        plain(odd, enabled=False),
        plain("z"),
    ]
    drawn = await manager(await open_reach(None, tools)).map()
    assert drawn.text.splitlines() == [
        "end",
        "调广告",
        "├─ requires end",
        f"└─ falls back to {odd} (disabled)",
    ]
    assert drawn.unlinked == ["z"]
    assert [line.strip() for line in drawn.mermaid.splitlines()] == [
        "flowchart LR",
        't1["end"]',
        't2["调广告"]',
        't3["a#34;#93; --#62; #60;b#62; (disabled)"]',
        "t1 --> t2",
        "t2 -. fallback .-> t3",
    ]
