"""Conversations: a principal's own, and the one that a task belongs to."""

from contextlib import suppress
from typing import NamedTuple

from agentreach.api.app import App
from agentreach.config import SCRIPTED_MODEL, SCRIPTED_REQUEST
from agentreach.core.errors import NotFound
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.core.stored_json import Damaged
from agentreach.store import conversations, journal
from agentreach.store.conversations import Summary
from agentreach.store.database import Transaction


class ConversationLine(NamedTuple):
    title: str  # its first request
    summary: Summary
    bot: str  # the name of the chat bot that it was held with
    is_dry_run: bool


class Conversation(NamedTuple):
    turns: list[str]  # the ids of its tasks, oldest first
    channel: str
    bot: str


async def latest(
    app: App, principal: Principal, *, before: int | None = None, limit: int
) -> tuple[list[ConversationLine], int | None]:
    """The latest first, with the `before` of the next page, if there is one."""

    def read(tx: Transaction) -> tuple[list[ConversationLine], int | None]:
        found = conversations.latest(tx, app.settings.app, principal.id, before, limit + 1)
        lines = []
        for it in found[:limit]:
            with suppress(Damaged, NotFound):
                first = journal.first_event(tx, it.first_task)
                last = journal.first_event(tx, it.last_task)
                if first.principal.namespace == principal.namespace and (first.session or not first.plan):
                    title = first.request or (first.plan[0].tool if first.plan else "")
                    lines.append(ConversationLine(title, it, _bot(it.channel, first.session), last.dry_run))
        return lines, found[limit - 1].number if len(found) > limit else None

    return await app.runtime.store.db.scan(read)


async def around(app: App, task: TaskState) -> Conversation | None:
    """The one that this task is a turn of. None for a child or an undo. Load each turn as its reader."""
    started = task.started
    if started.parent:
        return None

    def read(tx: Transaction) -> Conversation:
        session = started.session and task.session_key
        channel = conversations.channel_of(tx, task.id)
        turns = conversations.turns(tx, session) if session else [task.id]
        return Conversation(turns, channel, _bot(channel, started.session))

    return await app.runtime.store.db.scan(read)


def scripted_request(app: App) -> str | None:
    """The only request that works, if the model is the demo's script."""
    return SCRIPTED_REQUEST if app.runtime.model_name == SCRIPTED_MODEL else None


def _bot(channel: str, session: str | None) -> str:
    """A bot names its sessions "chat.NAME:DIGEST:NUMBER"."""
    return session.rsplit(":", 2)[0].removeprefix("chat.") if session and channel == "chat" else ""
