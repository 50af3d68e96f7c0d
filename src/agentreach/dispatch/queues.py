"""In a cluster, a task moves to a worker of the queue that its next action needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentreach.agent.loop import Loop
from agentreach.agent.next_action import Action, AskModel, CheckAnswer, RunCalls
from agentreach.core.events import DEFAULT_QUEUE, CallFinished, CallProgressed, Event
from agentreach.core.outcome import refusal
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.store import queues as queue_table
from agentreach.store.database import Transaction
from agentreach.store.store import Store


@dataclass
class NeededElsewhere(Exception):
    queue: str
    is_bounced: bool  # it was sent here for this very call, so the nodes' configs differ


class QueuedLoop(Loop):
    """A call needs its tool's queue, and the model the default one. Anyone may pause or end a task."""

    async def _perform(self, action: Action) -> None:
        writer = self._writer
        queues = [DEFAULT_QUEUE] if isinstance(action, AskModel | CheckAnswer) else []
        if isinstance(action, RunCalls):
            queues = [self._pipeline.queue_of(writer.state, call_id) for call_id in action.call_ids]
        if not queues or any(map(writer.store.serves, queues)):
            return await super()._perform(action)
        last = writer.state.events[-1]
        is_bounced = isinstance(last, CallProgressed) and last.queue is not None
        if isinstance(action, RunCalls) and queues[0] != DEFAULT_QUEUE and not is_bounced:
            await writer.commit(partial(_join, writer.store, action.call_ids[0], queues[0]))
            if writer.state.calls[action.call_ids[0]].outcome:
                return None
        await writer.flush()
        raise NeededElsewhere(queues[0], is_bounced)


def why_full(tx: Transaction, store: Store, app: str, queue: str) -> str | None:
    """None if a call for this queue can run here, or has room to wait."""
    if store.serves(queue) or queue_table.length(tx, app, queue, store.nodes.own) < store.queue_size:
        return None
    return phrase("call.queue_full", count=store.queue_size, queue=queue)


def _join(store: Store, call_id: str, queue: str, tx: Transaction, state: TaskState) -> Sequence[Event]:
    """A call that has been approved or attempted always gets back in."""
    call = state.calls[call_id]
    if not (call.approval or call.attempts) and (reason := why_full(tx, store, state.started.app, queue)):
        return [CallFinished(call_id, refusal("queue_full", reason, retryable=True))]
    queue_table.join(tx, state.id, queue)
    return [CallProgressed(call_id, phrase("call.awaits_worker", queue=queue), queue)]
