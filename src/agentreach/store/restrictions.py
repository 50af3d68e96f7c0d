"""The roles that it takes to read another's session, once a result in it was meant only for those.

A model can retell a value anywhere, and a handle reaches across a session, so the whole session is marked.
The marks are documents, since later tasks may quote a value after its own task has been pruned.
"""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import select

from agentreach.core import codec
from agentreach.core.events import CallDiverted, Event, OutcomeEntry
from agentreach.core.state import TaskState
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import tasks

MASK = "***"


class Restriction(Struct, frozen=True):
    roles: tuple[str, ...]  # any one of them lifts it
    since: float


def index(tx: Transaction, task: Row, event: Event) -> None:
    if (made := _made_by(event)) and (session := task["session"]):
        stored = _documents(task["app"])
        known = {it.roles for it in stored.of(tx, session)}
        for restriction in made:
            if restriction.roles not in known:  # with the task in its key, two at once do not collide
                stored.put(tx, codec.digest([task["id"], restriction.roles]), restriction, session)


def of_session(tx: Transaction, app: str, session: str) -> list[Restriction]:
    return _documents(app).of(tx, session)


def of_task(tx: Transaction, state: TaskState) -> list[Restriction]:
    if session := state.session_key:
        return of_session(tx, state.started.app, session)
    return [restriction for event in state.events for restriction in _made_by(event)]


def sessions_of_children(tx: Transaction, numbers: Collection[int]) -> dict[str, str]:
    """By id, for the tasks in this span of numbers whose request is a brief that a model wrote."""
    among = tasks.c.number.between(min(numbers, default=0), max(numbers, default=0))
    wanted = (among, tasks.c.parent.is_not(None), tasks.c.session.is_not(None))
    return {row[0]: row[1] for row in tx.all(Query(select(tasks.c.id, tasks.c.session).where(*wanted)))}


def _made_by(event: Event) -> list[Restriction]:
    if not isinstance(event, (OutcomeEntry, CallDiverted)):
        return []
    return [Restriction(roles, event.at) for roles in event.outcome.restricted_to]


def _documents(app: str) -> Documents[Restriction]:
    return Documents(app, Kind.RESTRICTION, Restriction)
