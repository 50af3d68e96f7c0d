"""Whether a schedule is held, which means that it is not running as its owner asked."""

from collections.abc import Sequence
from contextlib import suppress

from agentreach.core.errors import NotFound
from agentreach.core.grants import Grant
from agentreach.core.principal import Principal
from agentreach.core.stored_json import Damaged
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import open_waits, timestamp
from agentreach.i18n import phrase
from agentreach.registry.registry import Registry
from agentreach.store.store import Store
from agentreach.text import waits as wait_words


async def last_run(store: Store, task_id: str | None) -> TaskTree | None:
    with suppress(NotFound, Damaged):
        return await store.with_descendants(await store.load(task_id)) if task_id else None
    return None


def ended_grant(
    name: str, owner: Principal, grants: Sequence[Grant], registry: Registry, now: float
) -> str | None:
    """A grant of the schedule that has ended with no successor. A revoked one was meant to end."""

    def is_in_force(grant: Grant) -> bool:
        tool = registry.get(grant.tool)
        is_current = tool.contract_hash == grant.contract if tool else not registry.tools  # none are loaded
        return grant.status(now) == "active" and is_current

    its = [it for it in grants if it.is_for(name, owner.id) and not it.task_id]
    covered = {it.tool for it in its if is_in_force(it)}
    for grant in {it.tool: it for it in its if it.trigger}.values():  # the newest for each tool
        if grant.tool in covered or grant.revoked_at:
            continue
        if grant.status(now) == "expired":
            return phrase(
                "held.grant_expired", id=grant.id, tool=grant.tool, time=timestamp(grant.expires_at)
            )
        return phrase("held.grant_outdated", id=grant.id, tool=grant.tool)
    return None


def stopped_run(run: TaskTree | None) -> str | None:
    if run is None:
        return None
    for wait in open_waits(run):
        if wait.kind in wait_words.FOR_A_PERSON:
            return phrase("held.run_waits", wait=wait_words.headline(wait), id=wait.id)
    for task in run:
        for call in task.calls.values():
            if call.outcome and call.outcome.code == "approval_expired":
                return phrase("held.not_approved", tool=call.tool, id=run.root.id)
    return None
