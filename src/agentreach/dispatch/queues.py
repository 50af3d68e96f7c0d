"""In a cluster, a task moves to a worker of the queue that its next action needs."""

from dataclasses import dataclass

from agentreach.agent.deciding import Action, AskModel, CheckAnswer, RunCalls
from agentreach.agent.loop import Loop
from agentreach.core.events import DEFAULT_QUEUE, CallProgressed

_WAITING = "Waiting for a worker of"


@dataclass
class NeededElsewhere(Exception):
    queue: str
    is_bounced: bool  # it was sent here for this very call, so the nodes' configs differ


class QueuedLoop(Loop):
    """A call needs its tool's queue, and the model the default one. Anyone may pause or end a task."""

    async def _perform(self, action: Action) -> None:
        ledger, queues = self._ledger, [DEFAULT_QUEUE] if isinstance(action, AskModel | CheckAnswer) else []
        if isinstance(action, RunCalls):
            queues = [self._pipeline.queue_of(ledger.state, call_id) for call_id in action.call_ids]
        if not queues or any(map(ledger.store.serves, queues)):
            return await super()._perform(action)
        last = ledger.state.events[-1]
        is_bounced = isinstance(last, CallProgressed) and last.message.startswith(_WAITING)
        if isinstance(action, RunCalls) and queues[0] != DEFAULT_QUEUE and not is_bounced:
            ledger.record(CallProgressed(action.call_ids[0], f'{_WAITING} "{queues[0]}".'))
        await ledger.flush()
        raise NeededElsewhere(queues[0], is_bounced)
