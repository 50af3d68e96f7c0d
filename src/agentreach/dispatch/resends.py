"""Recognising a request that is sent again: by its idempotency key or, for a write with none, its content."""

from collections.abc import Sequence
from contextlib import suppress

from agentreach.core.errors import KeyReused, NotFound
from agentreach.core.events import OPEN, TaskStarted
from agentreach.i18n import phrase
from agentreach.store import journal, listing
from agentreach.store.database import Transaction


def first_sending(tx: Transaction, call_key: str, opposites: Sequence[str], since: float) -> str | None:
    """The task of the same write, if it is open, or has taken effect since then and is not switched back."""
    task = listing.latest_identical_call(tx, call_key)
    if task is None or (task["status"] not in OPEN and task["updated_at"] <= since):
        return None
    task_id: str = task["id"]
    if task["status"] in OPEN:
        return task_id
    if task["status"] == "success":
        later = (listing.latest_identical_call(tx, key) for key in opposites)
        if any(it and it["status"] == "success" and it["number"] > task["number"] for it in later):
            return None
    calls = journal.load(tx, task_id).calls.values()
    return task_id if any(call.succeeded or call.in_doubt or call.child for call in calls) else None


def first_with_key(tx: Transaction, key: str, started: TaskStarted) -> str | None:
    task_id = listing.task_with_key(tx, key)
    with suppress(NotFound):  # pruned, and still not to be run again
        if task_id and _asked(journal.first_event(tx, task_id)) != _asked(started):
            raise KeyReused(phrase("request.key_reused", task=task_id))
    return task_id


def _asked(started: TaskStarted) -> object:
    return (
        started.request,
        started.session,
        started.dry_run,
        started.data,
        started.agent,
        started.output,
        started.force_tool,
        started.webhook,
        started.deps,
        started.model,
        started.added_instructions,
        started.history,
        [(file.name, file.sha256) for file in started.files],
        [(c.tool, c.arguments) for c in started.plan or ()],
    )
