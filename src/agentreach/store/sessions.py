"""What the tasks of one session share: handles, history and the counts that policy keeps."""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select, true, update

from agentreach.core.codec import to_text
from agentreach.core.events import CallDiverted, CallFinished, CallStarted, FilesReceived
from agentreach.core.state import TaskState, handle_number
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.schema import session_calls as calls
from agentreach.store.schema import tasks

MAX_HISTORY_TASKS = 200

_this_session = calls.c.session == bindparam("session")
_this_call = (calls.c.task_id == bindparam("task")) & (calls.c.call_id == bindparam("call"))

# A row that counts as no call.
_MARK = {"tool": "", "risk": "", "succeeded": False} | dict.fromkeys(("handle", "root", "effect", "records"))
_ADD = Query(insert(calls))
_DROP = Query(delete(calls).where(_this_call))
_SETTLE = Query(update(calls).where(_this_call), "unsettled_effect", "succeeded")
_RELEASE = Query(update(calls).where(_this_call), "unsettled_effect", "handle", "records")
_LAST_HANDLE = Query(select(func.max(calls.c.handle)).where(_this_session))
_HANDLE = Query(select(calls.c.task_id).where(_this_session, calls.c.handle == bindparam("handle")))
_SENSITIVE = Query(
    select(func.count()).where(
        _this_session,
        calls.c.risk == "L2",
        calls.c.started_at > bindparam("since"),
        calls.c.started_at < bindparam("until"),
    )
)
_OUTSIDE_TEXT = Query(select(calls.c.task_id).where(_this_session, calls.c.outside_text == true()).limit(1))
_is_first_run_on_node = (func.coalesce(tasks.c.owner, "-") == bindparam("node")) & (tasks.c.epoch == 1)
_UNSETTLED = Query(
    select(calls.c.task_id, calls.c.started_at, *tasks.c["status", "owner", "epoch"])
    .join_from(calls, tasks, calls.c.task_id == tasks.c.id)
    .where(_this_session, calls.c.unsettled_effect == bindparam("effect"), ~_is_first_run_on_node)
)
_SUCCEEDED = Query(
    select(calls.c.task_id)
    .where(_this_session, calls.c.tool == bindparam("tool"), calls.c.succeeded)
    .limit(1)
)
_of_tree = calls.c.root == bindparam("root")
_RECORDS = Query(select(func.sum(calls.c.records)).where(_of_tree))
_MADE = Query(
    select(*calls.c["root", "task_id", "call_id", "started_at"])
    .where(_this_session, calls.c.tool == bindparam("tool"))
    .where(calls.c.effect == bindparam("effect"), calls.c.succeeded)
    .order_by(calls.c.started_at.desc())
    .limit(1)
)
_ended_tasks = (
    select(tasks.c.id, tasks.c.updated_at)
    .where(tasks.c.session == bindparam("session"), tasks.c.pruned_at.is_(None), tasks.c.root == tasks.c.id)
    .where(tasks.c.status != "running", tasks.c.status != "waiting")
    .order_by(tasks.c.number.desc())
    .limit(bindparam("most"))
)
_ENDED_TASKS = Query(_ended_tasks)
_LAST_ENDING = Query(select(func.max(_ended_tasks.subquery().c.updated_at)))
_own = tasks.alias("own")
_own_number = select(_own.c.number).where(_own.c.id == bindparam("task")).scalar_subquery()
_EARLIER_TASKS = Query(
    _ended_tasks.where(tasks.c.number < _own_number, tasks.c.updated_at <= bindparam("until"))
)


class Success(NamedTuple):
    root: str
    task_id: str
    call_id: str
    started_at: float


def index(tx: Transaction, task: Row, event: CallStarted | CallDiverted | CallFinished) -> None:
    call = {"task": task["id"], "call": event.call_id}
    if isinstance(event, CallStarted):
        tx.run(_DROP, **call)
        tx.run(
            _ADD,
            task_id=task["id"],
            call_id=event.call_id,
            session=task["session"],
            root=task["root"],
            effect=event.effect or None,
            records=event.records,
            handle=handle_number(event.handle) if event.handle else None,
            tool=event.tool,
            succeeded=False,
            risk="" if event.rule else event.risk,  # what a rule lets run does not lead to manual mode
            outside_text=event.outside_text,
            unsettled_effect=event.effect or None,
            started_at=event.at,
        )
    elif event.outcome.succeeded:
        tx.run(_SETTLE, **call, unsettled_effect=None, succeeded=True)
    elif event.outcome.status != "unknown":
        tx.run(_RELEASE, **call, unsettled_effect=None, handle=None, records=0)


def index_direct(tx: Transaction, task: Row, event: CallStarted | CallDiverted | CallFinished) -> None:
    """Of hosted writes, and direct ones outside any session, only those without an end are kept."""
    call_id = f"direct {event.call_id}"
    tx.run(_DROP, task=task["id"], call=call_id)
    if isinstance(event, CallStarted) and event.effect:
        session = _outside_sessions(task["app"], task["principal"])
        mark = _MARK | {"outside_text": False, "unsettled_effect": event.effect}
        tx.run(_ADD, **mark, task_id=task["id"], call_id=call_id, session=session, started_at=event.at)


def _outside_sessions(app: str, principal: str) -> str:
    return to_text([app, principal, None])


def mark_outside_text(tx: Transaction, session: str, task_id: str, at: float) -> None:
    """For outside text that came with the task, and through none of its calls."""
    tx.run(_DROP, task=task_id, call="")
    mark = _MARK | {"outside_text": True, "unsettled_effect": None}
    tx.run(_ADD, **mark, task_id=task_id, call_id="", session=session, started_at=at)


def index_files(tx: Transaction, task: Row, event: FilesReceived) -> None:
    for handle in event.handles:
        row = _MARK | {"handle": handle_number(handle), "outside_text": True, "unsettled_effect": None}
        tx.run(_ADD, **row, task_id=task["id"], call_id=handle, session=task["session"], started_at=event.at)


def last_handle(tx: Transaction, session: str) -> int:
    return tx.scalar(_LAST_HANDLE, session=session) or 0


def task_with_handle(tx: Transaction, session: str, handle: str) -> str | None:
    task_id: str | None = tx.scalar(_HANDLE, session=session, handle=handle_number(handle))
    return task_id


def sensitive_calls(tx: Transaction, session: str, since: float, until: float) -> int:
    return int(tx.scalar(_SENSITIVE, session=session, since=since, until=until))


def has_read_outside_text(tx: Transaction, state: TaskState) -> bool:
    session = state.session_key
    return state.outside_text or (
        session is not None and tx.first(_OUTSIDE_TEXT, session=session) is not None
    )


def has_succeeded(tx: Transaction, session: str, tool: str) -> bool:
    return tx.first(_SUCCEEDED, session=session, tool=tool) is not None


def records_changed(tx: Transaction, state: TaskState) -> int:
    """By the task and the rest of its tree."""
    return int(tx.scalar(_RECORDS, root=state.root) or 0) if state.session_key else state.records


def latest_success(tx: Transaction, state: TaskState, tool: str, effect: str) -> Success | None:
    """Of this same write, in the task, its tree or its session."""
    if state.session_key:
        row = tx.first(_MADE, session=state.session_key, tool=tool, effect=effect)
        return Success(*row) if row else None
    call = state.calls.get(state.effects.get(effect, ""))
    return Success(state.id, state.id, call.id, call.intent.at) if call and call.intent else None


def unsettled(tx: Transaction, state: TaskState, effect: str, but_on_node: str) -> list[Row]:
    """Where this same write has no certain outcome, but for tasks that this node has run from their start."""
    started = state.started
    session = state.session_key
    if started.plan is not None and not started.session:
        session = _outside_sessions(started.app, started.principal.id)
    return tx.all(_UNSETTLED, session=session, effect=effect, node=but_on_node) if session else []


def unsettled_in_any_conversation(
    tx: Transaction, state: TaskState, effect: str, but_on_node: str
) -> list[Row]:
    """As `unsettled`, among the principal's hosted calls. A run that restarts may get a new conversation."""
    session = _outside_sessions(state.started.app, state.started.principal.id)
    return tx.all(_UNSETTLED, session=session, effect=effect, node=but_on_node)


def ended_tasks(tx: Transaction, session: str, most: int) -> list[str]:
    """The latest ones, oldest first."""
    return [row[0] for row in reversed(tx.all(_ENDED_TASKS, session=session, most=most))]


def earlier_tasks(tx: Transaction, state: TaskState, most: int) -> list[str]:
    """The latest tasks of its session that had ended when this one began, oldest first."""
    until = state.started.history_until or state.started.at
    rows = tx.all(_EARLIER_TASKS, session=state.session_key, task=state.id, until=until, most=most)
    return [row[0] for row in reversed(rows)]


def ended_after(tx: Transaction, session: str, now: float) -> float | None:
    """When the last of its tasks ended, if that seems to be later than now."""
    last: float | None = tx.scalar(_LAST_ENDING, session=session, most=MAX_HISTORY_TASKS)
    return last if last and last > now else None
