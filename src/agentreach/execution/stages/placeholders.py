"""The stage that keeps a write from running on values that scrubbing has altered.

"[redacted]" in an argument may also be the caller's own word. It counts as ours only if the journal
shows that a credential was taken out of something that the caller could have copied it from, or if
it stands under a key such as "password", where every view of a call puts it.
"""

from contextlib import suppress

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound, ToolError
from agentreach.core.masking import HIDDEN, holds_mask
from agentreach.core.state import TaskState
from agentreach.execution.attempt import CALLBACK_TOOL
from agentreach.execution.invocation import AttemptResult, Invocation, Proceed, StageResult
from agentreach.i18n import joined, phrase
from agentreach.results import references
from agentreach.store import journal, sessions
from agentreach.store.database import Transaction

_MAX_EARLIER_TASKS = 100


async def refuse_scrubbed(invocation: Invocation, proceed: Proceed) -> StageResult:
    call = invocation.call
    if not invocation.tool.may_write:
        step = await proceed(invocation)
        return _with_notice(step) if call.call.redacted else step
    # An undo and a retry have the arguments of a write that has passed here.
    if not (call.call.undoes or call.attempts):
        await _check_arguments(invocation)
    return await proceed(invocation)


def refuse_scrubbed_result(original: CallState) -> None:
    """For an undo, which may write back what the call returned."""
    if original.stored and original.stored.is_scrubbed:
        raise _refusal("result", phrase("credential.undo_by_hand"))


def _refusal(name: str, advice: str) -> ToolError:
    message = phrase("credential.not_run", name=name, hidden=HIDDEN, advice=advice)
    return ToolError(message, code="credential_in_arguments")


def _with_notice(step: StageResult) -> StageResult:
    if isinstance(step, AttemptResult):
        notice = phrase("credential.in_arguments", hidden=HIDDEN)
        step.outcome = replace(step.outcome, message=joined([step.outcome.message, notice]))
    return step


async def _check_arguments(invocation: Invocation) -> None:
    signature = invocation.tool.signature
    for name, value in invocation.arguments.checked.items():
        written = codec.to_text({name: value})
        is_by_handle = name in signature.tables or name in signature.table_lists or name in signature.files
        sources = await _sources(invocation, written) if is_by_handle else []
        if HIDDEN in written or any(call.stored and call.stored.has_placeholder for call in sources):
            sources += await _sources(invocation, str(invocation.call.arguments))
            if any(map(_call_was_scrubbed, sources)) or await _follows_scrubbing(invocation):
                raise _refusal(codec.clip(name, 100), phrase("credential.leave_out"))
        if HIDDEN in written and holds_mask({name: value}):
            message = phrase("credential.masked", name=codec.clip(name, 100), hidden=HIDDEN)
            raise ToolError(message, code="credential_in_arguments")


async def _sources(invocation: Invocation, written: str) -> list[CallState]:
    calls = []
    for handle in set(references.mentioned(written)):
        with suppress(NotFound):  # text that only looks like a handle
            calls.append((await invocation.services.results.call_with(invocation.state, handle))[1])
    return calls


async def _follows_scrubbing(invocation: Invocation) -> bool:
    state = invocation.state
    if _task_was_scrubbed(state):
        return True
    if (session := state.session_key) is None:
        return False

    def look_back(tx: Transaction) -> bool:
        earlier = {state.root, *sessions.ended_tasks(tx, session, _MAX_EARLIER_TASKS)}
        return any(_task_was_scrubbed(journal.load(tx, task_id)) for task_id in earlier - {state.id})

    return await invocation.services.store.db.scan(look_back)


def _task_was_scrubbed(state: TaskState) -> bool:
    started = state.started
    # An event is scrubbed when it arrives, before it has a task.
    if started.redacted or (started.trigger and HIDDEN.encode() in codec.encode(started.data)):
        return True
    return any(map(_call_was_scrubbed, state.calls.values()))


def _call_was_scrubbed(call: CallState) -> bool:
    """A message may quote the placeholder too. An agent's answer and a callback come scrubbed."""
    if call.call.redacted or (call.stored and call.stored.is_scrubbed):
        return True
    if call.outcome and HIDDEN in call.outcome.message:
        return True
    comes_scrubbed = call.child or call.tool == CALLBACK_TOOL
    return bool(comes_scrubbed and call.stored and call.stored.has_placeholder)
