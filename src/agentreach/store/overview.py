"""`calls` and `task_totals`: what reports need of a task, so that they read no journals.

Both are written when a task pauses or ends, and so cost a step nothing. A running task's rows are those
of its last pause.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, Table, bindparam, case, cast, delete, func, insert, select

from agentreach.core.calls import CallState
from agentreach.core.events import TaskPaused
from agentreach.core.outcome import Stored
from agentreach.core.state import TaskState
from agentreach.core.views import standing
from agentreach.store.channels import came_by
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.schema import calls, task_totals

SAMPLE = 500  # of a period's latest tasks, for its latency

_EMPTY = {sha256(body).hexdigest()[:32] for body in (b"", b'""', b"[]", b"{}", b"null")}
# A failure of these kinds says nothing about whether the tool suited the request.
_NO_FAULT_OF_THE_PICK = ("prerequisite_missing", "skipped", "circuit_open", "rate_limited", "tool_busy")

_DROP_CALLS = Query(delete(calls).where(calls.c.task == bindparam("task")))
_DROP_CALL = Query(
    delete(calls).where(calls.c.task == bindparam("task"), calls.c.position == bindparam("position"))
)
_ADD_CALL = Query(insert(calls))
_ADD_TOTALS = Query(insert(task_totals))

_ended_badly = (calls.c.status == "error") | (calls.c.status == "timeout") | (calls.c.status == "unknown")
has_failed = _ended_badly & calls.c.code.is_distinct_from("cancelled")
has_ended = (calls.c.status == "success") | (calls.c.status == "denied") | has_failed


class Period(Struct, frozen=True):
    """The tasks that began in a span of time and have ended."""

    start: float
    tasks: int
    succeeded: int
    failed: int
    input_tokens: int
    output_tokens: int
    seconds: list[float]  # of the sample, in order of size


def index(tx: Transaction, task: Row, state: TaskState) -> None:
    """`task` is its row as it was before the journal's last events."""
    rows = []
    diverted_at: dict[str, float] = {}
    for call, event in state.diversions:  # it counts against the tool that failed, too
        ending = {"status": event.outcome.status, "code": event.outcome.code, "diverted": True}
        rows.append(_row(call, diverted_at.get(call.id), event.at) | ending)
        diverted_at[call.id] = event.at
    routed = [*state.offered, *state.found.get("", ())] or None
    doubts = dict(_doubts(state, routed)) if state.started.plan is None else {}
    placed = dict(enumerate(rows))
    # A pause rewrites only the rows of calls that have changed. The end rewrites all, with their doubts.
    since = _previous_pause(state) if state.is_open and not rows else 0
    for position, call in enumerate(state.calls.values(), len(rows)):
        if call.changed_by > since:
            row = _row(call, diverted_at.get(call.id), call.finished_at)
            placed[position] = row | doubts.get(call.id, {})
    whose = {"task": task["number"], "app": task["app"], "principal": task["principal"]}
    if since:
        tx.run_many(_DROP_CALL, ({"task": task["number"], "position": position} for position in placed))
    else:
        tx.run(_DROP_CALLS, task=task["number"])
    tx.run_many(_ADD_CALL, (row | whose | {"position": position} for position, row in placed.items()))
    if not state.is_open and task["status"] != state.status:
        tokens = {"input_tokens": state.usage.input_tokens, "output_tokens": state.usage.output_tokens}
        times = {"at": state.started.at, "seconds": state.working_seconds}
        tx.run(_ADD_TOTALS, **whose, **tokens, **times, status=_ending(state))


def _ending(state: TaskState) -> str:
    """A task that only apologises for its calls does not raise the success rate."""
    has_only_failures = state.calls and not any(it.succeeded for it in state.calls.values())
    is_fruitless = state.status == "success" and has_only_failures and not state.started.dry_run
    return "nothing_done" if is_fruitless else state.status


def _previous_pause(state: TaskState) -> int:
    """The number of its event, or 0."""
    earlier = range(state.seq - 1, 0, -1)
    return next((seq for seq in earlier if type(state.events[seq - 1]) is TaskPaused), 0)


def _row(call: CallState, began: float | None, ended: float | None) -> dict[str, Any]:
    (status, outcome) = standing(call)
    began = began or call.started_at
    return {
        "tool": call.tool[:200],  # a model may make up any name, and this one is indexed
        "contract": "" if call.degraded else call.call.contract,
        "risk": call.risk,
        "status": status,
        "code": outcome and outcome.code,
        "at": call.started_at or call.requested_at,
        "seconds": ended - began if began and ended else None,
        "diverted": False,
        "doubt": None,
        "instead_of": None,
    }


def is_empty(stored: Stored | None) -> bool:
    return stored is None or stored.sha256[:32] in _EMPTY


def _doubts(state: TaskState, routed: Sequence[str] | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """The calls that served after another tool had not, or though routing had not offered theirs."""
    signs = [(call, _sign(call)) for call in state.calls.values()]
    served = {call.tool for call, sign in signs if sign == ""}
    doubted = None
    for call, sign in signs:
        if sign and call.tool not in served:
            doubted = doubted or {"doubt": sign, "instead_of": call.tool}
        elif sign == "" and doubted:
            yield call.id, doubted
        elif sign == "" and routed is not None and call.tool not in routed:
            yield call.id, {"doubt": "was not offered"}


def _sign(call: CallState) -> str | None:
    """What speaks against the pick: "" if the call served, None if its ending tells nothing."""
    if (outcome := call.outcome) is None:
        return None
    if outcome.succeeded:
        return "came back empty" if call.intent and not call.writes and is_empty(call.stored) else ""
    if outcome.code == "denied":
        return "was denied by a person"
    if outcome.status == "error" and not outcome.retryable and outcome.code not in _NO_FAULT_OF_THE_PICK:
        return f"failed with {outcome.code}"
    return None


def belongs(table: Table, app: str, principal: str | None, channel: str | None = None) -> ColumnElement[bool]:
    of_app = table.c.app == app
    if channel is not None:
        of_app &= came_by(table.c.task, channel)
    return of_app if principal is None else of_app & (table.c.principal == principal)


def periods(
    tx: Transaction, app: str, principal: str | None, edges: Sequence[float], channel: str | None = None
) -> list[Period]:
    """One between each two edges. A range each is quicker than a GROUP BY, which sorts."""
    it = task_totals.c
    in_period = (it.at >= bindparam("start")) & (it.at < bindparam("end"))
    within = belongs(task_totals, app, principal, channel) & in_period
    counts = (func.count(case((it.status == status, 1))) for status in ("success", "failed"))
    tokens = (
        cast(func.coalesce(func.sum(column), 0), BigInteger) for column in (it.input_tokens, it.output_tokens)
    )
    totals = Query(select(func.count(), *counts, *tokens).where(within))
    sample = Query(select(it.seconds).where(within).order_by(it.at.desc()).limit(SAMPLE))
    found = []
    for start, end in pairwise(edges):
        ((count, succeeded, failed, read, written),) = tx.all(totals, start=start, end=end)
        seconds = sorted(row[0] for row in tx.all(sample, start=start, end=end))
        found.append(Period(start, count, succeeded, failed, read, written, seconds))
    return found


def failing_tools(
    tx: Transaction, app: str, principal: str | None, since: float, among: int, channel: str | None = None
) -> list[Row]:
    """The `failures` of each `tool`, `status` and `code`, among the latest so many. The most come first."""
    latest = (
        select(calls.c.tool, calls.c.status, calls.c.code)
        .where(has_failed, calls.c.at >= since, belongs(calls, app, principal, channel))
        .order_by(calls.c.task.desc())
        .limit(among)
        .subquery()
    )
    failures = func.count().label("failures")
    return tx.all(Query(select(latest, failures).group_by(*latest.c).order_by(failures.desc(), *latest.c)))
