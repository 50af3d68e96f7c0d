"""Asking the person at the client to confirm a call, through elicitation.

The answer comes from the client's program, so it counts only where the caller has the right to settle.
It is the requester's word alone, whatever roles they hold: an approver decides somewhere else.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server import ServerRequestContext

from agentreach.core.errors import AlreadySettled
from agentreach.core.principal import Principal
from agentreach.core.waits import Wait
from agentreach.i18n import phrase
from agentreach.reach import Reach
from agentreach.server.mcp.caller import McpCaller
from agentreach.text import waits as wait_words
from agentreach.text.printable import printable

MAX_CHARACTERS = 20_000
INPUT_KEY = "approval"
# A box to tick, because some clients accept a form with no fields on their own.
FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}


def is_theirs(wait: Wait, caller: McpCaller) -> bool:
    return caller.may_confirm and (wait.kind, wait.settler) == ("approval", "requester")


def question(batch: Sequence[Wait], context: ServerRequestContext[Any]) -> str | None:
    """None if the client has no forms, or the calls are too long for one. Nobody approves half a card."""
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    if modes is None or (modes.form is None and modes.url is not None):
        return None
    lines = [wait_words.headline_of_all(batch)] if len(batch) > 1 else []
    for wait in batch:
        lines.append(wait_words.confirmation(wait))
        if wait.records and wait.records > 1:
            lines.append(phrase("wait.records_changed", count=wait.records))
        lines += [f"{label}: {_shown(value)}" for label, value in wait_words.sections(wait)]
    text = "\n\n".join(lines)
    return text if len(text) <= MAX_CHARACTERS else None


def input_required(text: str, state: str) -> types.InputRequiredResult:
    """The server seals the state, and binds it to the caller and to the request."""
    form = types.ElicitRequestFormParams(message=text, requested_schema=FORM)
    return types.InputRequiredResult(
        input_requests={INPUT_KEY: types.ElicitRequest(params=form)}, request_state=state
    )


async def settle(reach: Reach, batch: Sequence[Wait], answer: types.ElicitResult) -> bool:
    """False if the form was only closed, which leaves the call waiting."""
    ticked = (answer.content or {}).get("approve") if answer.action == "accept" else None
    if answer.action != "decline" and not isinstance(ticked, bool):
        return False
    with suppress(AlreadySettled):  # whoever was first has decided
        calls = dict.fromkeys(wait.id for wait in batch)
        await reach.decide(calls, "approve" if ticked else "deny", principal=Principal(batch[0].requested_by))
    return True


def _shown(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False, indent=2)[: MAX_CHARACTERS + 1])
