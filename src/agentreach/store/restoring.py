"""A copy of a store cannot know what its open tasks did after it was taken.

So in the copy each of them that could write waits for a person, and restoring it repeats nothing silently.
"""

from sqlalchemy import or_, select

from agentreach.core.events import Event, TaskPaused, WaitOpened
from agentreach.core.state import TaskState
from agentreach.core.views import takeover
from agentreach.store import journal
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import tasks

_RULE = "restored"
_OPEN = Query(select(tasks.c.id).where(or_(tasks.c.status == "running", tasks.c.status == "waiting")))


def hold_open_tasks(tx: Transaction, source: str, now: float) -> int:
    """Returns how many wait. `source` names the copy, for whoever decides."""
    reason = (
        f"This task comes from {source}, and may have gone on after it. "
        "Check what it did since. Continuing could make those writes again."
    )
    held = 0
    for (task_id,) in tx.all(_OPEN):
        for state in filter(_could_write, journal.load_readable(tx, [task_id])):
            held += 1
            if not any(wait.rule == _RULE for wait in state.waits.values()):
                wait = takeover(state, now, _RULE, reason)
                events: list[Event] = [WaitOpened(wait, at=now), TaskPaused(at=now)]
                journal.append(tx, journal.head(tx, task_id), events)
    return held


def _could_write(state: TaskState) -> bool:
    has_model = state.started.plan is None
    return not state.cancelling and (has_model or any(call.risk != "L0" for call in state.unfinished()))
