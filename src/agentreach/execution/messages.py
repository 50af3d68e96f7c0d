"""Holding an outgoing message to the journal, as an answer is: back to the model once, then to a person."""

from agentreach.core.calls import CallState
from agentreach.core.errors import ToolError
from agentreach.core.state import TaskState
from agentreach.core.views import readable
from agentreach.execution.invocation import Invocation
from agentreach.grounding.check import message_in
from agentreach.grounding.record import UNVERIFIED
from agentreach.i18n import joined, phrase
from agentreach.policy.proposal import Verdict
from agentreach.registry.task_tools import TaskTool


async def with_message_checked(invocation: Invocation, verdict: Verdict) -> Verdict:
    """Policy's verdict on a write, made stricter if the model's text states what has no source."""
    call, tool = invocation.call, invocation.tool
    was_allowed = call.attempts or call.approval or (call.part_of and call.part_of.approval)
    if invocation.check_message is None or not tool.writes or was_allowed or isinstance(tool, TaskTool):
        return verdict
    # As written: what a handle brings is a result, and needs no check.
    written = readable(call.arguments)
    arguments = written if isinstance(written, dict) else invocation.arguments.checked
    text = message_in(tool.name, tool.description, arguments, tool.message_arguments)
    checked = await invocation.check_message(text) if text else None
    if checked is None or not checked.unverified:
        return verdict
    if not _was_returned(invocation.state, call):
        advice = phrase("message.send_again")
        raise ToolError(
            phrase("message.not_sent", feedback=checked.feedback(), advice=advice), code=UNVERIFIED
        )
    reason = phrase("message.unsupported", quoted=checked.quoted("value", "action"))
    if verdict.decision != "run":
        return Verdict(verdict.decision, verdict.rule, joined([reason, verdict.reason]))
    return Verdict("approve" if invocation.state.overseer == "approver" else "confirm", UNVERIFIED, reason)


def _was_returned(state: TaskState, call: CallState) -> bool:
    """Whether the model's last turn that used this tool had a message sent back."""
    for turn in reversed(state.turns[:-1]):
        if outcomes := [it.outcome for it in turn.calls if it.tool == call.tool]:
            return any(it and it.code == UNVERIFIED for it in outcomes)
    return False
