"""Lists of the tasks that a principal may see."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from agentreach.api.app import App, Who
from agentreach.core.events import Limits, TaskStarted
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.core.state import session_key
from agentreach.policy import access
from agentreach.store import journal, listing, restrictions, standings, task_search
from agentreach.store.database import Transaction
from agentreach.store.listing import TaskLine

Position = tuple[float, str]  # when a task last changed, and its id

_ALL = 2**31


async def find(
    app: App,
    *,
    status: str | None = None,
    before: int | None = None,
    limit: int = 100,
    principal: Who = OPERATOR,
    asked_by: str | None = None,
    origin: str | None = None,
    text: str | None = None,
    tool: str | None = None,
    requests_only: bool = False,
    with_failed_call: bool = False,
    channel: str | None = None,
    since: datetime | None = None,
    by_conversation: bool = False,
    plain_only: bool = False,
) -> list[TaskLine]:
    """The principal's tasks, or everyone's for an auditor, newest first.

    `plain_only` leaves out dry runs, undone tasks and those in which no call succeeded.
    """
    who = app.principal(principal)
    own = access.only_own(who)
    if own and asked_by not in (None, own):
        return []
    if text:
        await task_search.catch_up(app.runtime.store.db, app.settings.app)
    find = standings.plain_lines if plain_only else standings.task_lines
    lines = await app.runtime.store.db.scan(
        lambda tx: find(
            tx,
            app.settings.app,
            principal=own or asked_by,
            status=status,
            origin=origin,
            text=text,
            tool=tool,
            requests_only=requests_only,
            with_failed_call=with_failed_call,
            channel=channel,
            since=since.timestamp() if since else None,
            by_conversation=by_conversation,
            before=before,
            limit=limit,
        )
    )
    if own or who.holds(ADMIN):
        return lines
    masked = await app.runtime.store.db.scan(partial(_with_restricted_briefs, app.settings.app, who, lines))
    if text:  # that one matches would tell what it holds
        return [line for line in lines if line.id not in masked]
    return [replace(line, request=restrictions.MASK) if line.id in masked else line for line in lines]


def _with_restricted_briefs(app: str, reader: Principal, lines: list[TaskLine], tx: Transaction) -> set[str]:
    sessions = restrictions.sessions_of_children(tx, [line.number for line in lines])
    return {
        line.id
        for line in lines
        if line.principal != reader.id and line.id in sessions
        if not all(reader.holds(*it.roles) for it in restrictions.of_session(tx, app, sessions[line.id]))
    }


async def find_own_roots(
    app: App,
    principal: Principal,
    *,
    session: str | None,
    statuses: Collection[str],
    changed_after: float | None,
    waits_fit: Callable[[set[str]], bool] | None,
    before: Position | None,
    limit: int,
) -> tuple[list[Position], int]:
    """A page of the principal's own top-level tasks, the latest change first, and how many there are in all.

    `waits_fit` picks tasks by the kinds of wait that are open in their tree.
    """
    name = app.settings.app
    key = session_key(TaskStarted("", name, principal, "user", Limits(), session=session))

    def look(tx: Transaction) -> tuple[list[Position], int]:
        roots = partial(
            listing.roots_by_change,
            tx,
            name,
            principal.id,
            session=key,
            statuses=statuses,
            changed_after=changed_after,
        )
        if waits_fit is None:
            return roots(before=before, limit=limit)
        kinds: dict[str, set[str]] = defaultdict(set)
        for wait in listing.open_waits(tx, name, principal=principal.id, limit=_ALL):
            kinds[journal.head(tx, wait.task_id)["root"]].add(wait.kind)
        found = [(at, task_id) for at, task_id in roots(limit=_ALL)[0] if waits_fit(kinds[task_id])]
        return [it for it in found if not before or it < before][:limit], len(found)

    return await app.runtime.store.db.scan(look)


async def requests_by(app: App, principal: Principal, limit: int) -> list[str]:
    """What the principal last asked of the model, in full, oldest first."""
    lines = await find(
        app, principal=principal, asked_by=principal.id, origin="user", requests_only=True, limit=limit
    )
    starts = await app.runtime.store.db.scan(lambda tx: [journal.first_event(tx, it.id) for it in lines])
    return [started.request for started in reversed(starts) if not started.plan]
