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

OVER, FAILED = "Over.", "Failed:"
_FAILURE = re.compile(r'status"?:"?(?!success)\w')

Step = tuple[str, dict[str, Any]]  # a tool, and its arguments


def request_for(steps: list[Step]) -> str:
    return f"Take these steps: {json.dumps(steps)}"


def orders(count: int) -> list[dict[str, Any]]:
    return [
        {"id": number, "region": PLACES[number % 10], "amount": number % 997 / 4, "note": f"第 {number} 单"}
        for number in range(1, count + 1)
    ]


def customers(count: int) -> list[dict[str, Any]]:
    return [{"id": number, "mail": f"buyer{number}@shop.test"} for number in range(1, count + 1)]


async def _refund(item: int, amount: float) -> dict[str, int]:
    return await _stock(item)


async def _notify(to: list[str]) -> str:
    return "sent"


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
        tool(customers, risk="L0"),
        tool(_refund, name="refund", risk="L2"),
        tool(_notify, name="notify", risk="L1", destinations=["to"]),
    ]
    return own + _catalogue(size - len(own))


TOOLS = tools_of(int(os.environ["SHOP_TOOLS"])) if "SHOP_TOOLS" in os.environ else []


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def _reply_to(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """The next of the steps that the latest request lists, or of as many calls of `stock` as it says."""
    start = max(at for at, it in enumerate(messages) if it["role"] == "user" and "steps" in _text_of(it))
    request = _text_of(messages[start])
    if counts := re.findall(r"(\d+) steps", request):
        steps = [("stock", {"item": item}) for item in range(int(counts[-1]))]
    else:
        steps, _ = json.JSONDecoder().raw_decode(request.partition("steps: ")[2])
    turn = sum(message["role"] == "assistant" for message in messages[start:])
    if messages[-1]["role"] == "tool" and _FAILURE.search(outcome := _text_of(messages[-1])):
        return {"role": "assistant", "content": f"{FAILED} {outcome}"}
    if turn >= len(steps):
        return {"role": "assistant", "content": OVER}
    function = {"name": steps[turn][0], "arguments": json.dumps(steps[turn][1])}
    call = {"index": 0, "id": f"call_{turn}", "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}


async def model(scope: dict[str, Any], receive: Any, send: Any) -> None:
    """An ASGI app."""
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response

    asked = await Request(scope, receive).json()
    message = _reply_to(asked["messages"])
    choice = {"index": 0, "finish_reason": "stop" if "content" in message else "tool_calls"}
    response: Response = JSONResponse({"choices": [choice | {"message": message}]})
    if asked.get("stream"):
        chunk = json.dumps({"choices": [choice | {"delta": message}]})
        response = Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    await response(scope, receive, send)
