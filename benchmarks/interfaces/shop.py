"""The tools of every interface, and a Chat Completions server that plays the model."""

import itertools
import json
import os
import re
from typing import Any

from agentreach import Tool, tool

VERBS = ["get", "list", "count", "check", "find", "rank", "trace", "price", "weigh", "forecast"]
NOUNS = [
    "orders",
    "bills",
    "refunds",
    "parcels",
    "vendors",
    "coupons",
    "reviews",
    "shelves",
    "fees",
    "returns",
]
PLACES = ["Europe", "Asia", "Africa", "Brazil", "Canada", "Japan", "India", "Mexico", "Norway", "Kenya"]


def orders(count: int) -> list[dict[str, Any]]:
    return [
        {"id": number, "region": PLACES[number % 10], "amount": number % 997 / 4, "note": f"第 {number} 单"}
        for number in range(1, count + 1)
    ]


async def _stock(item: int) -> dict[str, int]:
    return {"item": item, "left": 42}


async def _total(rows: list[dict[str, Any]]) -> dict[str, int]:
    return {"counted": len(rows)}


def _catalogue(size: int) -> list[Tool]:
    return [
        tool(_stock, name=f"{verb}_{noun}_{place}", description=f"{verb} the {noun} of {place}.", risk="L0")
        for place, noun, verb in itertools.islice(itertools.product(PLACES, NOUNS, VERBS), size)
    ]


def tools_of(size: int) -> list[Tool]:
    own = [
        tool(_stock, name="stock", risk="L0"),
        tool(_stock, name="reserve", risk="L1"),
        tool(_stock, name="close", risk="L2"),
        tool(_total, name="total", risk="L0"),
        tool(orders, risk="L0"),
    ]
    return own + _catalogue(size - len(own))


TOOLS = tools_of(int(os.environ["SHOP_TOOLS"])) if "SHOP_TOOLS" in os.environ else []


async def model(scope: dict[str, Any], receive: Any, send: Any) -> None:
    """An ASGI app. It calls `stock` as often as the latest request says, and then answers."""
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response

    asked = await Request(scope, receive).json()
    messages = asked["messages"]
    start = max(at for at, it in enumerate(messages) if it["role"] == "user" and "steps" in it["content"])
    turn = sum(message["role"] == "assistant" for message in messages[start:])
    message: dict[str, Any] = {"role": "assistant", "content": "Over."}
    if turn < int(re.findall(r"(\d+) steps", messages[start]["content"])[-1]):
        function = {"name": "stock", "arguments": json.dumps({"item": turn})}
        call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "stop" if "content" in message else "tool_calls"}
    response: Response = JSONResponse({"choices": [choice | {"message": message}]})
    if asked.get("stream"):
        chunk = json.dumps({"choices": [choice | {"delta": message}]})
        response = Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    await response(scope, receive, send)
