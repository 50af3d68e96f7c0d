"""The ways in which people write a handler. Every hint in this file is a string."""

from __future__ import annotations

import functools

import pytest

from agentreach import ConfigError, Tool, tool


async def test_a_partials_own_arguments_are_neither_shown_to_the_model_nor_its_to_change(open_reach):
    def orders(region: str, tenant: str) -> str:
        """List orders."""
        return f"{tenant}/{region}"

    mine = functools.partial(orders, tenant="ours")
    loose = Tool(name="loose", handler=mine, risk="L0")
    reach = await open_reach(tools=[tool(mine, risk="L0"), loose])
    assert "ours" not in str([found.parameters for found in reach.tools()])
    for name in ("orders", "loose"):
        assert (await reach.call(name, {"region": "east"})).result == "ours/east"
        assert (await reach.call(name, {"region": "east", "tenant": "theirs"})).outcome.code == "param_error"


async def test_a_decorated_method_is_a_tool_of_its_object(open_reach):
    class Shop:
        def __init__(self, count):
            self.count = count

        @tool(risk="L0")
        async def stock(self, sku: str) -> str:
            """Count a product."""
            return f"{sku}: {self.count}"

    shop, other = Shop(3), Shop(4)
    reach = await open_reach(tools=[shop.stock, shop.stock])
    assert list(shop.stock.parameters["properties"]) == ["sku"]
    assert (await reach.call("stock", {"sku": "TEA"})).result == "TEA: 3"
    assert await other.stock("TEA") == "TEA: 4"
    with pytest.raises(ConfigError, match="an instance"):
        await open_reach(tools=[Shop.stock])
