"""How the tools are used, from the store's index of calls."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from agentreach.core.views import moment
from agentreach.i18n import phrase
from agentreach.store import call_index
from agentreach.store.database import Row, Transaction
from agentreach.toolkit.tools import Tool

MAX_WRONG_PICKS = 50

Versions = Mapping[str, Mapping[str, Tool]]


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
    asked_by: str


class Stats(Struct, frozen=True):
    tasks: int
    tools: list[ToolUsage]
    never_used: list[str]
    wrong_picks: list[WrongPick]


@dataclass(slots=True)
class _Tally:
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by status and code
    seconds: list[float] = field(default_factory=list)
    last_at: float = 0


def gather(tx: Transaction, app: str, versions: Versions, principal: str | None, since: float) -> Stats:
    """Of the tools in `versions`, in the tasks of one principal or of all."""
    ended = call_index.ended_calls(tx, app, principal, since)
    usage = sorted(_usage(ended, versions), key=lambda usage: (-usage.calls, usage.tool))
    used = {each.tool for each in usage}
    return Stats(
        tasks=call_index.tasks_since(tx, app, principal, since),
        tools=usage,
        never_used=[name for name in versions if name not in used],
        wrong_picks=wrong_picks(tx, app, versions, principal, since),
    )


def latest_usage(tx: Transaction, app: str, versions: Versions, most: int) -> list[ToolUsage]:
    """Of each tool's latest calls, so it takes no longer as the store grows."""
    return list(_usage(call_index.latest_ended_calls(tx, app, versions, most), versions))


def wrong_picks(
    tx: Transaction, app: str, known: Collection[str], principal: str | None, since: float = 0
) -> list[WrongPick]:
    """Newest first, and one for each task at most."""
    picks: dict[int, tuple[str | None, str, str]] = {}
    for number, tool, picked, doubt in call_index.doubted_calls(tx, app, principal, since):
        if len(picks) == MAX_WRONG_PICKS and number not in picks:
            break
        if tool in known and picked is None:
            picks[number] = None, tool, phrase("routing.not_offered", tool=tool)
        elif tool in known and (picked in known or doubt.endswith("unknown_tool")):
            picks[number] = picked, tool, _why_wrong(picked, doubt, tool)
    return [_with_request(tx, *pick) for pick in picks.items()]


def _why_wrong(picked: str | None, doubt: str, tool: str) -> str:
    """`doubt` is as the call index stores it."""
    if doubt == "came back empty":
        return phrase("routing.empty_pick", picked=picked, tool=tool)
    if doubt == "was denied by a person":
        return phrase("routing.denied_pick", picked=picked, tool=tool)
    return phrase("routing.failed_pick", picked=picked, code=doubt.removeprefix("failed with "), tool=tool)


def _with_request(tx: Transaction, number: int, pick: tuple[str | None, str, str]) -> WrongPick:
    task_id, request, created_at, principal = call_index.task_numbered(tx, number)
    return WrongPick(task_id, request, moment(created_at), *pick, principal)


def _tallies(ended: Iterable[Row]) -> dict[tuple[str, str], _Tally]:
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    for tool, contract, status, code, seconds, at in ended:
        tally = tallies[tool, contract]
        tally.endings[status, code] += 1
        tally.last_at = max(tally.last_at, at)
        if seconds is not None:
            tally.seconds.append(seconds)
    return tallies


def _usage(ended: Iterable[Row], versions: Versions) -> Iterator[ToolUsage]:
    merged: dict[tuple[str, str | None], list[_Tally]] = defaultdict(list)
    for (name, contract), tally in _tallies(ended).items():
        if name in versions:
            # A fallback and an undo are written for no contract.
            fitting = {it.version for it in versions[name].values() if contract in ("", it.contract_hash)}
            merged[name, fitting.pop() if len(fitting) == 1 else None].append(tally)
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
            median_seconds=quantile(seconds, 0.5),
            p95_seconds=quantile(seconds, 0.95),
            last_used=moment(max(part.last_at for part in parts)),
        )


def quantile(ordered: list[float], share: float) -> float | None:
    return round(ordered[int(len(ordered) * share)], 4) if ordered else None
