"""Word of what has changed in the store, by topic, so that nobody has to keep looking.

It is only a hint: it may be lost, and on SQLite it stays in the process. So listeners also look every
`poll_seconds`.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

Listener = Callable[[Any], object]

DEADLINES = "deadlines"  # a wait has opened; the item is its deadline
TRIGGERS = "triggers"  # a schedule has changed, or an event is held


def halts_of(task_id: str) -> str:
    """The topic of a task's leaving its worker. Its id is the topic of all its commits."""
    return f"halt {task_id}"


class Waiter:
    def __init__(self, poll_seconds: float) -> None:
        self._poll_seconds = poll_seconds
        self._is_woken = asyncio.Event()

    def wake(self, _: object = None) -> None:
        self._is_woken.set()

    async def wait(self, seconds: float = math.inf) -> bool:
        """Whether anything was published since the last wait. If so, it returns at once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.001, min(seconds, self._poll_seconds))):
                await self._is_woken.wait()
        was_woken = self._is_woken.is_set()
        self._is_woken.clear()
        return was_woken


class PubSub:
    poll_seconds = 0.2

    def __init__(self) -> None:
        self._listeners: dict[str, list[Listener]] = {}

    def publish(self, topic: str, item: Any = None) -> None:
        """`item` is small, plain JSON."""
        if topic in self._listeners:
            for listener in list(self._listeners[topic]):
                listener(item)

    def listen(self, topic: str, listener: Listener) -> None:
        self._listeners.setdefault(topic, []).append(listener)

    @contextmanager
    def listening(self, topic: str, listener: Listener) -> Iterator[None]:
        self.listen(topic, listener)
        try:
            yield
        finally:
            self._listeners[topic].remove(listener)
            if not self._listeners[topic]:
                del self._listeners[topic]

    @contextmanager
    def waiter(self, *topics: str) -> Iterator[Waiter]:
        """Set it before you look, and nothing can slip between the look and the wait."""
        waiter = Waiter(self.poll_seconds)
        with ExitStack() as stack:
            for topic in topics:
                stack.enter_context(self.listening(topic, waiter.wake))
            yield waiter
