from agentreach import Principal
from agentreach.testing import call
from tests.registry.shop import found, manager, plain, shop
from tests.support.tasks import endings, offered, told


async def test_a_question_about_stock_finds_the_stock_tool_before_product_info(open_reach):
    reach = await open_reach([call("get_stock"), "有货。"], shop())
    assert endings(await reach.run("这个商品还有货吗")) == [("get_stock", "success")]
    assert offered(reach, 0)[0] == "get_stock"
    assert await found(reach, "这个商品的价格和规格", 1) == ["get_product_info"]


async def test_a_prerequisite_comes_along_and_must_be_called_first(open_reach):
    tools = shop(adjust_ads={"requires": ["convert_currency"], "risk": "L1"})
    reach = await open_reach(
        [call("adjust_ads"), call("convert_currency"), call("adjust_ads"), "Done."], tools
    )
    assert "convert_currency" not in await found(reach, "Adjust the advertising keywords")
    task = await reach.run("Adjust the advertising keywords")
    assert offered(reach, 0)[:2] == ["convert_currency", "adjust_ads"]
    assert [entry.code for entry in task.receipt] == ["prerequisite_missing", "ok", "ok"]
    assert "Call convert_currency first" in told(reach)[0]["message"]


async def test_prerequisites_of_any_depth_and_breadth_come_in_order(open_reach):
    tools = [plain(f"t{n}", requires=[f"t{m}" for m in (n - 1, n - 2) if m >= 0]) for n in range(2000)]
    registry = (await open_reach(None, tools)).runtime.registry
    assert registry.with_prerequisites(["t1999", "t5"]) == [tool.name for tool in tools]


async def test_only_enabled_tools_that_the_principal_may_use_are_ranked(open_reach):
    reach = await open_reach(None, shop(refund_order={"roles": ["finance"]}))
    buyer, clerk = Principal("buyer"), Principal("clerk", ("finance",))
    assert "refund_order" not in await found(reach, "refund the order", 20, principal=buyer)
    explained = await manager(reach).find("refund the order", 20, principal=buyer)
    assert "refund_order" not in [tool.name for tool in explained.tools]
    assert await found(reach, "refund the order", 1, principal=clerk) == ["refund_order"]
    await manager(await open_reach(None, shop())).disable("refund_order")
    assert "refund_order" not in await found(reach, "refund the order", 20, principal=clerk)


async def test_the_model_can_search_again_in_its_own_words(open_reach):
    script = [call("find_tools", query="create a support ticket"), call("create_ticket"), "Done."]
    reach = await open_reach(script, shop())
    task = await reach.run("My printer is on fire")
    assert "create_ticket" not in offered(reach, 0)
    assert "create_ticket" in offered(reach, 1)
    assert endings(task)[-1] == ("create_ticket", "success")
    [pick] = (await manager(reach).stats()).wrong_picks
    assert (pick.request, pick.picked, pick.instead) == ("My printer is on fire", None, "create_ticket")
