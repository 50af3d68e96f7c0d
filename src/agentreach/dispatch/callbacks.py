"""Receiving the callback of an outside job. One that comes before its wait is recorded is kept."""

from collections.abc import Sequence
from typing import Any

from agentreach.core.errors import AlreadySettled
from agentreach.core.events import CallStarted, Event, WaitSettled
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.execution.attempt import CALLBACK_TOOL, next_handle
from agentreach.execution.attempt_results import bodies, finished, given_value
from agentreach.execution.invocation import Services
from agentreach.i18n import phrase
from agentreach.store.database import Transaction


async def receive_callback(services: Services, token: str, value: Any) -> str:
    """`token` is the last part of the URL. Returns the task's id."""
    store = services.store
    await services.urls.load()
    task_id, call_id = services.urls.callback_of(token)
    _check_expected(await store.load(task_id), call_id, store.clock())
    ending = await given_value(store, services.scrubber, task_id, call_id, Outcome("success"), value)

    def receive(tx: Transaction) -> tuple[TaskState, Sequence[Event]]:
        def decide(state: TaskState) -> Sequence[Event]:
            _check_expected(state, call_id, store.clock())
            call = state.calls[call_id]
            events = list[Event]()
            if call.intent is None:
                handle = next_handle(tx, state, services.registry)
                call.intent = CallStarted(call_id, CALLBACK_TOOL, "L0", {}, handle, outside_text=True)
                events.append(call.intent)
            if call.wait:
                events.append(WaitSettled(call.wait.id, "answer", "callback"))
            return [*events, finished(call, ending)]

        return store.amend_in(tx, task_id, decide, bodies(call_id, ending))

    store.announce(*await store.db.write(receive, task_id=task_id))
    return task_id


def _check_expected(state: TaskState, call_id: str, now: float) -> None:
    call = state.calls[call_id]
    if call.outcome or (call.wait and call.wait.deadline and call.wait.deadline <= now):
        raise AlreadySettled(phrase("link.callback_spent"))
