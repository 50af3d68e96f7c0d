"""Writes that outlive their timeout.

A thread cannot be stopped. While it lives it holds a lock, so that no process retries the write or
declares it not done. When it ends, its result goes into the journal, even if its task has moved on.
"""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from agentreach.core.events import Event, WaitSettled
from agentreach.core.state import TaskState
from agentreach.execution.endings import bodies, finished
from agentreach.execution.invocation import Ending, Invocation
from agentreach.store.database import StoreError
from agentreach.store.store import Store

log = logging.getLogger("agentreach")


def is_straggling(store: Store, task_id: str, call_id: str) -> bool:
    return store.locks.is_held(f"{task_id}-{call_id}")


def follow_straggler(invocation: Invocation, attempt: "Future[Ending] | asyncio.Future[Ending]") -> None:
    store, task_id, call_id = invocation.services.store, invocation.state.id, invocation.call_id
    presence = store.locks.hold(f"{task_id}-{call_id}")
    earlier_doubt, loop = invocation.call.in_doubt, asyncio.get_running_loop()

    def record(ending: Ending) -> None:
        def decide(state: TaskState) -> Sequence[Event]:
            call = state.calls[call_id]
            if call.outcome and not call.in_doubt:  # a person or `reconcile` was first, and may have a result
                return ()
            decision = "done" if ending.outcome.succeeded else "not_done"
            settled = [WaitSettled(call.wait.id, decision, "late result")] if call.wait else []
            return [*settled, finished(call, ending)]

        amended = store.db.write_blocking(
            lambda tx: store.amend_in(tx, task_id, decide, bodies(call_id, ending))
        )
        with suppress(RuntimeError):  # the loop is gone
            loop.call_soon_threadsafe(store.announce, *amended)

    def on_done(_: Any) -> None:
        try:
            ending = None if attempt.cancelled() else attempt.result()
            if ending and (
                ending.outcome.succeeded or (ending.outcome.status == "error" and not earlier_doubt)
            ):
                record(ending)
        except StoreError as error:
            log.error("The late result of call %s in task %s is lost: %s", call_id, task_id, error)
        finally:
            presence.release()  # only now: whoever finds the lock free must find the result too

    attempt.add_done_callback(on_done)
