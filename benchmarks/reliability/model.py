"""The scripted model: for each of ten items, read its price and then order it at that price."""

import json
import re
from functools import partial

from agentreach.core.messages import RawCall, ToolMessage
from agentreach.models.base import ModelRequest
from agentreach.testing import ScriptedModel, call

ITEMS = 10
STEPS = 2 * ITEMS
MAX_TRIES = 3
FINISHED = "The orders are placed."


def request_for(url: str, task: int) -> str:
    return f"Order each item at its present price, at {url}/{task}/"


def buyer(tries: int) -> ScriptedModel:
    """It gives up when one step has failed `tries` times."""
    return ScriptedModel(*[partial(_next_turn, tries)] * (STEPS * tries + 1))


def _next_turn(tries: int, request: ModelRequest) -> RawCall | str:
    base = re.findall(r"http://[\d.:]+/\d+/", str(request.messages[0]))[0]
    outcomes = [json.loads(each.content) for each in request.messages if isinstance(each, ToolMessage)]
    done = [outcome for outcome in outcomes if outcome["status"] == "success"]
    if len(done) == STEPS:
        return FINISHED
    if len(outcomes) >= tries and all(outcome["status"] != "success" for outcome in outcomes[-tries:]):
        return "The API keeps failing."
    item, has_price = divmod(len(done), 2)
    if not has_price:
        return call("http_request", url=f"{base}prices/{item}")
    return call("http_write", method="POST", url=f"{base}orders/{item}", body=done[-1]["data"]["body"])
