"""Where a task came from: a person, a chat platform, another framework's agent, or a trigger."""

from sqlalchemy import ColumnElement, case, func, select

from agentreach.core.events import HOSTED
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import tasks

CHANNELS = ("user", "chat", "hosted", "automatic")

# A bot names its sessions "chat.PLATFORM:DIGEST:NUMBER", and the name ends a session's key.
_CHAT_SESSION = f'%,"chat.%:{"_" * 16}:%"]'

is_hosted = tasks.c.call_key.startswith(HOSTED)
is_in_chat = tasks.c.session.like(_CHAT_SESSION)
channel: ColumnElement[str] = case((is_hosted, "hosted"), (is_in_chat, "chat"), else_=tasks.c.origin)


def came_by(task_number: ColumnElement[int], wanted: str) -> ColumnElement[bool]:
    """For a table that names tasks by their numbers."""
    its_task = select(tasks.c.number).where(tasks.c.number == task_number, channel == wanted)
    return its_task.correlate_except(tasks).exists()


def conversations(tx: Transaction, app: str, principal: str | None, since: float) -> dict[str, int]:
    """The sessions of "chat" and of "hosted" that have had a task since then."""
    active = select(channel.label("channel"), tasks.c.session).where(
        tasks.c.session > "", tasks.c.app.concat("") == app, tasks.c.created_at >= since
    )
    if principal is not None:
        active = active.where(tasks.c.principal == principal)
    sessions = active.distinct().subquery()
    counts = tx.all(Query(select(sessions.c.channel, func.count()).group_by(sessions.c.channel)))
    return {name: count for name, count in counts if name in ("chat", "hosted")}
