"""A shop with a tool for each thing that the console shows, and a model that does as the request says."""

import json
from typing import Literal

from agentreach import Agent, Tool, ToolError, tool
from agentreach.core.messages import UserMessage
from agentreach.testing import ScriptedModel, call


def plan(*turns):
    """A request whose turns the model plays: `[tool, arguments]` for a call, and text for the answer."""
    return json.dumps(turns, ensure_ascii=False)


def _play(request):
    messages = request.messages
    lines = {at: it.text.splitlines()[-1] for at, it in enumerate(messages) if isinstance(it, UserMessage)}
    start = max(at for at, line in lines.items() if line.startswith("["))
    turns = json.loads(lines[start])
    turn = turns[min(sum(hasattr(it, "calls") for it in messages[start:]), len(turns) - 1)]
    return turn.replace("MADE_UP", "98,765") if isinstance(turn, str) else call(turn[0], **turn[1])


def model():
    return ScriptedModel(*[_play] * 20)


class Shop:
    def __init__(self):
        self.writes, self.stock = [], 12

    def tools(self):
        @tool(risk="L0", purpose="Sales figures for reports")
        async def query_orders(region: Literal["East", "South"] = "East", count: int = 120) -> list[dict]:
            """List the orders of a region."""
            return [{"id": number, "region": region, "amount": number * 7} for number in range(1, count + 1)]

        async def restore(result):
            self.stock = result["before"]

        @tool(risk="L2", preview=lambda quantity: {"before": self.stock, "after": quantity}, undo=restore)
        async def set_stock(quantity: int, note: str = "", tags: list[str] | None = None) -> dict:
            """Change the stock."""
            self.writes.append(("set_stock", quantity, note))
            before, self.stock = self.stock, quantity
            return {"before": before, "after": quantity}

        @tool(risk="L1", requires=["query_orders"])
        async def send_report(to: str) -> str:
            """Send the report."""
            return "sent"

        @tool(risk="L1")
        async def pay_supplier(amount: int) -> str:
            """Pay a supplier."""
            self.writes.append(("pay_supplier", amount))
            raise ConnectionResetError("The bank hung up.")

        async def echo(**given):
            return [given]

        async def fail():
            raise ToolError("The catalogue has no prices.")

        return [
            *(query_orders, set_stock, send_report, pay_supplier),
            Tool(name="echo", handler=echo, risk="L0"),
            Tool(name="read_catalogue", handler=fail, risk="L0"),
            Tool(name="read_payroll", handler=echo, risk="L0", roles=["finance"]),
            *(Tool(name="prices/查询", handler=echo, risk="L0", version=version) for version in "12"),
            Agent(name="analyst", description="Looks into orders.", tools=["query_orders"]),
        ]
