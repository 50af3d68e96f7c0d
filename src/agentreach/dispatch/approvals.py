"""What an approval allows: the call as it was asked, as it was edited, or the first part of its batch."""

from typing import Any

from agentreach.core.calls import CallState
from agentreach.core.errors import ReachError
from agentreach.core.events import Call, WaitSettled
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.execution.explain import Explanation, try_call
from agentreach.execution.pipeline import Pipeline
from agentreach.execution.stages.resolve import parse_arguments
from agentreach.i18n import phrase
from agentreach.results import references
from agentreach.toolkit.table import Table


async def approve(
    pipeline: Pipeline, state: TaskState, wait: Wait, settled: WaitSettled, value: Any
) -> Call | None:
    """Writes into `settled` what it binds, and returns the rest of a batch. It changes `state`, a copy."""
    assert wait.call_id is not None
    call, rest = state.calls[wait.call_id], None
    call.approval = None  # this one takes the place of a requester's, which was not enough
    if settled.decision == "approve" and value is None:
        settled.binding, settled.records = wait.binding, wait.records or 0
        return None
    if settled.decision == "approve":
        if not isinstance(value, dict) or call.call.undoes:
            raise ReachError(phrase("approval.edit_shape"))
        call.arguments, call.part, settled.value = value, None, value
    else:
        whole = await _checked(pipeline, state, call.id)
        if whole.binding != wait.binding:
            raise ReachError(phrase("approval.referents_changed"))
        name, size = _batch_of(whole)
        if type(value) is not int or not 0 < value < size:
            raise ReachError(phrase("approval.part_size", size=size, name=name, most=size - 1))
        if _is_counted_on(state, call):
            raise ReachError(phrase("approval.split_misleads"))
        start = call.part[1] if call.part else 0
        call.part = settled.part = (name, start, start + value)
        arguments = parse_arguments(call.arguments)
        rest = Call(
            "",
            call.tool,
            call.contract,
            arguments,
            call.risk,
            chained=True,
            part=(name, start + value, start + size),
        )
    trial = await _checked(pipeline, state, call.id)
    settled.binding, settled.records = trial.binding, trial.records
    return rest


async def _checked(pipeline: Pipeline, state: TaskState, call_id: str) -> Explanation:
    """The tool's hooks run as they would for the requester, and not with the approver's context variables."""
    trial = await pipeline.services.callers.start(state, try_call(pipeline, state, call_id))
    if trial.verdict.decision == "deny":
        raise ReachError(phrase("approval.refused", reason=trial.verdict.reason))
    return trial


def _is_counted_on(state: TaskState, call: CallState) -> bool:
    """Each part takes a handle, so the results still to come would have other numbers."""
    calls = call.turn.calls
    later = [set(references.mentioned(str(other.arguments))) for other in calls[calls.index(call) + 1 :]]
    numbered = set[str]().union(*later) - {references.PREVIOUS}
    return bool(numbered - state.handles.keys() or (later and references.PREVIOUS in later[0]))


def _batch_of(trial: Explanation) -> tuple[str, int]:
    lists = {name: len(value) for name, value in trial.values.items() if isinstance(value, list | Table)}
    # Of several lists, the batch is the one that has an item for each record.
    batches = [
        item for item in lists.items() if item[1] > 1 and (len(lists) == 1 or item[1] == trial.records)
    ]
    if len(batches) != 1:
        raise ReachError(phrase("approval.no_list"))
    return batches[0]
