"""Inspecting and judging an app's tools: the part of `ToolManager` that changes nothing."""

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from agentreach.api.app import App
from agentreach.core.errors import ReachError
from agentreach.core.inputs import to_storable_json
from agentreach.core.principal import AUDITOR, OPERATOR, Principal
from agentreach.i18n import phrase
from agentreach.policy import access
from agentreach.registry import history, links, stats, views
from agentreach.registry.definitions import MAX_DESCRIPTION_CHARACTERS
from agentreach.registry.labelled import MAX_REQUESTS, Labelled
from agentreach.registry.lint import Finding, lint
from agentreach.registry.registry import Registry
from agentreach.registry.views import ToolLine, ToolView
from agentreach.routing.evaluation import NDCG_DEPTH, Evaluation, Trial, evaluate
from agentreach.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentreach.routing.router import Explanation as Explanation
    from agentreach.routing.router import Router


class Scores(Struct, frozen=True):
    method: str
    current: Evaluation
    reworded: Evaluation | None = None
    gained: list[str] = []  # requests that only the reworded descriptions get right
    lost: list[str] = []


class ToolReports:
    """They take the auditor role, except `find` and `stats`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._registry = app.runtime.registry
        self._finder = app.runtime.finder
        self._store = app.runtime.store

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


async def whole_registry(app: App, principal: Principal) -> Registry:
    access.require_role(principal, AUDITOR, phrase("purpose.see_registry"))
    await app.runtime.registry.refresh()
    return app.runtime.registry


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
