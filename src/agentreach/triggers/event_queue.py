"""Events whose task starts later. They are stored like tasks, in a queue for each trigger.

An entry never changes under its key, so a crash between starting its task and removing it loses nothing.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.codec import digest
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.pubsub import TRIGGERS
from agentreach.triggers.cloud_events import CloudEvent

_LONGEST_DEBOUNCE = 10  # times the quiet period, so that a storm that never ends still starts a task


class HeldEvent(Struct, frozen=True):
    """The latest of `count` events of one group."""

    group: str
    event: CloudEvent
    first_at: float
    due_at: float
    count: int = 1
    hops: int = 0  # how many tasks in a row led to it

    @property
    def key(self) -> str:
        return f"{self.due_at:020.6f} {digest(self.event.identity)}"


class EventQueue:
    def __init__(self, app: str, trigger: str) -> None:
        self._trigger = trigger
        self._seen = Documents(app, Kind.SEEN_EVENT, float)  # `reach prune` drops the old ones
        self._queue = Documents(app, Kind.HELD_EVENT, HeldEvent)
        self._latest_keys = Documents(app, Kind.GATHERING_EVENTS, str)  # by group

    def add(self, tx: Transaction, held: HeldEvent, quiet_seconds: float) -> bool:
        """False for an event that came before."""
        identity = digest(held.event.identity)
        if self._seen.get(tx, identity, self._trigger) is not None:
            return False
        self._seen.put(tx, identity, held.first_at, self._trigger)
        if quiet_seconds:
            held = self._gathered(tx, held, quiet_seconds)
            self._latest_keys.put(tx, held.group, held.key, self._trigger)
        self._queue.put(tx, held.key, held, self._trigger)
        tx.tell(TRIGGERS)
        return True

    def first(self, tx: Transaction, most: int) -> list[HeldEvent]:
        """By the time that they are due."""
        return self._queue.of(tx, self._trigger, most)

    def remove(self, tx: Transaction, started: Iterable[HeldEvent]) -> None:
        for held in started:
            self._queue.delete(tx, held.key, self._trigger)
            if self._latest_keys.get(tx, held.group, self._trigger) == held.key:
                self._latest_keys.delete(tx, held.group, self._trigger)

    def _gathered(self, tx: Transaction, held: HeldEvent, quiet_seconds: float) -> HeldEvent:
        now, key = held.first_at, self._latest_keys.get(tx, held.group, self._trigger)
        earlier = self._queue.get(tx, key, self._trigger) if key else None
        if earlier and earlier.due_at > now:
            self._queue.delete(tx, earlier.key, self._trigger)
            hops = max(held.hops, earlier.hops)
            held = replace(held, hops=hops, first_at=earlier.first_at, count=earlier.count + 1)
        longest = held.first_at + quiet_seconds * _LONGEST_DEBOUNCE
        return replace(held, due_at=min(now + quiet_seconds, longest))
