"""The prepared turns of `reach demo --scripted`. Every figure in them is read from a real result."""

from dataclasses import replace
from typing import Any

from agentreach.config import SCRIPTED_MODEL, SCRIPTED_REQUEST
from agentreach.core.codec import decode
from agentreach.core.messages import RawCall, Reply, ToolMessage, UserMessage
from agentreach.i18n import phrase
from agentreach.models.base import ModelError, ModelRequest
from agentreach.testing import ScriptedModel, call

REQUEST = SCRIPTED_REQUEST

_TURNS = 6  # five calls and the answer


class _DemoModel(ScriptedModel):
    name = SCRIPTED_MODEL

    async def reply(self, request: ModelRequest) -> Reply:
        """It plays from the latest request on, so the earlier turns of a conversation do not count."""
        place, asked = [(at, it) for at, it in enumerate(request.messages) if isinstance(it, UserMessage)][-1]
        if not asked.text.endswith(REQUEST):
            raise ModelError(phrase("demo.one_request", request=REQUEST), "rejected")
        return await super().reply(replace(request, messages=request.messages[place:]))


def scripted_model() -> ScriptedModel:
    return _DemoModel(*[_next_turn] * _TURNS)


def _next_turn(request: ModelRequest) -> RawCall | str:
    results = [decode(message.content) for message in request.messages if isinstance(message, ToolMessage)]
    match results:
        case [_, _, _, _, _]:
            return _answer(*results)
        case [*_, last] if last["status"] != "success":
            return f"I stopped, as a step did not succeed: {last['message']}"
        case []:
            return call("run_sql_query", sql="SELECT * FROM orders")
        case [orders]:
            return call("export_to_excel", rows=orders["handle"], filename="orders")
        case [_, workbook]:
            body = f"The workbook holds all {workbook['data']['rows']:,} orders."
            return call("send_email", to="ops", subject="Orders", body=body, attachments=[workbook["handle"]])
        case [_, _, _]:
            return call("run_sql_query", sql="SELECT product, quantity FROM stock ORDER BY quantity LIMIT 1")
    [lowest] = results[-1]["data"]
    return call("set_stock", product=lowest["product"], quantity=lowest["quantity"] + 50)


def _answer(_: Any, workbook: Any, mail: Any, __: Any, change: Any) -> str:
    [recipient] = mail["data"]["sent_to"]
    [attachment] = mail["data"]["attachments"]
    sent = f"I exported {workbook['data']['rows']:,} orders to {attachment} and mailed it to {recipient}."
    if change["status"] != "success":
        return f"{sent} The stock was not changed."
    return "{} I changed the stock of {product} from {before} to {after}.".format(sent, **change["data"])
