"""Settling waits. Each is settled once: the check and the events are one transaction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.cards import splittable
from agentreach.core.clock import JUMP_SECONDS
from agentreach.core.errors import AlreadySettled, Conflict, NotFound, ReachError
from agentreach.core.events import (
    ApprovalAdded,
    Call,
    CallFinished,
    CallsAdded,
    CancelRequested,
    Event,
    PreviewTaken,
    WaitOpened,
    WaitSettled,
)
from agentreach.core.masking import Scrubber
from agentreach.core.outcome import Outcome, denial
from agentreach.core.principal import APPROVER, Principal
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.core.views import timestamp
from agentreach.core.waits import DECISIONS, Wait, new_wait_id, task_of
from agentreach.core.zones import local_time
from agentreach.dispatch import edits, looks
from agentreach.execution import befores
from agentreach.execution.attempt_results import bodies, finished, given_value
from agentreach.execution.explain import CallTrial, try_call
from agentreach.execution.invocation import AttemptResult
from agentreach.execution.late_results import life_of_attempt
from agentreach.execution.pipeline import Pipeline
from agentreach.execution.stages.resolve import parse_arguments
from agentreach.i18n import phrase
from agentreach.policy import access, approvers
from agentreach.policy.policy import barred
from agentreach.policy.rights import shown_by
from agentreach.registry.registry import Registry
from agentreach.results import references
from agentreach.store import listing
from agentreach.store.nodes import LIVING
from agentreach.store.store import Amendment, Store
from agentreach.text import waits as wait_words
from agentreach.text.receipts import without_advice


class Decision(NamedTuple):
    wait_id: str
    decision: str
    value: Any = None  # plain JSON
    seen: str | None = None  # from the card that showed the call; else the wait itself was seen


@dataclass
class Settler:
    _store: Store
    _app: str
    _pipeline: Pipeline
    _scrubber: Scrubber

    async def settle(self, decisions: Sequence[Decision], by: Principal) -> TaskState:
        """All of them or none. They are about different waits of one task."""
        state = await self.task_with(decisions[0].wait_id, by)
        await self._pipeline.services.registry.refresh()
        prepared = [await self._prepare(state, decision, by) for decision in decisions]

        def decide(state: TaskState) -> Sequence[Event]:
            return [*shown_by(by, state), *(event for amendment, _ in prepared for event in amendment(state))]

        results = {call_id: body for _, results in prepared for call_id, body in (results or {}).items()}
        return await self._store.amend(state.id, decide, results)

    async def _prepare(
        self, state: TaskState, given: Decision, by: Principal
    ) -> tuple[Amendment, Mapping[str, bytes] | None]:
        """Checks a decision. Returns what gives its events in the transaction, and any result to store."""
        wait_id, decision, value, seen = given
        access.check_sees_waits(by, state, self._app, wait_id)
        if (wait := state.waits.get(wait_id)) is None:
            raise _already_settled(state, wait_id)
        if not DECISIONS[wait.kind]:
            raise ReachError(phrase("settle.ends_by_itself", kind=wait.kind))
        if decision not in DECISIONS[wait.kind]:
            choices = " or ".join(DECISIONS[wait.kind])
            raise ReachError(
                phrase("settle.wrong_decision", decision=decision[:40], kind=wait.kind, choices=choices)
            )
        roles = await approvers.check_settles(self._pipeline.services.rights, by, wait, decision)
        by_approver = Principal(by.id, roles).holds(APPROVER)
        settled = WaitSettled(wait.id, decision, by.id, by_approver=by_approver, roles=roles)
        call = state.calls[wait.call_id] if wait.call_id else None
        if call and decision in ("retry", "not_done"):
            await self._check_attempt_ended(state.id, call.id)
        ending = await self._ending(state, call, settled, value) if call else None
        if decision in ("deny", "continue", "stop") and value is not None:
            settled.value = codec.clip(codec.as_text(value), 4000)
        approves = decision.startswith("approve")
        if approves and (reason := obstacle(self._pipeline.services.registry, state, wait)):
            raise Conflict(phrase("approval.refused", reason=reason))
        if call and decision == "approve" and isinstance(value, dict):
            await edits.check_references(self._pipeline, state, call, value, by)
        rest, preview = (
            await _approve(self._pipeline, state, wait, settled, value, seen) if approves else (None, None)
        )
        approved: list[Event] = [settled, preview] if preview else [settled]

        def decide(state: TaskState) -> Sequence[Event]:
            self._check_open(state, wait)
            if wait.approvals > 1 and decision == "approve" and value is None:
                return [_one_of_several(state, state.waits[wait.id], settled, by)]
            if call and ending:
                return [settled, finished(call, ending)]
            if call and rest:
                return [*approved, CallsAdded(call.id, (replace(rest, id=state.next_call_id()),))]
            return [settled, CancelRequested(by.id)] if decision == "stop" else approved

        return decide, bodies(call.id, ending) if call and ending else None

    async def task_with(self, wait_id: str, by: Principal) -> TaskState:
        """The one check of who may see a wait, open or settled."""
        try:
            state = await self._store.load(task_of(wait_id))
        except NotFound:
            raise access.no_such_wait(wait_id) from None
        access.check_sees_waits(by, state, self._app, wait_id)
        return await self.expire(state, only_looking=True)

    async def find(self, wait_id: str, by: Principal) -> tuple[TaskState, Wait]:
        state = await self.task_with(wait_id, by)
        if wait_id in state.waits:
            return state, state.waits[wait_id]
        raise _already_settled(state, wait_id)

    async def expire(self, state: TaskState, only_looking: bool = False) -> TaskState:
        """Settles what is past its deadline, whether or not anything was running at the time.

        An outcome that is due for another check stays open to people until someone will carry the task on.
        """
        expiry = partial(_expiry, now=self._store.clock(), only_looking=only_looking)
        return await self._store.amend(state.id, expiry) if expiry(state) else state

    async def expire_overdue(self, only_looking: bool = False) -> None:
        overdue = await self._store.db.read(
            lambda tx: listing.overdue_waits(tx, self._app, self._store.clock())
        )
        for task_id in dict.fromkeys(map(task_of, overdue)):
            with suppress(Damaged):
                await self.expire(await self._store.load(task_id), only_looking)

    async def _check_attempt_ended(self, task_id: str, call_id: str) -> None:
        """Where nobody can tell whether its node is still there, the person's word counts."""
        if await life_of_attempt(self._store, task_id, call_id) in LIVING:
            raise Conflict(phrase("settle.still_runs"))

    def _check_open(self, state: TaskState, wait: Wait) -> None:
        if wait.id not in state.waits:
            raise _already_settled(state, wait.id)
        if wait.kind != "outcome" and wait.deadline and wait.deadline <= self._store.clock():
            raise AlreadySettled(phrase("settle.expired_at", kind=wait.kind, time=timestamp(wait.deadline)))

    async def _ending(
        self, state: TaskState, call: CallState, settled: WaitSettled, value: Any
    ) -> AttemptResult | None:
        """How the decision ends the call, if it does."""
        if settled.decision == "deny":
            message = phrase("settle.denied", who=settled.by)
            if value:
                message = phrase("settle.denied_because", who=settled.by, reason=codec.clip(str(value), 2000))
            return AttemptResult(denial("denied", message, "person"))
        if settled.decision == "not_done":
            return AttemptResult(
                Outcome("error", "not_done", phrase("settle.not_done", who=settled.by), True, "person")
            )
        if settled.decision == "answer" and value is None:
            raise ReachError(phrase("settle.needs_value"))
        if settled.decision not in ("done", "answer"):
            return None
        outcome = Outcome("success", source="person")
        if settled.decision == "done":
            outcome = replace(outcome, message=phrase("settle.done", who=settled.by))
        if value is None:
            return AttemptResult(outcome)
        return await given_value(self._store, self._scrubber, state.id, call.id, outcome, value)


def obstacle(registry: Registry, state: TaskState, wait: Wait) -> str:
    """Why a call that asks for approval would be denied even with it. Empty for most."""
    is_asking = wait.kind == "approval" and wait.id in state.waits
    tool = registry.get(wait.tool or "", state) if is_asking else None
    verdict = tool and barred(tool, state)
    return verdict.reason if verdict else ""


def _expiry(state: TaskState, now: float, only_looking: bool) -> list[Event]:
    events: list[Event] = []
    for wait in state.waits.values():
        if wait.kind == "timer" and wait.opened_at > now + JUMP_SECONDS:
            events += _restarted(wait, now)
        if not wait.deadline or wait.deadline > now:
            continue
        if wait.kind != "outcome":
            events.append(WaitSettled(wait.id, "expired", "runtime"))
            if wait.call_id:
                events.append(CallFinished(wait.call_id, _at_deadline(wait, now, state.started.timezone)))
        elif not only_looking:
            events.append(WaitSettled(wait.id, "checked_again", "runtime"))
    return events


def _restarted(timer: Wait, now: float) -> list[Event]:
    """The clock was set back, so nobody knows how much of the pause is over."""
    deadline = now + (timer.deadline or 0) - timer.opened_at
    again = replace(timer, id=new_wait_id(timer.task_id), opened_at=now, deadline=deadline)
    return [WaitSettled(timer.id, "expired", "runtime"), WaitOpened(again)]


def _at_deadline(wait: Wait, now: float, zone: str | None) -> Outcome:
    when = timestamp(wait.deadline or now)
    if wait.kind == "timer":
        local = local_time(now, zone).isoformat(timespec="seconds")
        return Outcome("success", message=phrase("settle.timer_over", time=local), source="runtime")
    if wait.kind == "callback":
        message = phrase("settle.no_callback", time=when)
        return Outcome("timeout", "no_callback", message, source="runtime")
    return denial("approval_expired", phrase("settle.nobody_approved", time=when))


def _already_settled(state: TaskState, wait_id: str) -> ReachError:
    settled = state.settled.get(wait_id)
    if settled is None:
        return access.no_such_wait(wait_id)
    if settled.decision == "checked_again":
        return AlreadySettled(phrase("settle.checked_again"))
    if settled.decision == "expired":
        return AlreadySettled(phrase("settle.expired"))
    return AlreadySettled(wait_words.already_settled(state, settled))


def _one_of_several(state: TaskState, wait: Wait, settled: WaitSettled, by: Principal) -> Event:
    """The last one settles the wait, and allows no more than each of them saw."""
    access.check_settles(by, wait, settled.decision)  # the same person may have sent it twice at once
    if len(wait.approved_by) + 1 < wait.approvals:
        return ApprovalAdded(wait.id, by.id, settled.roles, settled.before, settled.records)
    given = [*state.calls[wait.call_id or ""].approvals, settled]
    return replace(settled, before=given[0].before, records=min(it.records for it in given))


async def _approve(
    pipeline: Pipeline, state: TaskState, wait: Wait, settled: WaitSettled, value: Any, seen: str | None
) -> tuple[Call | None, PreviewTaken | None]:
    """Writes into `settled` what it binds, and changes `state`, a copy.

    Returns the rest of a batch, and the preview of a call that was edited or split.
    """
    assert wait.call_id is not None
    call = state.calls[wait.call_id]
    rest = None
    call.approval = None  # this one takes the place of a requester's, which was not enough
    settled.before, settled.records = looks.read_seen(seen or looks.stored(state, wait).seen)
    if settled.decision == "approve" and value is None:
        settled.binding = wait.binding
        return None, None
    was_current = not settled.before or befores.is_same(
        settled.before, (await looks.fresh(pipeline, state, wait)).before
    )
    if settled.decision == "approve":
        if not isinstance(value, dict) or call.call.undoes:
            raise ReachError(phrase("approval.edit_shape"))
        call.arguments = settled.value = edits.with_secrets(value, call, wait)
        call.part = None
    else:
        whole = await _checked(pipeline, state, call.id)
        if whole.binding != wait.binding:
            raise ReachError(phrase("approval.referents_changed"))
        if (batch := splittable(replace(wait, records=whole.records))) is None:
            raise ReachError(phrase("approval.no_list"))
        name, size = batch
        if type(value) is not int or not 0 < value < size:
            raise ReachError(phrase("approval.part_size", size=size, name=name, most=size - 1))
        if _is_counted_on(state, call):
            raise ReachError(phrase("approval.split_misleads"))
        start = call.part[1] if call.part else 0
        call.part = settled.part = (name, start, start + value)
        arguments = parse_arguments(call.arguments)
        left = (name, start + value, start + size)
        rest = Call(
            "",
            call.tool,
            call.contract,
            arguments,
            call.risk,
            chained=True,
            part=left,
            labels=call.call.labels,
        )
    trial = await _checked(pipeline, state, call.id)
    settled.binding = trial.binding
    settled.records = trial.records
    preview = await looks.preview_of_edit(state, wait, trial)
    if was_current and preview:  # or else what the person saw stands, and the call asks again
        settled.before = preview.before
    return rest, PreviewTaken(call.id, preview.shown) if preview and preview.shown is not None else None


async def _checked(pipeline: Pipeline, state: TaskState, call_id: str) -> CallTrial:
    """The tool's hooks run as they would for the requester, and not with the approver's context variables."""
    trial = await pipeline.services.callers.start(state, try_call(pipeline, state, call_id))
    if trial.verdict.decision == "deny":
        raise ReachError(phrase("approval.refused", reason=without_advice(trial.verdict.reason)))
    return trial


def _is_counted_on(state: TaskState, call: CallState) -> bool:
    """Each part takes a handle, so the results still to come would have other numbers."""
    calls = call.turn.calls
    later = [set(references.mentioned(str(other.arguments))) for other in calls[calls.index(call) + 1 :]]
    numbered = set[str]().union(*later) - {references.PREVIOUS}
    return bool(numbered - state.handles.keys() or (later and references.PREVIOUS in later[0]))
