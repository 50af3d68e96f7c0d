"""Schedules, with the grants that they need."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from agentreach.api import tasks
from agentreach.api.app import App, Who
from agentreach.core.errors import NotAllowed, ReachError
from agentreach.core.principal import APPROVER, OPERATOR
from agentreach.i18n import phrase
from agentreach.policy.approvers import check_grants_to
from agentreach.registry.task_tools import TaskTool
from agentreach.triggers.needs import Needs
from agentreach.triggers.schedules import Schedule


class ScheduleManager:
    def __init__(self, app: App) -> None:
        self._app = app
        self._schedules = app.runtime.triggers.schedules

    def preview(self, count: int = 5, **timing: Any) -> list[datetime]:
        """The next runs of a `cron` or an `at`, in its `timezone`."""
        return self._schedules.preview(count, **timing)

    async def needs(
        self,
        name: str,
        *,
        writes: Mapping[str, Any] | None = None,
        until: datetime | str | None = None,
        principal: Who = OPERATOR,
        **timing: Any,
    ) -> Needs:
        """The grants that `create` would make with these arguments. Nothing is stored."""
        return await self._schedules.needs(name, self._app.principal(principal), timing, writes, until)

    async def create(
        self,
        name: str,
        *,
        grant: bool | None = None,
        writes: Mapping[str, Any] | None = None,
        until: datetime | str | None = None,
        principal: Who = OPERATOR,
        may_approve: bool = True,
        deps: Any = None,
        **timing: Any,
    ) -> Schedule:
        """Takes the keys of a scheduled trigger. Its tasks run as the principal, and are `automatic`.

        `grant`, which `writes` implies, also makes the grants that it needs. For anyone but a lone operator,
        or without `may_approve`, that opens an approval, and the schedule exists only once that is given.
        """
        owner = self._app.principal(principal)
        needs = await self._schedules.needs(name, owner, timing, writes, until)
        if not (needs.grants and (writes is not None if grant is None else grant)):
            made = await self._schedules.create(name, owner, timing, deps=deps)
            return replace(made, needs=needs) if needs.grants or needs.not_granted else made
        if may_approve and await self.may_grant(principal=owner):
            made = await self._schedules.create(
                name, owner, timing, needs.grants, granted_by=owner.id, deps=deps
            )
            return replace(made, needs=needs)
        if not isinstance(self._app.runtime.registry.get("create_schedule"), TaskTool):
            # The app has its own tool of that name, so there is no card to open.
            raise NotAllowed(phrase("policy.makes_grants"))
        shown = {"writes": {it.tool: it.bounds for it in needs.grants}, "until": needs.grants[0].until}
        draft = self._schedules.draft(name, owner, timing)
        asked = await tasks.call(
            self._app, "create_schedule", {"name": name, **draft.timing, **shown}, principal=owner, deps=deps
        )
        if not asked.waits:
            raise ReachError(asked.outcome.message if asked.outcome else asked.status)
        return replace(draft, needs=needs, approval=asked.waits[0].id)

    async def may_grant(self, *, principal: Who = OPERATOR) -> bool:
        """Whether it may give its own schedule the grants, with nobody else's approval."""
        owner = self._app.principal(principal)
        try:
            await check_grants_to(self._app.runtime.rights, owner, owner.id)
        except NotAllowed:
            return False
        return owner.holds(APPROVER)

    async def delete(self, name: str, *, principal: Who = OPERATOR) -> None:
        await self._schedules.delete(name, principal=self._app.principal(principal))

    async def held(self, *, principal: Who = OPERATOR) -> list[Schedule]:
        """The principal's own that are held. An admin also answers for those of the config."""
        return await self._schedules.held(self._app.principal(principal))

    async def list(self, *, principal: Who = OPERATOR) -> list[Schedule]:
        """The principal's own, or all for an auditor."""
        return await self._schedules.list(principal=self._app.principal(principal))
