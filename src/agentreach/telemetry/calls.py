"""What the three views say of a call."""

from agentreach.core.calls import CallState
from agentreach.core.events import CallFinished
from agentreach.core.state import TaskState

NO_SUCH_TOOL = "(unknown)"


def tool_label(call: CallState) -> str:
    """A model can invent any number of names, and put anything in them. Only a real tool has a risk."""
    return call.tool if call.risk else NO_SUCH_TOOL


def call_ended_by(state: TaskState, event: CallFinished) -> CallState | None:
    """None if the call had its outcome already, so that the event changed nothing."""
    call = state.calls[event.call_id]
    return call if call.finished_at == event.at else None
