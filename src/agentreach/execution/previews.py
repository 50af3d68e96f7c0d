"""Taking a tool's preview, and asking again if its "before" has changed since the approval."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import ToolError
from agentreach.core.events import BeforeChanged, ChangeSeen, PreviewTaken, WaitOpened
from agentreach.core.state import TaskState
from agentreach.core.views import brief
from agentreach.core.waits import PREVIEW_CHANGED, Wait, new_wait_id
from agentreach.execution import befores
from agentreach.execution.invocation import Invocation, nothing
from agentreach.execution.stages.resolve import resolve
from agentreach.execution.stages.validate import validate
from agentreach.i18n import joined, phrase
from agentreach.results import summaries

MAX_STORED_BYTES = 64 * 1024
MAX_ASKED_AGAIN = 4  # the last time, the card says that its approval holds whatever changes
_STORED_ROWS = 20  # of each list in a preview that is too large to store


@dataclass(frozen=True, slots=True)
class Preview:
    whole: Any = None
    shown: Any = None  # small enough for a card and for the journal
    before: str = ""  # the fingerprint of the whole "before"
    unsteady: tuple[str, ...] = ()
    has_failed: bool = False
    cannot_undo: str = ""  # the hook's own warning, for the approval's reason


async def take(invocation: Invocation, unsteady: Collection[str] | None = None) -> Preview:
    """Raises ToolError if the hook refuses the call. With no `unsteady`, it finds out which places are."""
    if (undoes := invocation.call.call.undoes) and not invocation.tool.undo_preview:
        done = (await invocation.services.store.load(undoes[0])).calls[undoes[1]]
        assert done.outcome is not None
        return Preview(shown={"takes back the call that gave": brief(done, done.outcome)})
    if not invocation.tool.preview:
        return Preview()
    try:
        given = await invocation.hook(invocation.tool.preview)
        whole = _as_stored(invocation, given)
        if unsteady is None:
            whole, unsteady = await _with_unsteady(invocation, whole)
    except ToolError:
        raise  # the call cannot succeed, so nobody need be asked
    except Exception as error:
        return Preview(
            shown=phrase("policy.preview_failed", error=invocation.explain(error)), has_failed=True
        )
    before = await asyncio.to_thread(_fingerprint, invocation, whole, unsteady)
    warning = given.get("cannot_undo") if isinstance(given, dict) else None
    return Preview(
        whole,
        _bounded(whole),
        before,
        tuple(sorted(unsteady)),
        cannot_undo=invocation.services.scrubber.text(warning) if isinstance(warning, str) else "",
    )


def is_as_approved(invocation: Invocation, before: Any) -> bool:
    """For a handler, whose own look comes after ours, and comes again with each retry."""
    call = invocation.call
    if not (call.approval and call.asked):
        return True
    approved = call.approval.before if invocation.checked_before is None else invocation.checked_before
    now = _fingerprint(invocation, _as_stored(invocation, {"before": before}), call.asked.unsteady)
    return not approved or befores.is_same(now, approved)


def _fingerprint(invocation: Invocation, whole: Any, unsteady: Collection[str]) -> str:
    moments = (time.time(), invocation.services.store.clock())
    return befores.fingerprint(whole, unsteady, moments, invocation.state.started.timezone)


def stored_before(state: TaskState, wait: Wait) -> str:
    """0.1.0 stored the preview with no fingerprint."""
    return wait.before or befores.fingerprint(wait.preview, (), [wait.opened_at], state.started.timezone)


def batch_for(state: TaskState, tool: str) -> str:
    """The same for the approvals of one tool that open before the task next pauses."""
    return codec.digest([state.id, state.pauses, tool])[:12]


async def ask_again(invocation: Invocation) -> Wait | None:
    """A new approval, if the call's "before" is not what the approver saw."""
    call = invocation.call
    approval = call.approval
    asked = call.asked
    if not (approval and asked and approval.before) or call.attempts:
        return None
    if approval.binding != invocation.proposal.binding:
        return None  # policy denies it
    state = invocation.state
    earlier = [
        it.wait
        for it in state.events
        if isinstance(it, WaitOpened) and it.wait.call_id == call.id and it.wait.kind == "approval"
    ]
    times = sum(wait.rule == PREVIEW_CHANGED for wait in earlier)
    if times >= MAX_ASKED_AGAIN:
        invocation.checked_before = ""
        invocation.writer.record(PreviewTaken(call.id))  # nobody knows what its "before" is by now
        return None
    preview = await take(invocation, asked.unsteady)
    invocation.checked_before = preview.before
    was_as_approved = call.before_at_start is None or befores.is_same(call.before_at_start, approval.before)
    has_grown = invocation.proposal.records > approval.records
    is_unchanged = befores.is_same(preview.before, approval.before)
    if is_unchanged or (was_as_approved and not has_grown and _is_own_doing(call, asked, preview)):
        if preview.shown != call.preview:  # the receipt tells the change as it is made
            invocation.writer.record(PreviewTaken(call.id, preview.shown))
        return None
    preview = await take(invocation)
    first = next(wait for wait in reversed(earlier) if wait.rule != PREVIEW_CHANGED)
    is_last = times + 1 == MAX_ASKED_AGAIN
    now = invocation.services.store.clock()
    return replace(
        first,
        id=new_wait_id(state.id),
        rule=PREVIEW_CHANGED,
        approved_by=(),
        reason=joined([phrase("preview.keeps_changing" if is_last else "preview.changed"), first.reason]),
        opened_at=now,
        deadline=now + invocation.services.policy.settings.approval_seconds,
        arguments=invocation.arguments.shown,
        records=invocation.proposal.records,
        binding=invocation.proposal.binding,
        batch=batch_for(state, call.tool),
        preview=preview.shown,
        before=preview.before,
        unsteady=preview.unsteady,
    )


async def look_ahead(invocation: Invocation) -> None:
    """Before a turn's first approved write. What has changed for its later calls by now, others changed."""
    call = invocation.call
    if not (call.approval and call.approval.before) or any(
        it.intent and it.approval for it in call.turn.calls
    ):
        return
    services = invocation.services
    for later in _later_with_before(invocation):
        asked = later.asked
        tool = services.registry.get(later.tool, invocation.state)
        if not (asked and tool and services.store.serves(tool.queue)):
            continue
        other = Invocation(services, invocation.writer, later.id, tool)
        with suppress(ToolError):  # it is refused when its turn comes
            await resolve(other, partial(validate, proceed=nothing))
            before = (await take(other, asked.unsteady)).before
            seen = later.approval.before if later.approval else stored_before(invocation.state, asked)
            if not befores.is_same(before, seen):
                invocation.writer.record(BeforeChanged(later.id, before))


async def note_change(invocation: Invocation) -> None:
    """After an approved write, so that the later calls of its turn can tell its work from anyone else's."""
    call = invocation.call
    if call.asked and _is_watched_write(call) and _later_with_before(invocation):
        left = set[str]()
        with suppress(ToolError):  # as for a record that the call has deleted
            now = (await take(invocation, call.asked.unsteady)).shown
            places = befores.differing(call.asked.preview, now)
            left = set(befores.values(now, lambda place: place in places))
        invocation.writer.record(ChangeSeen(call.id, tuple(sorted(left))))


def _later_with_before(invocation: Invocation) -> list[CallState]:
    others = (it for it in invocation.state.unfinished() if it.id != invocation.call_id)
    return [it for it in others if it.asked and befores.has_before(it.asked.preview)]


def _is_own_doing(call: CallState, asked: Wait, preview: Preview) -> bool:
    """Whether the turn's earlier writes saw all the values that have gone, and left all that have come."""
    earlier = [it for it in call.turn.calls if _is_watched_write(it)]
    if not earlier or preview.has_failed:
        return False
    then = befores.values(asked.preview, lambda place: place not in asked.unsteady)
    now = befores.values(preview.shown, lambda place: place not in asked.unsteady)
    seen = set[str]().union(*(befores.values(it.asked.preview) for it in earlier if it.asked))
    left = set[str]().union(*(it.values_left or () for it in earlier))
    is_unknown = any(it.values_left is None for it in earlier)  # a crash came between a write and its note
    if then == now:  # values have only moved, or have changed in rows that were too many to store
        return bool(now.keys() & seen) and preview.shown is preview.whole
    has_come = set(now - then)  # also a value that another field had already
    return (is_unknown or has_come <= left) and set(then - now) <= seen


def _is_watched_write(call: CallState) -> bool:
    return call.succeeded and call.approval is not None and bool(call.approval.before)


async def _from_hook(invocation: Invocation) -> Any:
    assert invocation.tool.preview is not None
    return _as_stored(invocation, await invocation.hook(invocation.tool.preview))


def _as_stored(invocation: Invocation, preview: Any) -> Any:
    return invocation.services.scrubber.json(codec.as_json(preview))


async def _with_unsteady(invocation: Invocation, first: Any) -> tuple[Any, set[str]]:
    """The latest preview, and the places that differ at every look, such as a counter or a random id."""
    if not befores.has_before(first):
        return first, set()
    second = await _from_hook(invocation)
    if not (places := befores.differing(first, second)):
        return second, places
    third = await _from_hook(invocation)  # one difference may have been a real change
    return third, places & befores.differing(second, third)


def _bounded(whole: Any) -> Any:
    if summaries.fits(whole, MAX_STORED_BYTES):
        return whole
    if isinstance(whole, dict):
        long = {
            name: len(it) for name, it in whole.items() if isinstance(it, list) and len(it) > _STORED_ROWS
        }
        cut = whole | {name: whole[name][:_STORED_ROWS] for name in long} | {"rows_in_all": long}
        if summaries.fits(cut, MAX_STORED_BYTES):
            return cut
    return summaries.of_json(whole, 8000)
