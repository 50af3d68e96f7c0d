"""How much was done, how well, how fast and at what cost."""

from collections.abc import Sequence
from typing import NamedTuple

from agentreach.api.app import App
from agentreach.core.principal import Principal
from agentreach.policy import access
from agentreach.store import channels, overview

FAILURES_COUNTED = 1000


class Failures(NamedTuple):
    tool: str
    status: str
    code: str | None
    failures: int


async def periods(
    app: App, edges: Sequence[float], principal: Principal, channel: str | None = None
) -> list[overview.Period]:
    """One between each two edges. An auditor's cover every task, and anyone else's their own."""
    own = access.only_own(principal)
    return await app.runtime.store.db.scan(
        lambda tx: overview.periods(tx, app.settings.app, own, edges, channel)
    )


async def failing_tools(
    app: App, since: float, principal: Principal, channel: str | None = None
) -> list[Failures]:
    """Among the latest failures. The most frequent come first."""
    own = access.only_own(principal)
    rows = await app.runtime.store.db.scan(
        lambda tx: overview.failing_tools(tx, app.settings.app, own, since, FAILURES_COUNTED, channel)
    )
    return [Failures(*row) for row in rows]


async def conversations(app: App, since: float, principal: Principal) -> dict[str, int]:
    """How many have been held in chat, and with other frameworks' agents."""
    own = access.only_own(principal)
    return await app.runtime.store.db.scan(
        lambda tx: channels.conversations(tx, app.settings.app, own, since)
    )
