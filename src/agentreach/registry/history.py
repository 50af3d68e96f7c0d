"""The audit of changes. Each is a finished task of one call, so the journal's hash chain covers it."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct
from sqlalchemy import bindparam, select

from agentreach.core.events import Call, CallFinished, CallStarted, Event, Limits, TaskEnded, TaskStarted
from agentreach.core.outcome import Outcome
from agentreach.core.principal import Principal
from agentreach.core.views import moment
from agentreach.store import journal
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import tasks

_PREFIX = "registry."
_CHANGES = Query(
    select(tasks.c.id)
    .where(tasks.c.call_key == bindparam("key"), tasks.c.pruned_at.is_(None))
    .order_by(tasks.c.number.desc())
)


class Change(Struct, frozen=True):
    time: datetime
    by: str
    action: str
    tool: str
    before: Any
    after: Any
    task_id: str


def key_of_changes(app: str) -> str:
    """Their `call_key`, which has an index."""
    return f"registry {app}"


def write(
    tx: Transaction, app: str, by: Principal, now: float, action: str, tool: str, before: Any, after: Any
) -> None:
    task_id, name = secrets.token_hex(8), _PREFIX + action
    arguments = {"tool": tool, "before": before, "after": after}
    plan = (Call("c1", name, arguments=arguments),)
    started = TaskStarted(f"{name} {tool}", app, by, "user", Limits(), plan=plan, at=now)
    # It ends in this transaction, so it needs no worker.
    journal.create(tx, task_id, started, owner=task_id, call_key=key_of_changes(app))
    ending: list[Event] = [
        CallStarted("c1", name, "L2", arguments, at=now),
        CallFinished("c1", Outcome("success", source="runtime"), at=now),
        TaskEnded("success", at=now),
    ]
    journal.append(tx, journal.head(tx, task_id), ending)


def read(tx: Transaction, app: str, tool: str | None, limit: int) -> list[Change]:
    """Newest first."""
    return list(islice((change for change in _changes(tx, app) if tool in (None, change.tool)), limit))


def _changes(tx: Transaction, app: str) -> Iterator[Change]:
    for (task_id,) in tx.all(_CHANGES, key=key_of_changes(app)):
        started = journal.first_event(tx, task_id)
        for call in started.plan or ():
            action, what = (
                call.tool.removeprefix(_PREFIX),
                call.arguments if isinstance(call.arguments, dict) else {},
            )
            yield Change(moment(started.at), started.principal.id, action, **what, task_id=task_id)
