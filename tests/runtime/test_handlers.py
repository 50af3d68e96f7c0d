"""The ways in which people write a handler. Every hint in this file is a string."""

from __future__ import annotations

import functools

import pytest
from pydantic import BaseModel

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


async def test_hints_may_name_types_that_are_local_to_a_function(open_reach):
    from agentreach import Table, ToolContext

    class Order(BaseModel):
        sku: str

    @tool(risk="L0")
    def place(order: Order, rows: Table, context: ToolContext) -> str:
        return f"{order.sku} {len(rows)} {context.call_id}"

    task = await (await open_reach(tools=[place])).call("place", {"order": {"sku": "TEA"}, "rows": [{}]})
    assert task.result == "TEA 1 c1"


async def test_a_decorator_that_is_a_class_keeps_the_hints_and_the_description(open_reach):
    class Logged:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        def __call__(self, *args, **kwargs):
            return self.__wrapped__(*args, **kwargs)

    @tool(risk="L0")
    @Logged
    async def double(count: int) -> int:
        """Double a count."""
        return count * 2

    reach = await open_reach(tools=[double])
    assert (double.description, (await reach.call("double", {"count": 2})).result) == ("Double a count.", 4)
    assert (await reach.call("double", {"count": "x"})).outcome.code == "param_error"


async def test_keep_on_the_event_loop_is_an_error_that_names_the_mend(open_reach):
    from agentreach import ToolContext

    @tool(risk="L1")
    async def change(context: ToolContext) -> None:
        context.keep(b"before")

    reach = await open_reach(tools=[change])
    assert "asyncio.to_thread" in (await reach.call("change")).outcome.message
