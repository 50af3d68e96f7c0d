"""Reading and appending events. Each function is part of the caller's transaction."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, update

from agentreach.core import codec
from agentreach.core.errors import NotFound
from agentreach.core.events import (
    DEFAULT_QUEUE,
    HOSTED,
    ApprovalAdded,
    CallDiverted,
    CallFinished,
    CallStarted,
    CancelRequested,
    Event,
    FilesReceived,
    ModelReplied,
    OutsideTextSeen,
    TaskEnded,
    TaskStarted,
    WaitOpened,
    WaitSettled,
    status_after,
)
from agentreach.core.state import TaskState, fold, fold_onto, session_key
from agentreach.core.stored_json import Damaged, StoredJson
from agentreach.i18n import phrase
from agentreach.store import overview, restrictions, sessions, snapshots, spending, totals
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.outbox import Delivery, Outbox
from agentreach.store.pubsub import DEADLINES, halts_of
from agentreach.store.schema import events, numbering, results, tasks, waits

stored_events = StoredJson[Event](Event)
_this_task = tasks.c.id == bindparam("task_id")

HEADS = (
    select(*tasks.c["id", "number", "app", "principal", "session", "root", "parent"])
    .add_columns(*tasks.c["status", "owner", "queue", "epoch", "seq", "head", "call_key"])
    .where(tasks.c.pruned_at.is_(None))
)

HEAD = Query(HEADS.where(_this_task))
_EVENTS = Query(
    select(events.c.body)
    .where(events.c.task_id == bindparam("task_id"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
)
_FIRST = Query(select(events.c.body).where(events.c.task_id == bindparam("task_id"), events.c.seq == 1))
_OPEN_CHILDREN = Query(
    select(tasks.c.id).where(
        tasks.c.parent == bindparam("task_id"), (tasks.c.status == "running") | (tasks.c.status == "waiting")
    )
)
_COUNT_TASK = Query(update(numbering).values(last=numbering.c.last + 1))
_ADD_TASK = Query(
    insert(tasks).values(number=select(numbering.c.last).scalar_subquery()).inline(),
    *(column.name for column in tasks.c if column.name != "number"),
)
_ADD_EVENT = Query(insert(events))
_ADVANCE = Query(update(tasks).where(_this_task), "seq", "head", "updated_at")
_SET_STATUS = Query(update(tasks).where(_this_task), "status", "owner", "queue")
_SET_OWNER = Query(update(tasks).where(_this_task), "owner", "epoch", "queue")
_ADD_WAIT = Query(insert(waits))
_SET_WAIT = Query(update(waits).where(waits.c.id == bindparam("wait_id")), "body")
_DROP_WAIT = Query(delete(waits).where(waits.c.id == bindparam("id")))
_this_result = (results.c.task_id == bindparam("task_id")) & (results.c.call_id == bindparam("call_id"))
_ADD_RESULT = Query(insert(results))
_DROP_RESULT = Query(delete(results).where(_this_result))
_RESULT = Query(select(results.c.body).where(_this_result))


def link(previous_hash: str, body: bytes) -> str:
    """The next hash of a task's chain, which starts from the task's id."""
    return hashlib.sha256(previous_hash.encode() + body).hexdigest()[:32]


def head(tx: Transaction, task_id: str) -> Row:
    """The task's row, which no other transaction can change until this one ends."""
    row = tx.heads.pop(task_id, None) or tx.first(HEAD, task_id=task_id)
    if row is None:
        raise no_such_task(task_id)
    return head(tx, task_id) if tx.lock(lock_of(row)) else row


def lock_of(task: Row) -> str:
    """The tasks of a session, or of a tree, read each other's calls. So they share a lock."""
    name: str = task["session"] or task["id"]
    return name


def read(tx: Transaction, task_id: str, after: int = 0) -> list[Event]:
    return [_event(task_id, row[0]) for row in tx.all(_EVENTS, task_id=task_id, after=after)]


def first_event(tx: Transaction, task_id: str) -> TaskStarted:
    body = tx.scalar(_FIRST, task_id=task_id)
    if body is None:
        raise no_such_task(task_id)
    if not isinstance(started := _event(task_id, body), TaskStarted):
        raise _damaged(task_id, "its first entry is not its start")
    return started


def load(tx: Transaction, task_id: str) -> TaskState:
    state = snapshots.resumed(tx, task_id)
    found = read(tx, task_id, after=state.seq if state else 0)
    if not (state or found):
        raise no_such_task(task_id)
    try:
        state = fold_onto(state, found) if state else fold(task_id, found)
    except (LookupError, ValueError, AssertionError) as error:
        raise _damaged(task_id, f"its entries do not fit together: {error!r}") from error
    snapshots.offer(tx, state, replayed=len(found))
    return state


def load_readable(tx: Transaction, task_ids: Iterable[str]) -> list[TaskState]:
    """For a view of many tasks, which one damaged journal must not take away."""
    states = []
    for task_id in task_ids:
        try:
            states.append(load(tx, task_id))
        except Damaged as error:
            logging.getLogger("agentreach").error("%s", error)
    return states


def _event(task_id: str, body: str) -> Event:
    try:
        return stored_events.read(body)
    except Damaged as error:
        raise _damaged(task_id, str(error)) from None


def _damaged(task_id: str, cause: str) -> Damaged:
    return Damaged(phrase("store.journal_damaged", task=task_id, cause=cause))


def result_body(tx: Transaction, task_id: str, call_id: str) -> bytes | None:
    body: bytes | None = tx.scalar(_RESULT, task_id=task_id, call_id=call_id)
    return body


def title_of(started: TaskStarted) -> str:
    """The calls that another framework's agent makes for one message all have it as their request."""
    return f"{started.plan[0].tool}: {started.request}" if started.host and started.plan else started.request


def create(
    tx: Transaction,
    task_id: str,
    started: TaskStarted,
    owner: str | None,
    idempotency_key: str | None = None,
    call_key: str | None = None,
) -> None:
    if started.session and started.plan is None and (session := session_key(started)):
        started.history_until = sessions.ended_after(tx, session, started.at)
    body = codec.encode(started)
    first_hash = link(task_id, body)
    tx.run(_COUNT_TASK)
    tx.run(
        _ADD_TASK,
        id=task_id,
        app=started.app,
        principal=started.principal.id,
        origin=started.origin,
        session=session_key(started),
        root=started.root or task_id,
        parent=started.parent,
        request=codec.clip(title_of(started), 200),
        status="running",
        owner=owner,
        queue=DEFAULT_QUEUE,
        epoch=1,
        seq=1,
        head=first_hash,
        idempotency_key=idempotency_key,
        call_key=call_key,
        created_at=started.at,
        updated_at=started.at,
        pruned_at=None,
    )
    tx.run(_ADD_EVENT, task_id=task_id, seq=1, body=body.decode(), hash=first_hash)
    if started.webhook:
        Outbox(started.app).put(tx, task_id, Delivery())
    if owner is None:
        tx.wake(task_id, started.app, DEFAULT_QUEUE, is_new=started.parent is None)
    if started.outside_text and (session := session_key(started)):
        sessions.mark_outside_text(tx, session, task_id, started.at)


def append(
    tx: Transaction,
    task: Row,
    new: Sequence[Event],
    bodies: Mapping[str, bytes] | None = None,
    folded: TaskState | None = None,
    by_owner: bool = False,
    encoded: Sequence[bytes] = (),
) -> None:
    """Add events after `task`, a row from `head`.

    `bodies` are results to keep, by call id. `folded` is the task after the new events, and `encoded` their
    JSON, if the caller has them.
    """
    if not new:
        return
    task_id = task["id"]
    seq = task["seq"]
    last_hash = task["head"]
    status = task["status"]
    rows: list[dict[str, Any]] = []
    for event, body in zip(new, encoded or map(codec.encode, new), strict=True):
        seq += 1
        last_hash = link(last_hash, body)
        status = status_after(status, event)
        rows.append({"task_id": task_id, "seq": seq, "body": body.decode(), "hash": last_hash})
        _index(tx, task, event)
        restrictions.index(tx, task, event)
    tx.run_many(_ADD_EVENT, rows)
    for event in new:
        if isinstance(event, ApprovalAdded) or (
            isinstance(event, CallFinished) and not event.outcome.succeeded
        ):
            folded = folded or load(tx, task_id)
            _index_from_state(tx, task, event, folded)
    tx.run(_ADVANCE, task_id=task_id, seq=seq, head=last_hash, updated_at=new[-1].at)
    tx.publish(task_id, seq)
    if task["owner"] and not by_owner:
        tx.publish(task["owner"], task_id)
    if status != task["status"] or (isinstance(new[-1], CancelRequested) and _is_queued_apart(task)):
        _set_status(tx, task, status)
    if status != "running":
        halted = folded if folded and folded.seq == seq else load(tx, task_id)
        overview.index(tx, task, halted)
        if task["status"] == "running":
            spending.add_at_halt(tx, halted, task["seq"])
    for call_id, result in (bodies or {}).items():
        tx.run(_DROP_RESULT, task_id=task_id, call_id=call_id)
        tx.run(_ADD_RESULT, task_id=task_id, call_id=call_id, body=result)
    if task["session"]:  # every task of a tree has one
        _tell_tree(tx, task, new[-1])


def _is_queued_apart(task: Row) -> bool:
    """Its queue may have no worker, and that must not hold up a cancel."""
    return task["owner"] is None and task["queue"] != DEFAULT_QUEUE


def _set_status(tx: Transaction, task: Row, status: str) -> None:
    # A waiting task holds no worker.
    tx.run(_SET_STATUS, task_id=task["id"], status=status, owner=None, queue=DEFAULT_QUEUE)
    tx.publish(halts_of(task["id"]))
    if status == "running":
        tx.wake(task["id"], task["app"], DEFAULT_QUEUE, is_new=False)


def _tell_tree(tx: Transaction, task: Row, last: Event) -> None:
    """A cancel reaches the children, and a child's end wakes its parent, in the same transaction."""
    if isinstance(last, CancelRequested) or (isinstance(last, TaskEnded) and last.status == "failed"):
        for (child_id,) in tx.all(_OPEN_CHILDREN, task_id=task["id"]):
            append(tx, head(tx, child_id), [CancelRequested(getattr(last, "by", "runtime"), at=last.at)])
    if isinstance(last, TaskEnded) and task["root"] != task["id"]:
        child = load(tx, task["id"])
        parent = head(tx, task["parent"])
        if (wait_id := child.started.parent_wait or "") in load(tx, parent["id"]).waits:
            spent = child.spent
            end = WaitSettled(wait_id, "ended", "runtime", calls=spent.calls, tokens=spent.tokens, at=last.at)
            append(tx, parent, [end])


def set_owner(tx: Transaction, task: Row, owner: str) -> int:
    """Returns the new epoch. Appends that carry an older one fail from now on."""
    epoch: int = task["epoch"] + 1
    tx.run(_SET_OWNER, task_id=task["id"], owner=owner, epoch=epoch, queue=task["queue"])
    return epoch


def release(tx: Transaction, task: Row, queue: str | None = None, after_seconds: float = 0) -> None:
    """Leave a running task to the next worker, of its own queue or of another."""
    queue = queue or task["queue"]
    if queue != DEFAULT_QUEUE and load(tx, task["id"]).cancelling:  # that queue may have no worker
        queue = DEFAULT_QUEUE
    tx.run(_SET_OWNER, task_id=task["id"], owner=None, epoch=task["epoch"] + 1, queue=queue)
    tx.publish(halts_of(task["id"]))
    tx.wake(task["id"], task["app"], queue, is_new=False, after_seconds=after_seconds)


def _index(tx: Transaction, task: Row, event: Event) -> None:
    if isinstance(event, WaitOpened) and event.wait.kind != "child":
        wait = event.wait
        times = {"opened_at": wait.opened_at, "deadline": wait.deadline}
        tx.run(
            _ADD_WAIT,
            id=wait.id,
            app=task["app"],
            principal=task["principal"],
            kind=wait.kind,
            body=codec.to_text(wait),
            **times,
        )
        if wait.deadline:
            tx.publish(DEADLINES, wait.deadline)
    elif isinstance(event, ModelReplied) and event.budgeted:
        spending.add(tx, first_event(tx, task["id"]), [event])
    elif isinstance(event, WaitSettled):
        tx.run(_DROP_WAIT, id=event.wait_id)
    elif isinstance(event, (CallStarted, CallFinished, CallDiverted)):
        if isinstance(event, CallStarted) and event.charges:
            totals.add(tx, task, event)
        if task["session"]:
            sessions.index(tx, task, event)
        if (key := task["call_key"]) and (task["session"] in (None, task["id"]) or key.startswith(HOSTED)):
            sessions.index_direct(tx, task, event)
    elif task["session"] and isinstance(event, OutsideTextSeen):
        sessions.mark_outside_text(tx, task["session"], task["id"], event.at)
    elif task["session"] and isinstance(event, FilesReceived):
        sessions.index_files(tx, task, event)


def _index_from_state(
    tx: Transaction, task: Row, event: ApprovalAdded | CallFinished, state: TaskState
) -> None:
    if isinstance(event, ApprovalAdded):
        tx.run(_SET_WAIT, wait_id=event.wait_id, body=codec.to_text(state.waits[event.wait_id]))
    elif (
        event.outcome.status != "unknown" and (call := state.calls.get(event.call_id)) and not call.succeeded
    ):
        totals.give_back(tx, task, call)


def restrictions_on(tx: Transaction, state: TaskState) -> list[restrictions.Restriction]:
    """An undo repeats the arguments of the calls that it undoes, so it has their tasks' restrictions too."""
    undone = {call.undoes[0] for call in state.started.plan or () if call.undoes}
    return [it for task in (state, *load_readable(tx, undone)) for it in restrictions.of_task(tx, task)]


def no_such_task(task_id: str) -> NotFound:
    return NotFound(phrase("task.not_found", id=codec.clip(task_id, 60)))
