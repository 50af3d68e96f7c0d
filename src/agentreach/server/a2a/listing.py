"""Finding a principal's tasks for ListTasks, the latest change first."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from a2a import types

from agentreach.core.events import OPEN, Limits, TaskStarted
from agentreach.core.principal import Principal
from agentreach.core.state import session_key
from agentreach.server.a2a.views import ENDED, open_state
from agentreach.store import journal, listing
from agentreach.store.database import Transaction

ListPosition = tuple[float, str]  # when a task last changed, and its id

_STATUSES = {state: status for status, state in ENDED.items()}
_ALL = 2**31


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
    session = session_key(TaskStarted("", app, Principal(owner), "user", Limits(), session=wanted.context_id))
    since = None
    if wanted.HasField("status_timestamp_after"):
        # Timestamps are shown rounded to a microsecond, and a task must match its own.
        since = wanted.status_timestamp_after.ToMicroseconds() / 1e6 - 1e-6
    find_roots = partial(listing.roots_by_change, tx, app, owner, session=session, changed_after=since)
    if not wanted.status or wanted.status in _STATUSES:
        statuses = [_STATUSES[wanted.status]] if wanted.status else []
        return Found(*find_roots(statuses=statuses, before=before, limit=limit))
    kinds = _wait_kinds(tx, app, owner)  # only their waits tell open tasks apart
    open_tasks, _ = find_roots(statuses=OPEN, limit=_ALL)
    places = [(at, task_id) for at, task_id in open_tasks if open_state(kinds[task_id]) == wanted.status]
    return Found([place for place in places if not before or place < before][:limit], len(places))


def _wait_kinds(tx: Transaction, app: str, owner: str) -> dict[str, set[str]]:
    """By the task at the top of each family."""
    kinds = defaultdict(set)
    for wait in listing.open_waits(tx, app, principal=owner, limit=_ALL):
        kinds[journal.head(tx, wait.task_id)["root"]].add(str(wait.kind))
    return kinds
