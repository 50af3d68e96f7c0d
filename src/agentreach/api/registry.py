"""`ToolManager`, and its changes to an app's tools. See docs/reference/registry.md."""

from collections.abc import Callable, Mapping
from typing import Any

from agentreach.api import tasks, trials
from agentreach.api.corrections import Corrections
from agentreach.api.tool_reports import ToolReports
from agentreach.core import codec
from agentreach.core.errors import ConfigError, Conflict, did_you_mean
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.core.views import Task
from agentreach.dispatch.intake import TaskOptions
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.registry import changes, history
from agentreach.registry.changes import Proposal
from agentreach.registry.versions import ToolVersions
from agentreach.registry.views import ToolView
from agentreach.store.database import Transaction

MAX_DEFINITION_BYTES = 256 * 1024

Decide = Callable[[ToolVersions, float], Proposal]


class ToolManager(ToolReports, Corrections):
    """Changes take the admin role.

    A change that is given a view's `revision` as `seen` is refused if the tool has changed since.
    """

    async def register(self, definition: Mapping[str, Any], *, by: Principal = OPERATOR) -> ToolView:
        """An HTTP tool. A further version of it takes no traffic until it is released or promoted."""
        access.require_role(by, ADMIN, phrase("purpose.change_tools"))
        given = to_storable_json(definition, self._app.scrubber)
        if not isinstance(given, dict) or len(codec.encode(given)) > MAX_DEFINITION_BYTES:
            raise ConfigError(phrase("registry.definition_size"))
        if self._app.scrubber.finds_in(definition):
            raise ConfigError(phrase("registry.definition_secret"))
        tool = self._registry.http.tool(given)
        credentials = self._app.settings.credentials
        tool.arguments_schema, tool.result_schema  # noqa: B018 - each raises if it is invalid
        self._registry.http.check_host(given)
        if tool.credential is not None and tool.credential not in credentials:
            hint = did_you_mean(tool.credential, credentials)
            raise ConfigError(phrase("registry.no_credential", name=tool.credential[:60], hint=hint))
        await self._commit("register", by, lambda *_: changes.register(self._registry, tool, given))
        return await self.show(tool.name, principal=by)

    async def delete(self, name: str, *, seen: str | None = None, by: Principal = OPERATOR) -> None:
        """A registered tool, with all its versions."""
        await self._decide("delete", name, seen, by, lambda it, _: changes.delete(self._registry, it))

    async def describe(
        self,
        name: str,
        description: str | None,
        *,
        version: str | None = None,
        draft: bool = False,
        seen: str | None = None,
        by: Principal = OPERATOR,
    ) -> ToolView:
        """Makes a version with this description, which is live unless it is a `draft`.

        None goes back to the original description.
        """
        if draft:
            drafted = self._description(description or "")
            return await self._change(
                "describe", name, seen, by, lambda it, _: changes.draft(it, version, drafted)
            )
        text = None if description is None else self._description(description)
        return await self._change(
            "describe", name, seen, by, lambda it, at: changes.describe(it, version, text, at)
        )

    async def enable(self, name: str, *, by: Principal = OPERATOR) -> ToolView:
        return await self._change("enable", name, None, by, lambda it, _: changes.switch(it, True))

    async def disable(self, name: str, *, by: Principal = OPERATOR) -> ToolView:
        """Every version, at once, also for the tasks under way."""
        return await self._change("disable", name, None, by, lambda it, _: changes.switch(it, False))

    async def release(
        self, name: str, version: str, percent: float, *, seen: str | None = None, by: Principal = OPERATOR
    ) -> ToolView:
        """Give the version to this share of the tasks that begin from now on."""
        return await self._change(
            "release", name, seen, by, lambda it, at: changes.release(it, version, percent, at)
        )

    async def promote(
        self, name: str, version: str | None = None, *, seen: str | None = None, by: Principal = OPERATOR
    ) -> ToolView:
        """Make a version the stable one: by default, the one being released."""
        return await self._change("promote", name, seen, by, lambda it, at: changes.promote(it, version, at))

    async def rollback(
        self, name: str, to: str | None = None, *, seen: str | None = None, by: Principal = OPERATOR
    ) -> ToolView:
        """Give every task to the version `to`. By default, end the release, or else undo a promotion."""
        return await self._change("rollback", name, seen, by, lambda it, at: changes.roll_back(it, to, at))

    async def try_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        version: str | None = None,
        before: Mapping[str, Mapping[str, Any]] | None = None,
        dry_run: bool = False,
        by: Principal = OPERATOR,
    ) -> Task:
        """A real call, after one to each tool that it requires. `before` has their arguments, by tool."""
        options: TaskOptions = {"principal": by, "dry_run": dry_run}
        by_tool = {**(before or {}), name: arguments or {}}
        return await tasks.outcome(self._app, await trials.accept(self._app, name, version, by_tool, options))

    async def _change(
        self, action: str, name: str, seen: str | None, by: Principal, decide: Decide
    ) -> ToolView:
        await self._decide(action, name, seen, by, decide)
        return await self.show(name, principal=by)

    async def _decide(self, action: str, name: str, seen: str | None, by: Principal, decide: Decide) -> None:
        access.require_role(by, ADMIN, phrase("purpose.change_tools"))

        def propose(tx: Transaction, now: float) -> Proposal:
            managed = self._registry.versions_of(name)
            if seen in (None, managed.revision):
                return decide(managed, now)
            last = history.latest_to_tool(tx, self._app.settings.app, managed.name)
            author = phrase("registry.changed_by", by=last.by) if last else None
            raise Conflict(joined([phrase("registry.stale", tool=managed.name), author]))

        await self._commit(action, by, propose)

    async def _commit(
        self, action: str, by: Principal, propose: Callable[[Transaction, float], Proposal]
    ) -> None:
        """The change and its audit entry are one transaction."""
        registry = self._registry
        shelf = self._registry.shelf
        app = self._app.settings.app

        def commit(tx: Transaction) -> bool:
            if not registry.is_current(tx):  # another change came first
                return False
            # The time is taken under the write lock: a task that begins later is also stored later.
            change = propose(tx, now := self._store.clock())
            if change.before != change.after:
                shelf.put_record(tx, change.record)
                shelf.drop_contracts(tx, change.record.name, change.dropped)
                if change.added:
                    shelf.put_contract(tx, change.added, now)
                history.write(tx, app, by, now, action, change.record.name, change.before, change.after)
            return True

        while not await self._store.db.write(commit):
            await registry.refresh()
        await registry.refresh()
