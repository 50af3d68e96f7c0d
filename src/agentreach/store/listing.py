"""Finding tasks and waits without reading their journals."""

import math
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, case, func, or_, select, true, tuple_

from agentreach.core.clock import JUMP_SECONDS
from agentreach.core.codec import to_text
from agentreach.core.events import DEFAULT_QUEUE, HOSTED, Status
from agentreach.core.stored_json import Damaged, StoredJson
from agentreach.core.views import moment
from agentreach.core.waits import Wait, batches
from agentreach.store import channels, task_search
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.overview import belongs, has_failed
from agentreach.store.schema import calls, tasks, waits

_stored_waits = StoredJson[Wait](Wait)
_MAX_GROUPED = 500
_for_people = (waits.c.kind != "timer") & (waits.c.kind != "callback")
_running = (tasks.c.app == bindparam("app")) & (tasks.c.status == "running")

_is_not_apart = tasks.c.owner.is_not(None) | (tasks.c.queue == DEFAULT_QUEUE)

UNDO_KEY = "undo "  # with the id of the root, the call key of each undo in its tree

_later = tasks.alias("later")
_later_in_session = select(_later.c.number).where(
    _later.c.session == tasks.c.session, _later.c.number > tasks.c.number
)
_has_later_call = _later_in_session.where(_later.c.call_key.startswith(HOSTED)).exists()
_has_later_turn = _later_in_session.where(_later.c.parent.is_(None)).exists()
_stands_for_its_conversation = case(
    (channels.is_hosted, ~_has_later_call),
    (channels.is_in_chat, tasks.c.parent.is_(None) & ~_has_later_turn),
    else_=true(),
)

_by_status = (
    select(tasks.c.status, func.count())
    .where(tasks.c.session == bindparam("session"))
    .group_by(tasks.c.status)
)
_STATUSES_IN_CONVERSATION = {
    "hosted": Query(_by_status.where(channels.is_hosted)),
    "chat": Query(_by_status.where(tasks.c.parent.is_(None))),
}
_RUNNING = Query(select(*tasks.c["id", "owner", "queue"]).where(_running).order_by(tasks.c.number))
_OWNERS = Query(select(tasks.c.owner, func.count()).where(_running, _is_not_apart).group_by(tasks.c.owner))
_OWNED = Query(select(tasks.c.id, tasks.c.seq).where(_running, tasks.c.owner == bindparam("owner")))
_COUNT = Query(
    select(func.count()).where(tasks.c.app == bindparam("app"), tasks.c.status == bindparam("status"))
)
_WAITS_BY_KIND = Query(
    select(waits.c.kind, func.count(), func.min(waits.c.opened_at))
    .where(waits.c.app == bindparam("app"))
    .group_by(waits.c.kind)
)
_BY_KEY = Query(select(tasks.c.id).where(tasks.c.idempotency_key == bindparam("key")))
_of_call_key = (
    select(*tasks.c["id", "number", "status", "updated_at"])
    .where(tasks.c.call_key == bindparam("key"), tasks.c.pruned_at.is_(None))
    .order_by(tasks.c.number.desc())
)
_BY_CALL = Query(_of_call_key.limit(1))
_ALL_BY_CALL = Query(_of_call_key)
_CHILDREN = Query(
    select(*tasks.c["id", "number", "root"])
    .where(tasks.c.parent == bindparam("parent"), tasks.c.pruned_at.is_(None))
    .order_by(tasks.c.number)
)
_NEXT_DEADLINE = Query(
    select(func.min(waits.c.deadline)).where(
        waits.c.app == bindparam("app"), waits.c.deadline > bindparam("after")
    )
)
_OVERDUE = Query(
    select(waits.c.id)
    .where(waits.c.app == bindparam("app"), waits.c.deadline <= bindparam("now"))
    .union_all(
        select(waits.c.id).where(
            waits.c.app == bindparam("app"), waits.c.opened_at > bindparam("ahead"), waits.c.kind == "timer"
        )
    )
)


class TaskLine(Struct, frozen=True, rename={"id": "task_id", "request": "task"}):
    """A task in a list. Pass the last `number` as `before` to get the next page."""

    id: str
    number: int
    request: str
    status: Status
    principal: str
    origin: str
    created_at: datetime
    updated_at: datetime
    standing: str = ""  # as `Task.standing`
    channel: str = ""  # "chat", "hosted" for another framework's agent, or else its origin
    conversation_calls: int = 0  # if it stands for a whole conversation of another framework's agent
    is_undo: bool = False
    conversation_turns: int = 0  # if it stands for several of a chat


def of_app_in_order(app: str) -> ColumnElement[bool]:
    """Written so that the index on app is not used: it would force a sort of every task."""
    return tasks.c.app.concat("") == app


def key_of_changes(app: str) -> str:
    """The `call_key` of the tasks that record changes of the registry. Only the audit shows those."""
    return f"registry {app}"


def is_listed(app: str) -> ColumnElement[bool]:
    is_work = tasks.c.call_key.is_(None) | (tasks.c.call_key != key_of_changes(app))
    return tasks.c.pruned_at.is_(None) & is_work


def task_lines(
    tx: Transaction,
    app: str,
    *,
    principal: str | None = None,
    status: str | None = None,
    origin: str | None = None,
    session: str | None = None,
    text: str | None = None,
    tool: str | None = None,
    requests_only: bool = False,
    with_failed_call: bool = False,
    channel: str | None = None,
    since: float | None = None,
    by_conversation: bool = False,
    before: int | None = None,
    limit: int,
) -> list[TaskLine]:
    """Newest first. With `by_conversation`, a session's latest hosted call or chat turn stands for all."""
    columns = tasks.c["id", "number", "request", "status", "principal", "origin", "created_at", "updated_at"]
    of_app = tasks.c.app == app if status else of_app_in_order(app)
    statement = select(*columns, channels.channel.label("channel"), *tasks.c["session", "call_key"])
    statement = statement.where(of_app, is_listed(app))
    equal = {"principal": principal, "status": status, "origin": origin, "session": session}
    statement = statement.where(*(tasks.c[name] == it for name, it in equal.items() if it is not None))
    if text:
        statement = statement.where(task_search.matches(app, text))
    if channel is not None:
        statement = statement.where(channels.channel == channel)
    if since is not None:
        statement = statement.where(tasks.c.created_at >= since)
    if by_conversation:
        statement = statement.where(_stands_for_its_conversation)
    if requests_only:  # no child, undo or direct write
        statement = statement.where(tasks.c.parent.is_(None), tasks.c.call_key.is_(None))
    if tool is not None:
        statement = statement.where(tasks.c.number.in_(select(calls.c.task).where(calls.c.tool == tool)))
    if with_failed_call:
        statement = statement.where(
            tasks.c.number.in_(select(calls.c.task).where(has_failed, ~calls.c.diverted))
        )
    if before is not None:
        statement = statement.where(tasks.c.number < before)
    rows = tx.all(Query(statement.order_by(tasks.c.number.desc()).limit(limit)))
    lines = []
    for row in rows:
        line = _line_of(row)
        is_grouped = by_conversation and line.channel in _STATUSES_IN_CONVERSATION
        lines.append(_as_conversation(tx, line, row["session"]) if is_grouped else line)
    return lines


def _line_of(row: Row) -> TaskLine:
    return TaskLine(
        **{
            name: row[name]
            for name in ("id", "number", "request", "status", "principal", "origin", "channel")
        },
        created_at=moment(row["created_at"]),
        updated_at=moment(row["updated_at"]),
        is_undo=(row["call_key"] or "").startswith(UNDO_KEY),
    )


def _as_conversation(tx: Transaction, line: TaskLine, session: str) -> TaskLine:
    """It is open while any of its tasks is. A hosted call's request begins with its tool's name."""
    counts: dict[Status, int] = {
        row[0]: row[1] for row in tx.all(_STATUSES_IN_CONVERSATION[line.channel], session=session)
    }
    status: Status = "waiting" if "waiting" in counts else "running" if "running" in counts else line.status
    if line.channel == "chat":
        turns = sum(counts.values())
        return replace(line, status=status, conversation_turns=turns) if turns > 1 else line
    said = line.request.partition(": ")[2] or line.request
    return replace(line, request=said, status=status, conversation_calls=sum(counts.values()))


def roots_by_change(
    tx: Transaction,
    app: str,
    principal: str,
    *,
    session: str | None = None,
    statuses: Collection[str] = (),
    changed_after: float | None = None,
    before: tuple[float, str] | None = None,
    limit: int,
) -> tuple[list[tuple[float, str]], int]:
    """A page of `updated_at` and `id`, the latest change first, and the number of tasks on all pages."""
    wanted = [of_app_in_order(app), is_listed(app), tasks.c.principal == principal, tasks.c.parent.is_(None)]
    if session:
        wanted.append(tasks.c.session == session)
    if statuses:
        wanted.append(or_(*(tasks.c.status == status for status in statuses)))
    if changed_after is not None:
        wanted.append(tasks.c.updated_at > changed_after)
    total = tx.scalar(Query(select(func.count()).select_from(tasks).where(*wanted)))
    if before:
        wanted.append(tuple_(tasks.c.updated_at, tasks.c.id) < before)
    latest = select(tasks.c.updated_at, tasks.c.id).order_by(tasks.c.updated_at.desc(), tasks.c.id.desc())
    return [(at, task_id) for at, task_id in tx.all(Query(latest.where(*wanted).limit(limit)))], total


def count_tasks(tx: Transaction, app: str, status: str) -> int:
    return int(tx.scalar(_COUNT, app=app, status=status))


def registry_changes(tx: Transaction, app: str) -> list[str]:
    """The ids of their tasks, newest first."""
    return [row["id"] for row in tx.all(_ALL_BY_CALL, key=key_of_changes(app))]


def waits_by_kind(tx: Transaction, app: str) -> dict[str, tuple[int, float]]:
    """How many are open, and when the oldest was opened."""
    return {kind: (count, oldest) for kind, count, oldest in tx.all(_WAITS_BY_KIND, app=app)}


def open_waits(
    tx: Transaction,
    app: str,
    *,
    principal: str | None = None,
    roles: Collection[str] = (),
    after: tuple[float, str] | None = None,
    for_people: bool = False,
    limit: int,
) -> list[Wait]:
    """Oldest first. `after` is the `opened_at` and `id` of the last wait of the page before."""
    statement = select(waits.c.body).where(_is_open_to(app, principal, roles))
    if for_people:
        statement = statement.where(_for_people)
    if after is not None:
        statement = statement.where(tuple_(waits.c.opened_at, waits.c.id) > after)
    rows = tx.all(Query(statement.order_by(waits.c.opened_at, waits.c.id).limit(limit)))
    found = []
    for (body,) in rows:
        with suppress(Damaged):
            found.append(_stored_waits.read(body))
    return found


def waiting_for_people(tx: Transaction, app: str, principal: str | None, roles: Collection[str] = ()) -> int:
    """The number of cards. So that a page stays quick, each wait past the oldest ones counts as a card."""
    count = int(tx.scalar(Query(select(func.count()).where(_is_open_to(app, principal, roles), _for_people))))
    if count < 2:
        return count
    oldest = open_waits(tx, app, principal=principal, roles=roles, for_people=True, limit=_MAX_GROUPED)
    return len(batches(oldest)) + max(0, count - _MAX_GROUPED)


def _is_open_to(app: str, principal: str | None, roles: Collection[str]) -> ColumnElement[bool]:
    """The principal's own waits, and those that ask for one of the roles, which is a wait's first field."""
    if principal is None or not roles:
        return belongs(waits, app, principal)
    starts = [to_text({"approver_role": role}).removesuffix("}") for role in roles]
    asks_for = (func.substr(waits.c.body, 1, len(start)) == start for start in starts)
    return (waits.c.app == app) & or_(waits.c.principal == principal, *asks_for)


def overdue_waits(tx: Transaction, app: str, now: float) -> list[str]:
    """With the timers that were opened before the clock was set back."""
    return [row[0] for row in tx.all(_OVERDUE, app=app, now=now, ahead=now + JUMP_SECONDS)]


def next_deadline(tx: Transaction, app: str, after: float) -> float:
    return tx.scalar(_NEXT_DEADLINE, app=app, after=after) or math.inf


def running_tasks(tx: Transaction, app: str) -> list[Row]:
    return tx.all(_RUNNING, app=app)


def owners(tx: Transaction, app: str) -> dict[str | None, int]:
    """How many running tasks each node has, and how many wait in the default queue."""
    return {owner: count for owner, count in tx.all(_OWNERS, app=app)}  # noqa: C416


def owned_tasks(tx: Transaction, app: str, owner: str) -> list[Row]:
    return tx.all(_OWNED, app=app, owner=owner)


def task_with_key(tx: Transaction, idempotency_key: str) -> str | None:
    task_id: str | None = tx.scalar(_BY_KEY, key=idempotency_key)
    return task_id


def latest_identical_call(tx: Transaction, call_key: str) -> Row | None:
    return tx.first(_BY_CALL, key=call_key)


def below(tx: Transaction, task_id: str) -> list[Row]:
    """The tasks of its agents at any depth, and those that undo any of them. An undo is its own `root`."""
    return [it for child in tx.all(_CHILDREN, parent=task_id) for it in (child, *below(tx, child["id"]))]
