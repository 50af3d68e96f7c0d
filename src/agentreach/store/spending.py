"""What each principal and trigger has spent on each day. These are documents, so they outlive pruning.

A turn that counts against a budget is added as it is saved. The others are added when their task pauses or
ends, and so cost a step nothing.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal

import msgspec
from sqlalchemy import bindparam, select

from agentreach.core.events import ModelReplied, TaskPaused, TaskStarted
from agentreach.core.money import UNKNOWN, Cost
from agentreach.core.state import TaskState
from agentreach.store.database import Query, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import documents

Payer = Literal["principal", "trigger"]

_KINDS = {"principal": Kind.PRINCIPAL_COST, "trigger": Kind.TRIGGER_COST}
_decode = msgspec.json.Decoder(Cost).decode

_within = select(documents.c.owner, documents.c.key, documents.c.body).where(
    documents.c.app == bindparam("app"),
    documents.c.kind == bindparam("kind"),
    documents.c.key >= bindparam("since"),
    documents.c.key < bindparam("until"),
)
_OF_ALL = Query(_within)
_OF_ONE = Query(_within.where(documents.c.owner == bindparam("name")))


def payers(started: TaskStarted) -> dict[Payer, str]:
    named: dict[Payer, str] = {"principal": started.principal.id}
    if started.trigger:
        named["trigger"] = started.trigger
    return named


def add(tx: Transaction, started: TaskStarted, turns: Iterable[ModelReplied]) -> None:
    days = defaultdict[str, Cost](Cost)
    for turn in turns:
        days[turn.day] += turn.cost or UNKNOWN
    for payer, name in payers(started).items():
        kept = Documents(started.app, _KINDS[payer], Cost)
        for day, cost in days.items():
            key = f"{day} {tx.lane}"  # a row for each lane, so that no commit waits for another
            kept.put(tx, key, cost + (kept.get(tx, key, name) or Cost()), name)


def add_at_halt(tx: Transaction, state: TaskState, saved: int) -> None:
    """The turns since the last pause among the first `saved` events."""
    earlier = takewhile(lambda event: type(event) is not TaskPaused, reversed(state.events[:saved]))
    latest = [*earlier, *state.events[saved:]]
    add(tx, state.started, (it for it in latest if type(it) is ModelReplied and it.day and not it.budgeted))


def by_day(
    tx: Transaction, app: str, payer: Payer, name: str | None, since: str = "", until: str = "9"
) -> list[tuple[str, str, Cost]]:
    """Names, days and costs, with both ends included. A name may have several rows for a day."""
    where = {"app": app, "kind": str(_KINDS[payer]), "since": since, "until": until + "~"}
    rows = tx.all(_OF_ALL, **where) if name is None else tx.all(_OF_ONE, **where, name=name)
    return [(owner, key.partition(" ")[0], _decode(body)) for owner, key, body in rows]
