"""Events whose task starts later, because of debouncing or a rate cap. They are stored like tasks."""

from msgspec import Struct
from msgspec.structs import replace

from agentreach.core.codec import digest
from agentreach.store.database import Transaction
from agentreach.store.documents import Documents
from agentreach.triggers.cloud_events import CloudEvent

_LONGEST_DEBOUNCE = 10  # times the quiet period, so that a storm that never ends still starts a task


class Held(Struct, frozen=True):
    """The latest of `count` events."""

    key: str
    event: CloudEvent
    hops: int
    first_at: float
    due_at: float
    count: int = 1


class Holding:
    def __init__(self, app: str) -> None:
        self._seen = Documents(app, "seen event", float)
        self._gathering = Documents(app, "gathering events", Held)
        # These no longer change, so a crash between starting a task and removing its entry loses nothing.
        self._ready = Documents(app, "ready event", Held)

    def add(self, tx: Transaction, trigger: str, held: Held, quiet_seconds: float) -> bool:
        """False for an event that came before."""
        identity = digest([held.event.source, held.event.id])
        if self._seen.get(tx, identity, trigger) is not None:
            return False
        self._seen.put(tx, identity, held.first_at, trigger)
        if not quiet_seconds:
            self._make_ready(tx, trigger, held)
            return True
        if earlier := self._gathering.get(tx, held.key, trigger):
            held = replace(held, first_at=earlier.first_at, count=earlier.count + 1)
        due_at = min(held.due_at + quiet_seconds, held.first_at + quiet_seconds * _LONGEST_DEBOUNCE)
        self._gathering.put(tx, held.key, replace(held, due_at=due_at), trigger)
        return True

    def quiet(self, tx: Transaction, trigger: str, now: float) -> list[Held]:
        return [held for held in self._gathering.of(tx, trigger) if held.due_at <= now]

    def release_quiet(self, tx: Transaction, trigger: str, now: float) -> None:
        for held in self.quiet(tx, trigger, now):
            self._gathering.delete(tx, held.key, trigger)
            self._make_ready(tx, trigger, held)

    def ready(self, tx: Transaction, trigger: str, most: int) -> list[Held]:
        return self._ready.of(tx, trigger, most)

    def done(self, tx: Transaction, trigger: str, held: Held) -> None:
        self._ready.delete(tx, held.key, trigger)

    def _make_ready(self, tx: Transaction, trigger: str, held: Held) -> None:
        key = f"{held.due_at:020.6f} {digest([held.event.source, held.event.id])}"
        self._ready.put(tx, key, replace(held, key=key), trigger)
