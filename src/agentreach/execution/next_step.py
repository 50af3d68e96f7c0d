"""What a call does next, and what follows an attempt: pure functions of its state and its tool.

A write that may have happened is attempted again only if its tool is idempotent, its contract is unchanged
and no earlier attempt is still alive. Any other doubt goes to the tool's `reconcile` hook, or to a person.
"""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from agentreach.core.calls import CallState
from agentreach.core.events import Host
from agentreach.core.outcome import Outcome
from agentreach.i18n import phrase
from agentreach.toolkit.tools import Tool

FIRST_BACKOFF_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 60
_DIVERTING = ("circuit_open", "rate_limited", "tool_busy", "exception", "invalid_result")

CallStep = Literal[
    "collect_child", "mark_interrupted", "settle_doubt", "skip", "ask_for_takeover", "refuse", "attempt"
]


@dataclass(slots=True)
class FinishCall:
    pass


@dataclass(slots=True)
class Retry:
    """Wait for `after_seconds`, as the upstream asked, and for a random part of `backoff_seconds`."""

    after_seconds: float
    backoff_seconds: float


@dataclass(slots=True)
class LeaveOpen:
    """Record the failure. `next_step` decides the rest, perhaps on another worker."""

    outcome: Outcome


@dataclass(slots=True)
class FallBack:
    tool: str


def next_step(
    call: CallState, tool: Tool | None, *, has_allowance: bool, is_attempt_alive: bool
) -> CallStep | None:
    """None if the call has ended, waits, or needs an attempt that its task has no allowance for."""
    if call.outcome or call.wait:
        return None
    if call.child:
        return "collect_child"
    if call.running:  # its worker died
        return "mark_interrupted"
    if call.in_doubt and (is_attempt_alive or not has_allowance or not _is_safe_to_repeat(call, tool)):
        return "settle_doubt"
    if _follows_failure(call):
        return "skip"
    if not has_allowance:
        return None
    if has_changed(call, tool):
        return "ask_for_takeover"
    return "attempt" if tool else "refuse"


def after_attempt(
    call: CallState, tool: Tool, outcome: Outcome, *, retry_after_seconds: float, is_stopping: bool
) -> FinishCall | Retry | LeaveOpen | FallBack:
    """`call` does not have the outcome folded in yet. A stage's refusal counts as an attempt here."""
    if outcome.succeeded:
        return FinishCall()
    if outcome.code == "interrupted" and is_stopping:
        return LeaveOpen(outcome)
    may_retry = tool.repeatable and outcome.retryable and call.failures < tool.retries
    if may_retry and retry_after_seconds <= MAX_RETRY_AFTER_SECONDS:
        backoff = FIRST_BACKOFF_SECONDS * 2 ** min(call.failures, 10)
        return Retry(retry_after_seconds, min(backoff, MAX_BACKOFF_SECONDS))
    if outcome.status == "unknown":
        return LeaveOpen(replace(outcome, retryable=False))
    if call.in_doubt:
        message = phrase("call.earlier_in_doubt", error=outcome.message)
        return LeaveOpen(Outcome("unknown", outcome.code, message, source=outcome.source))
    if tool.fallback and (outcome.retryable or outcome.code in _DIVERTING):
        return FallBack(tool.fallback)
    return FinishCall()


def needs_host(step: CallStep | None, host: Host) -> bool:
    """Whether this step of a hosted call takes the tool's code, which only its agent has."""
    return step in ("attempt", "ask_for_takeover", "refuse") or (step == "settle_doubt" and host.reconciles)


def has_changed(call: CallState, tool: Tool | None) -> bool:
    """Whether the tool has lost the contract that the call was written for."""
    if not call.contract:
        return False
    return tool is None or (tool.contract_hash != call.contract and not call.call.undoes)


def _is_safe_to_repeat(call: CallState, tool: Tool | None) -> bool:
    is_retryable = call.last_failure is not None and call.last_failure.retryable
    return is_retryable and tool is not None and tool.idempotent and not has_changed(call, tool)


def _follows_failure(call: CallState) -> bool:
    before = call.before() if call.call.chained else None
    return before is not None and before.outcome is not None and not (before.succeeded or before.rehearsed)
