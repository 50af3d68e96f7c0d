"""What a task does next: a pure function of its state."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from agentreach.core.calls import CallState
from agentreach.core.principal import revoked_message
from agentreach.core.state import TaskState
from agentreach.core.views import plan_outcome
from agentreach.i18n import phrase

MAX_HOPS = 10


@dataclass(slots=True)
class ReceiveFiles:
    pass


@dataclass(slots=True)
class ReadData:
    pass


@dataclass(slots=True)
class AskModel:
    pass


@dataclass(slots=True)
class RunCalls:
    call_ids: list[str]  # side by side


@dataclass(slots=True)
class CheckAnswer:
    pass


@dataclass(slots=True)
class AskForTakeover:
    rule: str
    reason: str


@dataclass(slots=True)
class Pause:
    pass


@dataclass(slots=True)
class Finish:
    status: Literal["success", "failed", "cancelled"]
    result: object = None
    code: str = ""
    message: str = ""


Action = ReceiveFiles | ReadData | AskModel | RunCalls | CheckAnswer | AskForTakeover | Pause | Finish


def next_action(state: TaskState) -> Action | None:
    if state.status != "running":
        return None
    if state.cancelling:
        return Finish("cancelled")
    if any(wait.call_id is None for wait in state.waits.values()):
        return Pause()
    if state.started.hops and not (state.started.hops % MAX_HOPS or state.settled or state.started.parent):
        return AskForTakeover("trigger_loop", phrase("limit.hops", count=state.started.hops))
    if unfinished := state.unfinished():
        return _with_calls(state, unfinished)
    if state.started.plan is not None:
        return _after_plan(state)
    if state.started.principal.is_revoked:
        return Finish("failed", code="key_revoked", message=revoked_message(state.started.principal))
    if state.started.files and not state.uploads:
        return ReceiveFiles()
    if state.started.data is not None and not state.turns:
        return ReadData()
    if state.turns and not state.turns[-1].calls and not state.turns[-1].returned:
        return CheckAnswer()
    return _spent_cap(state) or AskModel()


def _with_calls(state: TaskState, unfinished: list[CallState]) -> Action:
    first, *later = unfinished
    ready = [call for call in (first, *takewhile(lambda call: call.call.joins, later)) if call.wait is None]
    if not ready:
        return Pause()
    most = state.started.limits.max_calls
    if state.spent.calls >= most and not any(call.running or call.in_doubt or call.child for call in ready):
        return AskForTakeover("max_calls", phrase("limit.calls", count=most))
    return RunCalls([call.id for call in ready])


def _after_plan(state: TaskState) -> Finish:
    outcome = plan_outcome(state)
    assert outcome is not None
    if outcome.succeeded or outcome.code == "dry_run":
        return Finish("success", outcome.summary if outcome.data is None else outcome.data)
    return Finish("failed", code=outcome.code, message=outcome.message)


def _spent_cap(state: TaskState) -> AskForTakeover | None:
    spent = state.spent
    limits = state.started.limits
    if state.turns and state.turns[-1].returned:
        return None  # putting an answer right is part of the round that gave it
    if spent.rounds >= limits.max_rounds:
        return AskForTakeover("max_rounds", phrase("limit.rounds", count=limits.max_rounds))
    if limits.max_tokens is not None and spent.tokens >= limits.max_tokens:
        return AskForTakeover(
            "max_tokens", phrase("limit.tokens", count=spent.tokens, limit=limits.max_tokens)
        )
    if spent.idle_rounds >= limits.max_idle_rounds:
        return AskForTakeover("no_progress", phrase("limit.idle", count=spent.idle_rounds))
    if spent.failed_rounds >= 2 * limits.max_idle_rounds:
        return AskForTakeover("no_progress", phrase("limit.failures", count=spent.failed_rounds))
    return None
