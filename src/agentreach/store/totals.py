"""Running totals for policy's rules. They are documents, so pruning a task leaves them as they are.

A total is one sum, and one entry for each call in it. Whoever adds to it takes out the entries that have
left its period, so a call costs the same however many came before.
"""

from decimal import MAX_PREC, Context, Decimal
from functools import reduce

from sqlalchemy import bindparam, delete, select

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.events import CallStarted, Charge
from agentreach.store.database import Query, Row, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import documents

EXACT = Context(prec=MAX_PREC)

# One for all totals, taken after the tasks' locks. With one each, two batches of commits could deadlock.
_LOCK = "running totals"

_is_over = (
    (documents.c.app == bindparam("app"))
    & (documents.c.kind == str(Kind.TOTAL_ENTRY))
    & (documents.c.owner == bindparam("total"))
    & (documents.c.key < bindparam("since"))
)
_OVER = Query(select(documents.c.body).where(_is_over))
_DROP_OVER = Query(delete(documents).where(_is_over))


def so_far(tx: Transaction, app: str, charge: Charge) -> Decimal:
    """Within the charge's period. In a write, nobody else can change it until the commit."""
    tx.lock(_LOCK)
    # In this order, a read without the lock can only come out too low, which the intent finds out.
    over = tx.all(_OVER, app=app, total=charge.total, since=_sortable(charge.since))
    whole = Decimal(_sums(app).get(tx, charge.total) or 0)
    return max(Decimal(0), reduce(EXACT.subtract, (Decimal(codec.decode(row[0])) for row in over), whole))


def add(tx: Transaction, task: Row, intent: CallStarted) -> None:
    app = task["app"]
    for charge in intent.charges:
        reached = EXACT.add(so_far(tx, app, charge), Decimal(charge.amount))
        tx.run(_DROP_OVER, app=app, total=charge.total, since=_sortable(charge.since))
        _entries(app).put(tx, _key(task, intent), charge.amount, charge.total)
        _sums(app).put(tx, charge.total, f"{reached:f}")


def give_back(tx: Transaction, task: Row, call: CallState) -> None:
    """For a call that is known not to have happened."""
    app = task["app"]
    for intent in call.charging_intents:
        for charge in intent.charges:
            tx.lock(_LOCK)
            if _entries(app).delete(tx, _key(task, intent), charge.total):
                left = EXACT.subtract(Decimal(_sums(app).get(tx, charge.total) or 0), Decimal(charge.amount))
                _sums(app).put(tx, charge.total, f"{left:f}")


def _sums(app: str) -> Documents[str]:
    return Documents(app, Kind.TOTAL, str)


def _entries(app: str) -> Documents[str]:
    return Documents(app, Kind.TOTAL_ENTRY, str)


def _key(task: Row, intent: CallStarted) -> str:
    return f"{_sortable(intent.at)} {task['id']} {intent.call_id}"


def _sortable(at: float) -> str:
    return f"{max(at, 0):020.6f}"
