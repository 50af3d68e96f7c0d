"""The ways in which people write a handler. Every hint in this file is a string."""

from __future__ import annotations

import functools

from agentreach import Tool, tool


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
