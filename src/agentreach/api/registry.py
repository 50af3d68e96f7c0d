"""`ToolManager`: changing, inspecting and judging an app's tools. See docs/reference/registry.md."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agentreach.api import tasks, trials
from agentreach.api.app import App
from agentreach.core import codec
from agentreach.core.errors import ConfigError, Conflict, NotFound, ReachError, did_you_mean
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import ADMIN, AUDITOR, OPERATOR, Principal
from agentreach.core.views import Task, moment
from agentreach.dispatch.intake import TaskOptions
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.registry import changes, history, links, stats, views
from agentreach.registry.changes import Proposal
from agentreach.registry.definitions import MAX_DESCRIPTION_CHARACTERS
from agentreach.registry.labelled import MAX_REQUESTS, Labelled
from agentreach.registry.lint import Finding, lint
from agentreach.registry.registry import Registry
from agentreach.registry.versions import ToolVersions
from agentreach.registry.views import ToolLine, ToolView
from agentreach.routing.evaluation import NDCG_DEPTH, Evaluation, Trial, evaluate
from agentreach.routing.examples import MAX_REQUEST_CHARACTERS, key_of
from agentreach.routing.examples import Correction as Correction
from agentreach.store.database import Transaction
from agentreach.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentreach.routing.router import Explanation as Explanation
    from agentreach.routing.router import Router

MAX_DEFINITION_BYTES = 256 * 1024

Decide = Callable[[ToolVersions, float], Proposal]


class Scores(Struct, frozen=True):
    method: str
    current: Evaluation
    reworded: Evaluation | None = None
    gained: list[str] = []  # requests that only the reworded descriptions get right
    lost: list[str] = []


class ToolManager:
    """Changes take the admin role. Reports take the auditor's, except `find`, `stats` and `corrections`.

    A change that is given a view's `revision` as `seen` is refused if the tool has changed since.
    """

    def __init__(self, app: App) -> None:
        self._app = app
        self._registry = app.runtime.registry
        self._finder = app.runtime.finder
        self._store = app.runtime.store

    # Changing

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

    async def correct(
        self,
        tools: Sequence[str] | str,
        *,
        request: str | None = None,
        task_id: str | None = None,
        by: Principal = OPERATOR,
    ) -> Correction:
        """Put these tools first for a request. Anyone may for their own task; an admin, for any text."""
        text = await self._request_of(request, task_id, by)
        await self._registry.refresh()
        named = [tools] if isinstance(tools, str) else tools
        names = list(dict.fromkeys(self._usable_name(name, by) for name in named))
        if not names:
            raise ReachError(phrase("routing.name_the_tool"))

        examples = self._finder.examples

        def commit(tx: Transaction) -> Correction:
            now = self._store.clock()
            earlier = examples.correction(tx, key_of(text))
            if earlier and earlier.by != by.id and earlier.task_id != task_id and not by.holds(ADMIN):
                raise Conflict(phrase("routing.corrected_by_another"))
            wrong = examples.add_correction(tx, text, task_id or "", names, by.id, now)
            before = {"tools": wrong} if by.holds(AUDITOR) else None  # the author can read this entry
            after = {"tools": names} | ({"task_id": task_id} if task_id else {"request": text})
            history.write(tx, self._app.settings.app, by, now, "correct", names[0], before, after)
            return Correction(key_of(text), text, names, by.id, moment(now), task_id)

        await self._finder.saved()  # so that the task's own example is there to be withdrawn
        return await self._store.db.write(commit)

    async def uncorrect(self, correction_id: str, *, by: Principal = OPERATOR) -> Correction:
        """Remove a correction. Its author may, and an admin."""
        examples = self._finder.examples

        def commit(tx: Transaction) -> Correction:
            found = examples.correction(tx, correction_id)
            if found is None or not _sees(by, found):
                raise NotFound(phrase("routing.no_correction", id=correction_id[:60]))
            if found.by != by.id:
                access.require_role(by, ADMIN, phrase("purpose.remove_correction"))
            examples.remove_correction(tx, found.id)
            source = {"task_id": found.task_id} if found.task_id else {"request": found.request}
            before = {"tools": found.tools, **source}
            history.write(
                tx, self._app.settings.app, by, self._store.clock(), "uncorrect", found.tools[0], before, None
            )
            return found

        return await self._store.db.write(commit)

    # Looking

    async def corrections(self, *, principal: Principal = OPERATOR) -> list[Correction]:
        """Newest first: the principal's own, or all for an auditor."""
        every = await self._store.db.scan(self._finder.examples.corrections)
        return [it for it in every if _sees(principal, it)]

    async def all(self, *, principal: Principal = OPERATOR) -> list[ToolLine]:
        """Disabled ones too."""
        await whole_registry(self._app, principal)
        return [views.line_of(self._registry.versions_of(tool.name)) for tool in self._registry.tools]

    async def show(self, name: str, *, principal: Principal = OPERATOR) -> ToolView:
        await whole_registry(self._app, principal)
        managed = self._registry.versions_of(name)
        contracts = self._registry.shelf.contracts
        stored = await self._store.db.read(lambda tx: contracts.of(tx, managed.name))
        grants = await self._app.runtime.grants.list()
        active = [
            it for it in grants if it.tool == managed.name and it.status(self._store.clock()) == "active"
        ]
        return views.view_of(managed, stored, active)

    async def changes(
        self, name: str | None = None, *, limit: int = 100, principal: Principal = OPERATOR
    ) -> list[history.Change]:
        """Newest first."""
        await whole_registry(self._app, principal)
        return await self._store.db.scan(lambda tx: history.read(tx, self._app.settings.app, name, limit))

    async def map(self, *, principal: Principal = OPERATOR) -> links.ToolMap:
        await whole_registry(self._app, principal)
        return links.draw(self._registry.tools)

    async def find(
        self,
        request: str,
        k: int = 5,
        *,
        descriptions: Mapping[str, str] | None = None,
        principal: Principal = OPERATOR,
    ) -> "Explanation":
        """What routing would offer for the request, with the scores. `descriptions` are not applied."""
        if not descriptions:
            return await self._finder.explain(request, principal, k)
        await whole_registry(self._app, principal)
        router = await self._finder.trial_router()
        return await router.explain(
            request, self._reworded(descriptions), k, allowed=self._registry.usable(principal)
        )

    async def stats(self, *, days: float | None = None, principal: Principal = OPERATOR) -> stats.Stats:
        """An auditor's covers every task. Anyone else's covers their own, and the tools they may use."""
        await self._registry.refresh()
        own = access.only_own(principal)
        versions = self._registry.versions()
        if own is not None:
            versions = {name: versions[name] for name in self._registry.usable(principal)}
        start = self._store.clock() - days * 86400 if days else 0
        return await self._store.db.scan(
            lambda tx: stats.gather(tx, self._app.settings.app, versions, own, start)
        )

    # Judging

    async def lint(self, *, principal: Principal = OPERATOR) -> list[Finding]:
        await whole_registry(self._app, principal)
        alike = [pair[:2] for pair in await self._finder.router.confusable(self._registry.tools)]
        return await asyncio.to_thread(lint, self._registry, self._app.settings.connectors, alike)

    async def evaluate(
        self,
        requests: Sequence[Labelled],
        *,
        k: int = 5,
        descriptions: Mapping[str, str] | None = None,
        principal: Principal = OPERATOR,
    ) -> Scores:
        """Score routing on (request, tools) pairs; and again with `descriptions`, which are not applied."""
        await whole_registry(self._app, principal)
        if len(requests) > MAX_REQUESTS or k < 1:
            raise ReachError(f"Give at most {MAX_REQUESTS:,} requests at a time, and a k of 1 or more.")
        named = self._registry.versions_of
        labelled = [(request, [named(name).name for name in tools]) for request, tools in requests]
        changed = self._reworded(descriptions or {})
        router = await self._finder.current_router()
        current = await _score(router, self._registry.tools, labelled, k)
        if not descriptions:
            return Scores(router.method, current)
        reworded = await _score(await self._finder.trial_router(), changed, labelled, k)
        return Scores(router.method, current, reworded, _only(current, reworded), _only(reworded, current))

    def _reworded(self, descriptions: Mapping[str, str]) -> list[Tool]:
        named = self._registry.versions_of
        texts = {named(name).name: self._description(text) for name, text in descriptions.items()}
        return [
            dataclasses.replace(it, description=texts[it.name]) if it.name in texts else it
            for it in self._registry.tools
        ]

    def _description(self, text: str) -> str:
        if not 0 < len(text.strip()) <= MAX_DESCRIPTION_CHARACTERS:
            raise ReachError(phrase("registry.description_length", limit=MAX_DESCRIPTION_CHARACTERS))
        return str(to_storable_json(text.strip(), self._app.scrubber))

    def _usable_name(self, name: str, principal: Principal) -> str:
        tool = self._registry.get(name)
        if tool is None or tool.name not in self._registry.usable(principal):
            raise NotFound(self._registry.no_such_tool(name, principal))
        return tool.name

    async def _request_of(self, request: str | None, task_id: str | None, by: Principal) -> str:
        if bool(task_id) == bool(request and request.strip()):
            raise ReachError(phrase("routing.text_or_task"))
        if task_id:
            state = await tasks.load_to_control(self._app, task_id, by, "correct")
            if state.started.plan is not None:
                raise ReachError(phrase("routing.not_routed"))
            request = state.started.request
        else:
            access.require_role(by, ADMIN, phrase("purpose.correct_routing"))
        if len(request or "") > MAX_REQUEST_CHARACTERS:
            raise ReachError(phrase("routing.too_long", limit=MAX_REQUEST_CHARACTERS))
        return str(to_storable_json(request, self._app.scrubber))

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


async def whole_registry(app: App, principal: Principal) -> Registry:
    access.require_role(principal, AUDITOR, phrase("purpose.see_registry"))
    await app.runtime.registry.refresh()
    return app.runtime.registry


def _sees(principal: Principal, correction: Correction) -> bool:
    return principal.holds(AUDITOR) or correction.by == principal.id


async def _score(router: "Router", tools: Sequence[Tool], labelled: Iterable[Labelled], k: int) -> Evaluation:
    trials = []
    for request, expected in labelled:
        ranked = await router.rank(request, tools, k=max(k, NDCG_DEPTH))
        trials.append(Trial(request, expected, [tool.name for tool in ranked]))
    return evaluate(trials, k)


def _only(these: Evaluation, those: Evaluation) -> list[str]:
    """The requests that are missed in `these` alone."""
    missed = {miss.request for miss in those.misses}
    return [miss.request for miss in these.misses if miss.request not in missed]
