"""What all senders share. What is due is in the store, so any process may send it, also after a crash."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence

from agentreach.core.events import Event
from agentreach.core.state import TaskState
from agentreach.store.pubsub import Waiter
from agentreach.store.store import Store

LOOK_SECONDS = 2.0  # how soon we notice a retry that is due, or what another process has done
RETRY_SECONDS: Sequence[int] = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000, 36_000)
_REST_SECONDS = 0.1  # between looks, however busy the service is


class Sender(ABC):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiter = Waiter(LOOK_SECONDS)
        store.watchers.append(self._on_commit)

    @abstractmethod
    async def send_due(self) -> None: ...

    @abstractmethod
    def is_news(self, state: TaskState, event: Event) -> bool:
        """Whether an event that this process has committed may have made something due."""

    async def run(self) -> None:
        while True:
            await self.send_due()
            await asyncio.sleep(_REST_SECONDS)
            await self._waiter.wait()

    def wake(self) -> None:
        self._waiter.wake()

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if any(self.is_news(state, event) for event in new):
            self.wake()
