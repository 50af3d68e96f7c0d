"""The outbox of webhooks. A task's delivery is added in the transaction that creates the task."""

from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, select

from agentreach.core.events import OPEN
from agentreach.store.database import Query, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import documents, tasks

_OF_ENDED_TASKS = Query(
    select(documents.c.key, documents.c.body)
    .join(tasks, tasks.c.id == documents.c.key)
    .where(
        documents.c.app == bindparam("app"), documents.c.kind == Kind.WEBHOOK, documents.c.owner == "pending"
    )
    .where(*(tasks.c.status != status for status in OPEN))
)


class Delivery(Struct, frozen=True):
    """Its document is keyed by the task's id, and owned by "pending" or "done". The journal has the URL."""

    status: Literal["pending", "delivered", "failed"] = "pending"
    attempts: int = 0
    last_error: str | None = None
    due_at: float = 0


class Outbox:
    def __init__(self, app: str) -> None:
        self._app = app
        self._documents = Documents(app, Kind.WEBHOOK, Delivery)

    def put(self, tx: Transaction, task_id: str, delivery: Delivery) -> None:
        if delivery.status != "pending":
            self._documents.delete(tx, task_id, "pending")
        self._documents.put(tx, task_id, delivery, "pending" if delivery.status == "pending" else "done")

    def find(self, tx: Transaction, task_id: str) -> Delivery | None:
        # In this order, so that one which is delivered between the two reads is still found.
        return self._documents.get(tx, task_id, "pending") or self._documents.get(tx, task_id, "done")

    def pending(self, tx: Transaction) -> dict[str, Delivery]:
        """Of the tasks that have ended, by their ids."""
        rows = tx.all(_OF_ENDED_TASKS, app=self._app)
        return {row[0]: msgspec.json.decode(row[1], type=Delivery) for row in rows}
