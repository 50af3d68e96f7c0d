"""The prepared turns of `reach demo --scripted`. Every figure in them is read from a real result."""

from typing import Any

from agentreach.core.codec import decode
from agentreach.core.messages import RawCall, ToolMessage, UserMessage
from agentreach.models.base import ModelError, ModelRequest
from agentreach.testing import ScriptedModel, call

REQUEST = (
    "Export all orders to Excel and mail them to ops. Then add 50 to the product that is lowest in stock."
)

_MAX_TURNS = 7  # five calls and the answer, which may be sent back once


def scripted_model() -> ScriptedModel:
    return ScriptedModel(*[_next_turn] * _MAX_TURNS)


def _next_turn(request: ModelRequest) -> RawCall | str:
    if not (isinstance(first := request.messages[0], UserMessage) and first.text.endswith(REQUEST)):
        raise ModelError(
            "The demo's script knows one request alone. Give --model, or run `reach demo TASK`.", "rejected"
        )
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
