"""Recognising a direct write that a client has sent again, where its protocol gives it no key."""

from collections.abc import Sequence

from agentreach.core.events import OPEN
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
