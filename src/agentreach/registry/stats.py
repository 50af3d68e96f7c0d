"""How the tools are used, from the journal. To be quick, it reads only a few fields of each event."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, func, or_, select

from agentreach.core.outcome import Stored
from agentreach.core.views import moment
from agentreach.registry.history import key_of_changes
from agentreach.store.database import Query, Transaction
from agentreach.store.listing import of_app_in_order
from agentreach.store.schema import events, tasks
from agentreach.toolkit.tools import Tool

MOST_WRONG_PICKS = 50

_TASK = Query(select(*tasks.c["id", "request", "created_at"]).where(tasks.c.number == bindparam("number")))
_EMPTY = {sha256(body).hexdigest()[:32] for body in (b"", b'""', b"[]", b"{}", b"null")}
# A failure of these kinds says nothing about whether the tool suited the request.
_NO_FAULT_OF_THE_PICK = ("prerequisite_missing", "skipped", "circuit_open", "rate_limited", "tool_busy")


class ToolUsage(Struct, frozen=True):
    tool: str
    version: str | None  # None for calls to a contract that has changed or is gone
    calls: int
    errors: int
    denied: int
    error_codes: dict[str, int]
    median_seconds: float | None
    p95_seconds: float | None
    last_used: datetime


class WrongPick(Struct, frozen=True):
    task_id: str
    request: str
    time: datetime
    picked: str | None
    instead: str
    reason: str


class Stats(Struct, frozen=True):
    tasks: int
    tools: list[ToolUsage]
    never_used: list[str]
    wrong_picks: list[WrongPick]


class _Call(Struct, gc=False):
    id: str
    tool: str
    contract: str = ""


class _Outcome(Struct, gc=False):
    status: str
    code: str = "ok"
    retryable: bool = False


class _Stored(Struct, gc=False):
    sha256: str


class _Event(Struct, gc=False):
    event: str
    at: float = 0
    call_id: str = ""
    tool: str = ""
    risk: str = ""
    names: tuple[str, ...] = ()
    calls: tuple[_Call, ...] = ()
    plan: tuple[_Call, ...] | None = None
    outcome: _Outcome | None = None
    stored: _Stored | None = None


_decode_lines = msgspec.json.Decoder(_Event).decode_lines


def is_empty(stored: Stored | _Stored | None) -> bool:
    return stored is None or stored.sha256[:32] in _EMPTY


@dataclass(slots=True)
class _Tally:
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by status and code
    seconds: list[float] = field(default_factory=list)
    last_at: float = 0


@dataclass(slots=True)
class _Task:
    has_model: bool = True
    routed: Collection[str] | None = None  # the tools that the model was shown at first
    ended: list[tuple[str, str]] = field(default_factory=list)  # each call's tool, and any sign against it


def gather(
    tx: Transaction,
    app: str,
    versions: Mapping[str, Mapping[str, Tool]],
    principal: str | None,
    since: float,
) -> Stats:
    """Of the tools in `versions`, in the tasks of one principal or of all."""
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    picks, count = [], 0
    for number, lines in tx.run(_journals_of(app, principal, since)):
        count += 1
        task = _read_task(_decode_lines(lines), tallies)
        if task.has_model and (pick := _wrong_pick(task, versions)):
            picks.append((number, pick))
    used = {name for name, _ in tallies}
    return Stats(
        tasks=count,
        tools=sorted(_usage(tallies, versions), key=lambda usage: (-usage.calls, usage.tool)),
        never_used=[name for name in versions if name not in used],
        wrong_picks=[_with_request(tx, *pick) for pick in reversed(picks[-MOST_WRONG_PICKS:])],
    )


def _journals_of(app: str, principal: str | None, since: float) -> Query:
    """A row for each task, since a row for each event costs twice the time."""
    bodies = select(events.c.body).where(events.c.task_id == tasks.c.id).order_by(events.c.seq)
    lines = select(func.group_concat(bodies.correlate(tasks).subquery().c.body, "\n"))
    statement = (
        select(tasks.c.number, lines.scalar_subquery())
        .where(of_app_in_order(app), tasks.c.created_at >= since, tasks.c.pruned_at.is_(None))
        .where(or_(tasks.c.call_key.is_(None), tasks.c.call_key != key_of_changes(app)))
        .order_by(tasks.c.number)
    )
    return Query(statement if principal is None else statement.where(tasks.c.principal == principal))


def _read_task(journal: Iterable[_Event], tallies: dict[tuple[str, str], _Tally]) -> _Task:
    task = _Task()
    calls: dict[str, _Call] = {}
    intents: dict[str, _Event] = {}
    for event in journal:
        for call in event.plan or event.calls:
            calls[call.id] = call
        if event.plan is not None:
            task.has_model = False
        elif event.event == "ToolsOffered" and task.routed is None:
            task.routed = event.names
        elif event.event == "CallStarted":
            intents.setdefault(event.call_id, event)
        elif event.outcome and event.event != "AttemptFailed" and event.call_id in calls:
            call, intent = calls.pop(event.call_id), intents.pop(event.call_id, None)
            tally = tallies[call.tool, call.contract]
            tally.endings[event.outcome.status, event.outcome.code] += 1
            tally.last_at = max(tally.last_at, event.at)
            if intent:
                tally.seconds.append(event.at - intent.at)
            if event.event == "CallDiverted":
                calls[call.id] = _Call(call.id, event.tool)
            elif (sign := _sign(event.outcome, event.stored, intent)) is not None:
                task.ended.append((call.tool, sign))
    return task


def _sign(outcome: _Outcome, stored: _Stored | None, intent: _Event | None) -> str | None:
    """What speaks against the pick: "" if the call served, None if its ending tells nothing."""
    if outcome.status == "success":
        return "came back empty" if intent and intent.risk == "L0" and is_empty(stored) else ""
    if outcome.code == "denied":
        return "was denied by a person"
    if outcome.status == "error" and not outcome.retryable and outcome.code not in _NO_FAULT_OF_THE_PICK:
        return f"failed with {outcome.code}"
    return None


def _wrong_pick(task: _Task, known: Collection[str]) -> tuple[str | None, str, str] | None:
    served = [tool for tool, sign in task.ended if not sign and tool in known]
    doubted = None
    for tool, sign in task.ended if served else ():
        if sign and tool not in served and (tool in known or sign.endswith("unknown_tool")):
            doubted = doubted or (tool, sign)
        elif doubted and not sign and tool in known:
            return doubted[0], tool, f"{doubted[0]} {doubted[1]}, and then {tool} served."
    for tool in served:
        if task.routed is not None and tool not in task.routed:
            return None, tool, f"Routing did not offer {tool}, so the model had to search for it."
    return None


def _with_request(tx: Transaction, number: int, pick: tuple[str | None, str, str]) -> WrongPick:
    ((task_id, request, created_at),) = tx.all(_TASK, number=number)
    return WrongPick(task_id, request, moment(created_at), *pick)


def _usage(
    tallies: Mapping[tuple[str, str], _Tally], versions: Mapping[str, Mapping[str, Tool]]
) -> Iterator[ToolUsage]:
    merged: dict[tuple[str, str | None], list[_Tally]] = defaultdict(list)
    for (name, contract), tally in tallies.items():
        if name in versions:
            # A fallback and an undo are written for no contract.
            fitting = [it.version for it in versions[name].values() if contract in ("", it.contract_hash)]
            merged[name, fitting[0] if len(fitting) == 1 else None].append(tally)
    for (name, version), parts in merged.items():
        endings = sum((part.endings for part in parts), Counter[tuple[str, str]]())
        seconds = sorted(each for part in parts for each in part.seconds)
        errors = Counter[str]()
        for (status, code), count in endings.items():
            if status not in ("success", "denied"):
                errors[code] += count
        yield ToolUsage(
            tool=name,
            version=version,
            calls=endings.total(),
            errors=errors.total(),
            denied=sum(count for (status, _), count in endings.items() if status == "denied"),
            error_codes=dict(errors.most_common()),
            median_seconds=_quantile(seconds, 0.5),
            p95_seconds=_quantile(seconds, 0.95),
            last_used=moment(max(part.last_at for part in parts)),
        )


def _quantile(ordered: list[float], share: float) -> float | None:
    return round(ordered[int(len(ordered) * share)], 4) if ordered else None
