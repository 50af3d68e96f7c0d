"""Finding a principal's tasks for ListTasks, the latest change first."""

from collections import defaultdict
from typing import NamedTuple

from a2a import types
from sqlalchemy import ColumnElement, func, select, tuple_

from agentreach.core.events import Limits, TaskStarted
from agentreach.core.principal import Principal
from agentreach.core.state import session_key
from agentreach.server.a2a.views import ENDED, open_state
from agentreach.store import journal, listing
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import tasks

ListPosition = tuple[float, str]  # when a task last changed, and its id

_STATUSES = {state: status for status, state in ENDED.items()}
_IS_OPEN = (tasks.c.status == "running") | (tasks.c.status == "waiting")
_ALL_WAITS = 2**31


class Found(NamedTuple):
    places: list[ListPosition]
    total: int


def find(
    tx: Transaction,
    app: str,
    owner: str,
    wanted: types.ListTasksRequest,
    before: ListPosition | None,
    limit: int,
) -> Found:
    conditions = _conditions(app, owner, wanted)
    ordered = select(tasks.c.updated_at, tasks.c.id).order_by(tasks.c.updated_at.desc(), tasks.c.id.desc())
    if wanted.status and wanted.status not in _STATUSES:  # only their waits tell open tasks apart
        kinds = _wait_kinds(tx, app, owner)
        rows = tx.all(Query(ordered.where(*conditions, _IS_OPEN)))
        places = [(at, task_id) for at, task_id in rows if open_state(kinds[task_id]) == wanted.status]
        return Found([place for place in places if not before or place < before][:limit], len(places))
    total = tx.scalar(Query(select(func.count()).select_from(tasks).where(*conditions)))
    if before:
        conditions.append(tuple_(tasks.c.updated_at, tasks.c.id) < before)
    rows = tx.all(Query(ordered.where(*conditions).limit(limit)))
    return Found([(at, task_id) for at, task_id in rows], total)


def _conditions(app: str, owner: str, wanted: types.ListTasksRequest) -> list[ColumnElement[bool]]:
    conditions = [
        listing.of_app_in_order(app),
        tasks.c.principal == owner,
        tasks.c.parent.is_(None),
        tasks.c.pruned_at.is_(None),
    ]
    if wanted.context_id:
        alike = TaskStarted("", app, Principal(owner), "user", Limits(), session=wanted.context_id)
        conditions.append(tasks.c.session == session_key(alike))
    if wanted.status in _STATUSES:
        conditions.append(tasks.c.status == _STATUSES[wanted.status])
    if wanted.HasField("status_timestamp_after"):
        # Timestamps are shown rounded to a microsecond, and a task must match its own.
        conditions.append(tasks.c.updated_at > wanted.status_timestamp_after.ToMicroseconds() / 1e6 - 1e-6)
    return conditions


def _wait_kinds(tx: Transaction, app: str, owner: str) -> dict[str, set[str]]:
    """By the task at the top of each family."""
    kinds = defaultdict(set)
    for wait in listing.open_waits(tx, app, principal=owner, limit=_ALL_WAITS):
        kinds[journal.head(tx, wait.task_id)["root"]].add(str(wait.kind))
    return kinds
