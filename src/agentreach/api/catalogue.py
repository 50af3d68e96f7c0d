"""Browsing the tools: reports that stay quick in a large catalogue and a large store."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from agentreach.agent.tool_selection import all_fit
from agentreach.api.app import App
from agentreach.api.registry import ToolManager
from agentreach.api.tool_reports import whole_registry
from agentreach.context.compaction import DEFAULT_WINDOW_TOKENS
from agentreach.core.errors import NotFound
from agentreach.core.labels import Names
from agentreach.core.principal import AUDITOR, Principal
from agentreach.i18n import Language, phrase
from agentreach.policy import access
from agentreach.registry import stats
from agentreach.registry.links import Link, links_of
from agentreach.registry.lint import Finding, lint
from agentreach.registry.records import Rollout
from agentreach.registry.registry import Registry
from agentreach.toolkit.tools import Tool

CALLS_FOR_HEALTH = 100

# Comparing every tool with every other takes seconds in a large catalogue, so readers share one run.
_lints: WeakKeyDictionary[Registry, tuple[int, asyncio.Task[list[Finding]]]] = WeakKeyDictionary()


@dataclass
class Health:
    """Of a tool's latest calls. It is empty for all but an auditor."""

    usage: list[stats.ToolUsage] = field(default_factory=list)  # of each version
    findings: list[Finding] = field(default_factory=list)
    rollout: Rollout | None = None


async def visible(app: App, principal: Principal) -> Sequence[Tool]:
    """An auditor sees them all. Anyone else sees those that they may use."""
    registry = app.runtime.registry
    await registry.refresh()
    return registry.tools if principal.holds(AUDITOR) else list(registry.usable(principal).values())


def names(app: App, name: str, language: Language) -> Names:
    """What a reader calls a tool, which may be gone."""
    tool = app.runtime.registry.get(name)
    return Names(name, tool.labels if tool else None, language)


async def get(app: App, name: str, principal: Principal) -> Tool:
    tools = await visible(app, principal)
    tool = app.runtime.registry.get(name)
    if tool is None or tool not in tools:
        raise NotFound(phrase("registry.no_tool", name=name[:100]))
    return tool


async def health(app: App, tools: Sequence[Tool], principal: Principal) -> dict[str, Health]:
    found: dict[str, Health] = defaultdict(Health)
    if not principal.holds(AUDITOR):
        return found
    registry = app.runtime.registry
    versions = {tool.name: registry.versions_of(tool.name).versions for tool in tools}
    for tool in tools:
        found[tool.name].rollout = registry.versions_of(tool.name).rollout
    for finding in lint(registry, app.settings.connectors, tools=tools):  # all but `confusable`
        found[finding.tool].findings.append(finding)
    for usage in await app.runtime.store.db.scan(
        lambda tx: stats.latest_usage(tx, app.settings.app, versions, CALLS_FOR_HEALTH)
    ):
        found[usage.tool].usage.append(usage)
    return found


def is_routed(app: App, tools: Collection[Tool]) -> bool:
    """Whether they are too many to show a model all at once. The model is not loaded for this."""
    window = app.settings.limits.context_tokens or DEFAULT_WINDOW_TOKENS
    return not all_fit(tools, window, app.settings.routing.max_listed_tools)


async def wrong_picks(app: App, principal: Principal) -> list[stats.WrongPick]:
    names = {tool.name for tool in await visible(app, principal)}
    own = access.only_own(principal)
    return await app.runtime.store.db.scan(lambda tx: stats.wrong_picks(tx, app.settings.app, names, own))


async def lint_within(app: App, seconds: float, principal: Principal) -> list[Finding] | None:
    """None if the run takes longer. It goes on, for the next call to find."""
    registry = await whole_registry(app, principal)
    revision, run = _lints.get(registry, (None, None))
    if run is None or (run.done() and (revision != registry.revision or run.exception())):
        revision = registry.revision
        run = asyncio.create_task(ToolManager(app).lint(principal=principal))
        _lints[registry] = (revision, run)
    await asyncio.wait([run], timeout=seconds)
    return run.result() if run.done() and revision == registry.revision else None


async def links(app: App, principal: Principal) -> tuple[list[Link], dict[str, Tool | None]]:
    """Which tool requires or falls back to which, and the tool behind each name."""
    registry = await whole_registry(app, principal)
    found = list(links_of(registry.tools))
    return found, {name: registry.get(name) for link in found for name in (link.tool, link.target)}
