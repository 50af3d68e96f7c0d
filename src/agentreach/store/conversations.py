"""A principal's conversations. Each is a session, or a request that has none."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, FromClause, bindparam, func, select

from agentreach.core.events import OPEN
from agentreach.store import channels
from agentreach.store.database import Query, Transaction
from agentreach.store.listing import is_listed, of_app_in_order
from agentreach.store.schema import tasks


def _is_turn(task: FromClause) -> ColumnElement[bool]:
    """No child and no undo."""
    return task.c.parent.is_(None) & task.c.pruned_at.is_(None)


_later = tasks.alias("later")
_has_later_turn = (
    select(_later.c.number)
    .where(_later.c.session == tasks.c.session, _later.c.number > tasks.c.number, _is_turn(_later))
    .exists()
)
_of_session = (tasks.c.session == bindparam("session")) & _is_turn(tasks)
_TURNS = Query(select(tasks.c.id).where(_of_session).order_by(tasks.c.number))
_FIRST = Query(select(tasks.c.id).where(_of_session).order_by(tasks.c.number).limit(1))
_BY_STATUS = Query(select(tasks.c.status, func.count()).where(_of_session).group_by(tasks.c.status))
_CHANNEL = Query(select(channels.channel).where(tasks.c.id == bindparam("task")))


class Summary(NamedTuple):
    last_task: str
    number: int  # of the last task. Pass it as `before` to get the next page
    updated_at: float
    channel: str
    first_task: str
    turns: int
    open_status: str | None  # if any turn waits or runs


def latest(tx: Transaction, app: str, principal: str, before: int | None, limit: int) -> list[Summary]:
    """The one with the newest turn comes first."""
    columns = (*tasks.c["id", "number", "updated_at"], channels.channel, *tasks.c["session", "status"])
    statement = select(*columns).where(
        of_app_in_order(app),
        is_listed(app),
        tasks.c.principal == principal,
        tasks.c.origin == "user",
        _is_turn(tasks),
        tasks.c.session.is_not(None) | tasks.c.call_key.is_(None),  # no lone direct write
        ~_has_later_turn,
    )
    if before is not None:
        statement = statement.where(tasks.c.number < before)
    found = []
    for row in tx.all(Query(statement.order_by(tasks.c.number.desc()).limit(limit))):
        task_id, number, updated_at, channel, session, status = row
        counts = {it[0]: it[1] for it in tx.all(_BY_STATUS, session=session)} if session else {status: 1}
        first = tx.scalar(_FIRST, session=session) if session else task_id
        open_status = "waiting" if "waiting" in counts else next((it for it in counts if it in OPEN), None)
        found.append(Summary(task_id, number, updated_at, channel, first, sum(counts.values()), open_status))
    return found


def turns(tx: Transaction, session: str) -> list[str]:
    """The ids of its tasks, oldest first."""
    return [row[0] for row in tx.all(_TURNS, session=session)]


def channel_of(tx: Transaction, task_id: str) -> str:
    return str(tx.scalar(_CHANNEL, task=task_id))
