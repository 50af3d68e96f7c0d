import pytest

from agentreach.routing.examples import Example
from agentreach.routing.learning import keep


@pytest.fixture(params=["by_meaning", "by_keywords"])
def router(request):
    return request.getfixturevalue(request.param)


async def first(router, request, tools):
    return (await router.rank(request, tools, k=1))[0].name


async def test_a_team_s_own_words_are_learned_from_use(router, shop):
    assert await first(router, "kick the zebra box please", shop) != "restart_server"
    await router.learn([Example("kick the zebra box", "restart_server")])
    assert await first(router, "kick the zebra box please", shop) == "restart_server"
    assert await first(router, "refund an order", shop) == "refund_order"
    assert await first(router, "kick the zebra box", list(shop[1:])) == "restart_server"  # a new catalogue


async def test_a_correction_outweighs_the_description_and_past_calls(router, shop):
    await router.learn([Example(f"query orders {n}", "query_orders") for n in ["", 1, 2, 3, 4]])
    await router.learn([Example("query my orders", "track_shipment", correction=True)])
    assert await first(router, "query my orders", shop) == "track_shipment"
    assert await first(router, "query orders by region and date", shop) == "query_orders"


async def test_each_tool_of_a_request_is_credited_with_its_own_part(router, shop):
    request = "Export the penguin ledger to Excel, then email the walrus committee."
    await router.learn([Example(request, "export_excel"), Example(request, "send_email")])
    for words, right, wrong in [
        ("the penguin ledger", "export_excel", "send_email"),
        ("the walrus committee", "send_email", "export_excel"),
    ]:
        learned = {tool.name: tool.learned for tool in (await router.explain(words, shop, len(shop))).tools}
        assert learned[right] > 3 * learned[wrong]


async def test_the_best_described_tool_keeps_a_place_among_well_taught_ones(router, shop):
    request = "weather forecast"
    await router.learn(
        [Example(request, tool.name, correction=True) for tool in shop if tool.name != "get_weather"]
    )
    assert "get_weather" in [tool.name for tool in await router.rank(request, shop)]


async def test_examples_grant_nothing_and_their_text_is_not_shown_or_stored(
    by_meaning, default_settings, shop
):
    await by_meaning.learn([Example("refund the zanzibar account", "refund_order"), Example("x y", "gone")])
    assert "zanzibar" not in repr(await by_meaning.explain("refund the account", shop))
    assert not any(b"zanzibar" in file.read_bytes() for file in default_settings.cache.glob("*.db"))
    found = await by_meaning.rank("refund the zanzibar account", shop, allowed={"send_email"})
    assert [tool.name for tool in found] == ["send_email"]


async def test_an_example_pushed_out_by_newer_ones_is_forgotten(by_keywords, shop):
    await by_keywords.learn([Example("kick the zebra", "restart_server")])
    assert await first(by_keywords, "zebra", shop) == "restart_server"
    await by_keywords.learn([Example(f"bounce host {n}", "restart_server") for n in range(5)])
    assert await first(by_keywords, "zebra", shop) != "restart_server"


def test_five_are_kept_for_a_tool_and_corrections_stay_longest():
    kept = {}
    keep(kept, [Example("fixed", "t", correction=True), Example("fixed", "t"), Example(" ", "t")])
    keep(kept, [Example(f"call {n}", "t") for n in range(9)])
    assert [part for (part,) in kept["t"]] == ["fixed", "call 5", "call 6", "call 7", "call 8"]
