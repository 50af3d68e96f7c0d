"""Finding what has been added to the journals since a reader last looked, whichever process added it.

Each task is watched from when its number is passed until it has ended, so a look costs as much as there
are open tasks. The reader moves on only after it has acted, so after a crash it may see events again.
"""

from collections.abc import Mapping

from msgspec import Struct
from sqlalchemy import Integer, bindparam, case, cast, func, or_, select

from agentreach.core.events import OPEN
from agentreach.store.database import Query, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import documents, tasks
from agentreach.store.store import Store

_NUMBERS_AT_A_TIME = 1000

_LAST_NUMBER = Query(select(func.coalesce(func.max(tasks.c.number), 0)))
_NEW = Query(
    select(tasks.c.id)
    .where(tasks.c.number.between(bindparam("first"), bindparam("last")))
    .where(tasks.c.app.concat("") == bindparam("app"))  # by number, not by the index on app
    .where(or_(tasks.c.updated_at >= bindparam("since"), *(tasks.c.status == status for status in OPEN)))
)
# Other kinds hold no number.
_seen = case((documents.c.kind == Kind.WATCHED_TASK, cast(documents.c.body, Integer)))
_MOVED = Query(
    select(tasks.c.id, _seen)
    .join_from(documents, tasks, tasks.c.id == documents.c.key)
    .where(documents.c.app == bindparam("app"), documents.c.kind == Kind.WATCHED_TASK)
    .where(documents.c.owner == bindparam("reader"), tasks.c.seq > _seen)
    .order_by(tasks.c.number)
)


class _Place(Struct, frozen=True):
    began_at: float  # 0 once the reader has passed all that came before it, since the clock may go back
    number: int = 0


class Cursor:
    def __init__(self, store: Store, app: str, reader: str) -> None:
        self._store = store
        self._app = app
        self._reader = reader
        self._places = Documents(app, Kind.WATCH, _Place)
        self._watched = Documents(app, Kind.WATCHED_TASK, int)  # how many of its events were seen
        self.began_at = store.clock()  # what ended before the reader's first look is no news

    async def moved(self) -> dict[str, int]:
        """The tasks with new events, oldest first, each with the number of those seen before."""
        db = self._store.db
        while await db.read(self._is_behind):
            await db.write(self._take_in)
        rows = await db.scan(lambda tx: tx.all(_MOVED, app=self._app, reader=self._reader))
        return {row[0]: row[1] for row in rows}

    async def move_on(self, seen: Mapping[str, int | None]) -> None:
        """None for a task that needs no more watching."""

        def record(tx: Transaction) -> None:
            for task_id, events in seen.items():
                if events is None:
                    self._watched.delete(tx, task_id, self._reader)
                else:
                    self._watched.put(tx, task_id, events, self._reader)
            if self.began_at and (place := self._places.get(tx, self._reader)):
                self._places.put(tx, self._reader, _Place(0, place.number))

        if seen or self.began_at:
            await self._store.db.write(record)

    def _is_behind(self, tx: Transaction) -> bool:
        if place := self._places.get(tx, self._reader):
            self.began_at = place.began_at
        return place is None or place.number < tx.scalar(_LAST_NUMBER)

    def _take_in(self, tx: Transaction) -> None:
        place = self._places.get(tx, self._reader) or _Place(self.began_at)
        last = min(tx.scalar(_LAST_NUMBER), place.number + _NUMBERS_AT_A_TIME)
        new = tx.all(_NEW, app=self._app, first=place.number + 1, last=last, since=place.began_at)
        for (task_id,) in new:
            self._watched.put(tx, task_id, 0, self._reader)
        self._places.put(tx, self._reader, _Place(place.began_at, last))
