"""In a cluster, a task moves to a worker of the queue that its next action needs."""

from agentreach.agent.deciding import Action, AskModel, CheckAnswer, RunCalls
from agentreach.agent.loop import Loop
from agentreach.core.events import DEFAULT_QUEUE, CallProgressed


class NeededElsewhere(Exception):
    def __init__(self, queue: str) -> None:
        self.queue = queue


class QueuedLoop(Loop):
    """A call needs its tool's queue, and the model the default one. Anyone may pause or end a task."""

    async def _perform(self, action: Action) -> None:
        ledger, queues = self._ledger, [DEFAULT_QUEUE] if isinstance(action, AskModel | CheckAnswer) else []
        if isinstance(action, RunCalls):
            queues = [self._pipeline.queue_of(ledger.state, call_id) for call_id in action.call_ids]
        if queues and not any(map(ledger.store.serves, queues)):
            if isinstance(action, RunCalls) and queues[0] != DEFAULT_QUEUE:
                ledger.record(CallProgressed(action.call_ids[0], f'Waiting for a worker of "{queues[0]}".'))
            await ledger.flush()
            raise NeededElsewhere(queues[0])
        await super()._perform(action)
