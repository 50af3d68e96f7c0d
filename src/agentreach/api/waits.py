"""Finding and settling waits."""

from typing import Any

from agentreach.api.app import App, Who
from agentreach.core.inputs import to_storable_json, to_unaltered_json
from agentreach.core.principal import APPROVER, OPERATOR
from agentreach.core.state import TaskState
from agentreach.core.waits import Wait
from agentreach.dispatch import callbacks
from agentreach.dispatch.waits import Decision
from agentreach.policy import access
from agentreach.store import listing


async def find(
    app: App,
    *,
    after: tuple[float, str] | None = None,
    limit: int = 1000,
    for_people: bool = False,
    principal: Who = OPERATOR,
) -> list[Wait]:
    """The open waits, oldest first. `for_people` leaves out timers and callbacks."""
    await app.runtime.settler.expire_overdue(only_looking=True)
    who = app.principal(principal)
    own = access.only_own(who, APPROVER)
    found = await app.runtime.store.db.scan(
        lambda tx: listing.open_waits(
            tx,
            app.settings.app,
            principal=own,
            roles=who.roles,
            after=after,
            for_people=for_people,
            limit=limit,
        )
    )
    return [wait.masked() for wait in found]


async def load(app: App, wait_id: str, principal: Who) -> tuple[TaskState, Wait]:
    """An open wait, with its task. Raises AlreadySettled for one that has been settled."""
    return await app.runtime.settler.find(wait_id, app.principal(principal))


async def settle(
    app: App,
    wait_id: str,
    decision: str,
    value: Any = None,
    *,
    seen: str | None = None,
    principal: Who = OPERATOR,
) -> None:
    """Raises AlreadySettled if someone was first, or the deadline has passed. `seen` is from a card."""
    given = Decision(wait_id, decision, to_unaltered_json(value, app.scrubber), seen)
    await app.runtime.settler.settle([given], app.principal(principal))


async def receive_callback(app: App, token: str, value: Any) -> str:
    """`token` is the last part of `context.callback_url`. Returns the id of the task."""
    return await callbacks.receive_callback(
        app.runtime.services, token, to_storable_json(value, app.scrubber)
    )
