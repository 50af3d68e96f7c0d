"""Searching the tools that a principal may use."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from agentreach.core.principal import Principal
from agentreach.registry.registry import Registry
from agentreach.routing.settings import RoutingSettings
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentreach.routing.router import Router


class ToolFinder:
    def __init__(self, registry: Registry, settings: RoutingSettings, store: Store, app: str) -> None:
        self._registry, self._settings = registry, settings
        self.on_progress: Callable[[int, int], None] = lambda done, total: None

    @cached_property
    def router(self) -> "Router":
        from agentreach.routing.router import Router

        return Router(self._settings, lambda done, total: self.on_progress(done, total))

    async def close(self) -> None:
        """Finish what is being learned."""

    async def find(self, request: str, principal: Principal, k: int = 5) -> list[Tool]:
        registry = self._registry
        return await self.router.rank(request, registry.tools, allowed=registry.usable(principal), k=k)
