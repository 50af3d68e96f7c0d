"""Writes that go on out of their task's sight: a thread past its timeout, or a write on a stalled worker.

While such an attempt may be alive its node holds it, so that nothing retries the write or declares it
not done. When it ends, its result goes into the journal, even if its task has moved on.
"""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from agentreach.core.events import CallFinished, CallProgressed, Event, WaitSettled
from agentreach.core.state import TaskState
from agentreach.execution.attempt_results import bodies, finished
from agentreach.execution.invocation import AttemptResult, Invocation
from agentreach.execution.threads import start_thread, waits_for_thread
from agentreach.i18n import phrase
from agentreach.store import leases
from agentreach.store.database import StoreError, Transaction
from agentreach.store.nodes import LIVING, Life
from agentreach.store.store import Store
from agentreach.store.task_writer import TaskWriter

log = logging.getLogger("agentreach")

Amended = tuple[TaskState, Sequence[Event]]


async def life_of_attempt(store: Store, task_id: str, call_id: str) -> Life:
    name = leases.attempts_of(task_id)
    return (await store.db.read(lambda tx: store.holds.lives(tx, name))).get(call_id, "gone")


async def follow_straggler(
    invocation: Invocation, attempt: "Future[AttemptResult] | asyncio.Future[AttemptResult]"
) -> None:
    store = invocation.services.store
    task_id = invocation.state.id
    call_id = invocation.call_id
    name = leases.attempts_of(task_id)
    attempts = invocation.call.attempts
    earlier_doubt = invocation.call.in_doubt
    loop = asyncio.get_running_loop()

    def close(tx: Transaction) -> Amended | None:
        leases.drop(tx, name, call_id)  # whoever finds the hold gone finds the result too
        ending = None if attempt.cancelled() else attempt.result()
        if isinstance(ending, AttemptResult) and (
            ending.outcome.succeeded or (ending.outcome.status == "error" and not earlier_doubt)
        ):
            late = finished(invocation.call, ending)
            return store.amend_in(tx, task_id, lambda it: _late(it, late, attempts), bodies(call_id, ending))
        return None

    def record() -> None:
        try:
            if amended := store.db.write_until_done(close):
                with suppress(RuntimeError):  # the loop is gone
                    loop.call_soon_threadsafe(store.announce, *amended)
        except StoreError as error:
            log.error("The late result of call %s in task %s is lost: %s", call_id, task_id, error)
        finally:
            store.late_results.discard((task_id, call_id))
            store.nodes.leave()

    def on_done(_: object) -> None:
        if not (has_thread and attempt.cancelled()):  # else the thread lives on, perhaps as long as we do
            start_thread(record)

    has_thread = isinstance(attempt, asyncio.Task) and waits_for_thread(attempt)
    store.nodes.stay()
    store.late_results.add((task_id, call_id))
    try:
        await store.db.write(lambda tx: leases.put(tx, name, call_id, node=store.nodes.own), task_id=task_id)
    finally:
        attempt.add_done_callback(on_done)


def hold_for(tx: Transaction, store: Store, owner: str, state: TaskState) -> None:
    """The task is being taken from a node that may still be making its writes."""
    lives = store.holds.lives(tx, name := leases.attempts_of(state.id))
    for call in state.unfinished():
        if call.running and call.writes and lives.get(call.id) not in LIVING:  # else an earlier owner is
            leases.put(tx, name, call.id, node=owner)


def hand_in(tx: Transaction, writer: TaskWriter) -> list[Amended]:
    """The outcomes of writes that we made and could not commit as the task's owner."""
    store = writer.store
    ours = writer.state
    amended = []
    for late, body in writer.unsaved_endings():
        if (call := ours.calls[late.call_id]).writes and late.outcome.status in ("success", "error"):
            decide = partial(_late, late=late, attempts=call.attempts)
            amended.append(store.amend_in(tx, ours.id, decide, None if body is None else {call.id: body}))
    name = leases.attempts_of(ours.id)
    for call_id, node in leases.holders(tx, name).items():
        if node == store.nodes.own and (ours.id, call_id) not in store.late_results:
            leases.drop(tx, name, call_id)
    return amended


def _late(state: TaskState, late: CallFinished, attempts: int) -> Sequence[Event]:
    call = state.calls.get(late.call_id)
    if call and call.outcome and call.outcome.code == "not_done" and late.outcome.succeeded:
        log.error("Call %s of task %s was settled as not done, but it did happen.", call.id, state.id)
        return [CallProgressed(call.id, phrase("call.late_result"))]
    if call is None or not call.may_have_happened:  # a person or `reconcile` was first
        return ()
    if call.attempts != attempts and not late.outcome.succeeded:  # it says nothing about the others
        return ()
    decision = "done" if late.outcome.succeeded else "not_done"
    return [*([WaitSettled(call.wait.id, decision, "late result")] if call.wait else []), late]
