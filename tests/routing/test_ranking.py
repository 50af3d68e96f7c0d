import asyncio
from dataclasses import replace

import pytest

from agentreach import Tool
from agentreach.routing import router as router_module


async def names(router, request, tools, **options):
    return [tool.name for tool in await router.rank(request, tools, **options)]


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("will I get wet in Paris tomorrow?", "get_weather"),
        ("how many euros is 40 dollars", "convert_currency"),
        ("把这段话译成法语", "translate_text"),
        ("给采购部写一封邮件", "send_email"),
        ("重启服务器", "restart_server"),
    ],
)
async def test_a_tool_is_found_by_meaning_in_either_language(by_meaning, shop, request_text, expected):
    assert await names(by_meaning, request_text, shop, k=1) == [expected]
    assert ("multilingual" in by_meaning.method) != request_text.isascii()


@pytest.mark.parametrize("how", ["by_meaning", "by_keywords"])
@pytest.mark.parametrize(
    "pair",
    [
        {
            "check_stock": "Units of a product in the warehouse.",
            "get_product_info": "A product's name and price.",
        },
        {"check_availability": "Units left.", "product_info": "Product details and price."},
        {"query_inventory": "查询商品库存数量", "query_product": "查询商品的名称、价格和描述等基本信息"},
        {"查库存": "查询仓库里的数量", "查商品": "查询商品详情和价格。不要用于查库存。"},
    ],
)
def test_an_everyday_stock_question_picks_the_stock_tool(request, how, pair, shop, make_tools):
    router, (stock, product) = request.getfixturevalue(how), pair
    for tools in make_tools(pair), make_tools(pair) + shop[2:]:
        assert asyncio.run(names(router, "这个商品还有货吗", tools, k=1)) == [stock]
        assert asyncio.run(names(router, "这个商品多少钱", tools, k=1)) == [product]


async def test_a_wordy_part_does_not_crowd_out_a_brief_one(by_meaning, shop, make_tools):
    crowd = make_tools(
        {f"sales_report_{n}": f"Quarterly sales revenue report for region {n}." for n in range(8)}
    )
    request = "Build the quarterly sales revenue report for every region, then restart the server."
    found = await names(by_meaning, request, shop + crowd, k=3)
    assert "restart_server" in found
    assert any(name.startswith("sales_report") for name in found)


async def test_each_step_of_a_chinese_request_gets_its_tool(by_meaning, shop):
    found = await names(by_meaning, "查一下华东的订单，然后导出成Excel，并发邮件给经理", shop, k=3)
    assert set(found) == {"query_orders", "export_excel", "send_email"}


async def test_common_chinese_words_find_english_tools_with_no_model(by_keywords, shop):
    assert set(await names(by_keywords, "查一下订单，然后发邮件给经理", shop, k=2)) == {
        "query_orders",
        "send_email",
    }


async def test_only_enabled_and_allowed_tools_are_ranked(by_keywords, shop):
    tools = [replace(tool, enabled=tool.name != "refund_order") for tool in shop]
    allowed = {"refund_order", "send_email", "get_weather"}
    assert set(await names(by_keywords, "refund the order", tools, allowed=allowed)) == allowed - {
        "refund_order"
    }
    assert await names(by_keywords, "refund the order", tools, allowed=()) == []


async def test_an_allowed_tool_is_found_behind_hundreds_of_better_ones(by_keywords, shop, make_tools):
    tools = make_tools({f"refund_{n}": "Refund an order." for n in range(300)}) + shop
    assert await names(by_keywords, "refund an order", tools, allowed={"query_orders"}) == ["query_orders"]


async def test_what_a_tool_is_not_for_does_not_draw_requests(by_keywords, make_tools):
    tools = make_tools(
        {"first": "Details. Do not use for invoices or invoice totals.", "second": "Reads an invoice."}
    )
    assert await names(by_keywords, "invoice totals", tools, k=1) == ["second"]


async def test_nested_parameters_and_enums_are_searched(by_keywords, shop):
    schema = {"$defs": {"Spec": {"properties": {"kind": {"anyOf": [{"enum": ["barcode"]}, True]}}}}}
    tools = [*shop, Tool(name="render", handler=dict, parameters=schema)]
    assert await names(by_keywords, "a barcode", tools, k=1) == ["render"]


async def test_the_end_of_a_very_long_request_is_heard(by_keywords, shop):
    request = "A pasted line of some log. " * 200_000 + "Please restart the server."
    explained = await by_keywords.explain(request, shop)
    assert explained.tools[0].name == "restart_server"
    assert sum(len(part.text) for part in explained.parts) <= 2000


@pytest.mark.parametrize("text", ["?!", "\ud800 \x00", "😀", "the"])
async def test_odd_requests_and_tools_do_not_break_a_search(by_meaning, make_tools, text):
    tools = make_tools({"_": "", "a": text})
    assert set(await names(by_meaning, text, tools)) == {"_", "a"}
    assert await names(by_meaning, text, tools[:1]) == ["_"]


async def test_nothing_is_found_without_a_request_or_tools(by_keywords, shop):
    assert await names(by_keywords, " \n", shop) == []
    assert await names(by_keywords, "refund", []) == []
    assert await names(by_keywords, "refund", shop, k=0) == []


async def test_intent_settles_a_tie(by_keywords):
    tools = [
        Tool(name=name, description="Tickets.", risk=risk, handler=dict)
        for name, risk in [("aa", "L0"), ("bb", "L1")]
    ]
    assert await names(by_keywords, "cancel the ticket", tools) == ["bb", "aa"]
    assert await names(by_keywords, "show the ticket", tools) == ["aa", "bb"]


async def test_intent_never_changes_which_tools_are_found(by_keywords, shop, monkeypatch):
    before = await names(by_keywords, "show the refund of an order", shop, k=2)
    monkeypatch.setattr(router_module, "INTENT", 1000)
    after = await names(by_keywords, "show the refund of an order", shop, k=2)
    assert before[0] == "refund_order" and after == before[::-1]


async def test_an_explanation_gives_parts_intents_and_the_same_ranking(by_keywords, shop):
    tools = [replace(tool, category="finance") if tool.name == "refund_order" else tool for tool in shop]
    request = "Refund order 7. Analyse the weather forecast, then send an email to ops."
    explained = await by_keywords.explain(request, tools, 3)
    assert [part.intent for part in explained.parts] == ["finance", "analysis", "action"]
    assert {tool.name: tool.part for tool in explained.tools} == {
        "refund_order": 0,
        "get_weather": 1,
        "send_email": 2,
    }
    assert [tool.name for tool in explained.tools] == await names(by_keywords, request, tools, k=3)
    assert explained.method == "keywords only"


async def test_lookalikes_are_reported_once_and_others_not_at_all(by_meaning, by_keywords, shop, make_tools):
    tools = shop + make_tools({"send_emails": "Sends an email to the recipient."})
    for router in by_meaning, by_keywords:
        [(first, second, alike)] = await router.confusable(tools)
        assert (first.name, second.name) == ("send_email", "send_emails")
        assert 0.7 < alike <= 1
