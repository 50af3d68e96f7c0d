"""Searching the tools that a principal may use, with what has been learned from use."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agentreach.core.events import Event, TaskEnded
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.routing.examples import MAX_REQUEST_CHARACTERS, Examples, Head
from agentreach.search.settings import RoutingSettings
from agentreach.store.database import StoreError
from agentreach.store.overview import is_empty
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentreach.routing.router import Explanation, Router

log = logging.getLogger("agentreach")

FEW_TOOLS = 10  # so few that nobody searches them, and nothing is learned about them


class ToolFinder:
    def __init__(self, registry: Registry, settings: RoutingSettings, store: Store, app: str) -> None:
        self._registry = registry
        self.settings = settings
        self._store = store
        self.examples = Examples(app)
        self.on_progress: Callable[[int, int], None] = lambda done, total: None
        self._taught = Head()
        self._teaching = asyncio.Lock()
        self._saving: set[asyncio.Task[None]] = set()
        store.watchers.append(self._on_commit)

    @cached_property
    def router(self) -> "Router":
        return self._new_router()

    async def close(self) -> None:
        """Finish what is being learned."""
        await self.saved()

    async def find(self, request: str, principal: Principal, k: int = 5) -> list[Tool]:
        router = await self.current_router()
        registry = self._registry
        return await router.rank(request, registry.tools, allowed=registry.usable(principal), k=k)

    async def find_fitting(self, request: str, principal: Principal, k: int = 5) -> list[Tool]:
        """As `find`, less the tools that have nothing to do with the request."""
        found = await self.explain(request, principal, k)
        usable = self._registry.usable(principal)
        return [usable[it.name] for it in found.tools if it.fits and it.name in usable]

    async def explain(self, request: str, principal: Principal, k: int = 5) -> "Explanation":
        router = await self.current_router()
        registry = self._registry
        return await router.explain(request, registry.tools, k, allowed=registry.usable(principal))

    async def current_router(self) -> "Router":
        """With every example so far, from any process."""
        await self.saved()
        if await self._store.db.read(self.examples.head) != self._taught:
            await asyncio.shield(self._catch_up())
        await self._registry.refresh()
        return self.router

    async def trial_router(self) -> "Router":
        """Knows what the one in use knows, and can rank other tools without disturbing it."""
        router = self._new_router()
        _, examples = await self._store.db.scan(lambda tx: self.examples.after(tx, Head()))
        await router.learn(examples)
        router.corrected = await self._store.db.scan(self.examples.corrected_tools)
        return router

    def _new_router(self) -> "Router":
        self.settings.require_extra(phrase("extra.for_search", count=len(self._registry.tools)))
        from agentreach.routing.router import Router

        return Router(self.settings, lambda done, total: self.on_progress(done, total))

    async def _catch_up(self) -> None:
        async with self._teaching:
            if await self._store.db.read(self.examples.head) == self._taught:
                return
            head, examples = await self._store.db.scan(lambda tx: self.examples.after(tx, self._taught))
            # A router cannot unlearn.
            router = self.router if head.withdrawn == self._taught.withdrawn else self._new_router()
            await router.learn(examples)
            if self._taught == Head() or head.corrected != self._taught.corrected:
                router.corrected = await self._store.db.scan(self.examples.corrected_tools)
            self.router = router
            self._taught = head

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if len(self._registry.tools) <= FEW_TOOLS or state.status != "success":
            return
        started = state.started
        is_example = started.plan is None and len(started.request) <= MAX_REQUEST_CHARACTERS
        if is_example and any(isinstance(event, TaskEnded) for event in new):
            saving = asyncio.create_task(self._save(started.request, state.id, self._served(state)))
            self._saving.add(saving)
            saving.add_done_callback(self._saving.discard)

    def _served(self, state: TaskState) -> list[str]:
        """Without prerequisites, which come along anyway, or reads that came back empty beside others."""
        found = [(self._registry.get(call.call.tool, state), call) for call in state.calls.values()]
        served = [
            (tool, call) for tool, call in found if tool and call.succeeded and not isinstance(tool, TaskTool)
        ]
        required = {name for tool, _ in served for name in tool.requires}
        served = [(tool, call) for tool, call in served if tool.name not in required]
        fruitful = [(tool, call) for tool, call in served if tool.writes or not is_empty(call.stored)]
        return list(dict.fromkeys(tool.name for tool, _ in fruitful or served))

    async def _save(self, request: str, task_id: str, tools: list[str]) -> None:
        store = self._store
        try:
            await store.db.write(lambda tx: self.examples.add_use(tx, request, task_id, tools, store.clock()))
        except StoreError as error:
            log.warning("Routing could not learn from task %s: %s", task_id, error)

    async def saved(self) -> None:
        """Returns once the examples of the tasks that have ended are in the store."""
        if self._saving:
            await asyncio.wait(list(self._saving))
