"""The parts of an open `Reach`, wired together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from agentreach import telemetry, tool_loader
from agentreach.agent.answer import OutputCheck
from agentreach.agent.loop import Loop
from agentreach.agent.model_turn import AgentDeps
from agentreach.builtins import waiting
from agentreach.builtins.people import access_tool, ask_user, memory_tools
from agentreach.builtins.planning import reach_call_tool, search_tool, sequence_tool
from agentreach.builtins.query import query_tool
from agentreach.builtins.results import result_tools
from agentreach.config import Settings
from agentreach.context.memory import Memories
from agentreach.core.errors import ConfigError, ReachError
from agentreach.core.events import Limits
from agentreach.core.masking import Scrubber
from agentreach.core.user_code import guard_loop
from agentreach.core.validation import validated
from agentreach.credentials.sources import source_from
from agentreach.credentials.vault import Vault
from agentreach.dispatch.background import BackgroundJobs
from agentreach.dispatch.dispatcher import Dispatcher
from agentreach.dispatch.intake import Intake
from agentreach.dispatch.local_worker import LocalWorker
from agentreach.dispatch.progress import ProgressFeed
from agentreach.dispatch.queues import QueuedLoop
from agentreach.dispatch.sequences import Sequences
from agentreach.dispatch.task_tree import TreeRunner
from agentreach.dispatch.waits import Settler
from agentreach.dispatch.worker import Worker
from agentreach.execution.callers import Callers
from agentreach.execution.invocation import Services
from agentreach.execution.pipeline import Pipeline
from agentreach.models.base import Model
from agentreach.models.load import load_model
from agentreach.notify.channels import Channel
from agentreach.notify.settings import WebhookSettings
from agentreach.notify.webhooks import Webhooks
from agentreach.policy.folders import AllowedFolders
from agentreach.policy.grants import Grants
from agentreach.policy.policy import Policy
from agentreach.policy.rights import Rights
from agentreach.registry.registry import Registry
from agentreach.results.reading import Results
from agentreach.routing.finder import ToolFinder
from agentreach.store.signing import SignedUrls
from agentreach.store.store import Clock, Store
from agentreach.store.task_writer import TaskWriter
from agentreach.store.upgrading import index_doubtful_calls
from agentreach.telemetry.records import scrubbing_records
from agentreach.toolkit.tools import Tool
from agentreach.triggers.engine import Triggers, principals_of
from agentreach.triggers.launcher import Launcher
from agentreach.triggers.scheduling_tools import scheduling_tools
from agentreach.triggers.sources.base import Inlet
from agentreach.triggers.sources.catalog import EventSources

_SHORTEST_KEY = (
    16  # shorter ones, such as "ollama" or "postgres", are placeholders that ordinary text may hold
)


class Runtime:
    def __init__(
        self,
        settings: Settings,
        model: Model | None,
        store: Store,
        scrubber: Scrubber,
        tools: list[Tool],
        opened: tool_loader.Opened,
    ) -> None:
        self.settings, self.store, self.scrubber, self.connectors = (
            settings,
            store,
            scrubber,
            opened.connectors,
        )
        self._models: dict[str | None, Model] = {None: model} if model else {}
        app = settings.app
        store.queue_size = int(settings.server.get("queue_size") or store.queue_size)
        sources = {
            name: source_from(given, f"credentials.{name}", settings.folder)
            for name, given in settings.credentials.items()
        }
        self.vault = Vault(sources, store, scrubber, app)
        tools = tool_loader.described_safely(tools, scrubber)  # which knows the credentials by now
        self.registry = Registry(tools, store, app, settings.registry, opened.unavailable)
        self.grants = Grants(store, self.registry, app)
        self.memories = Memories(store, scrubber, app)
        self.results = Results(store)
        self.finder = ToolFinder(self.registry, settings.routing, store, app)
        folders = AllowedFolders(tool_loader.shared_folders(settings, opened, tools))
        policy = Policy(settings.policy, self.grants, store)
        self.rights = Rights(store, app, settings.principals, principals_of(settings.triggers))
        self.services = Services(
            app,
            store,
            self.registry,
            policy,
            self.rights,
            self.results,
            self.vault,
            scrubber,
            folders,
            SignedUrls(store, app, settings.public_url, settings.server.get("port") or 8080),
            Callers(store),
        )
        self.pipeline = Pipeline(self.services)
        self.deps = AgentDeps(
            self.services,
            self.model,
            settings.instructions,
            self.memories,
            self.finder,
            settings.limits.context_tokens,
        )
        self.feed = ProgressFeed(store)
        self.settler = Settler(self.pipeline, app)
        self.dispatcher = Dispatcher(store, app, self._loop, scrubber, self.services.callers)
        self.trees = TreeRunner(store, self.dispatcher, self.settler)
        self.worker = _worker_type(store)(store, app, self.dispatcher, self.settler, self.trees, scrubber)
        limits = Limits(**settings.limits.model_dump(exclude={"context_tokens"}))
        self.webhooks = Webhooks(store, app, scrubber)
        if table := settings.server.get("webhooks"):
            self.webhooks.configure(validated(WebhookSettings, table, "server.webhooks"))
        self.intake = Intake(
            self.deps, self.dispatcher, self.worker, app, limits, settings.timezone, self.webhooks.check
        )
        self.sequences = Sequences(self.services, self.intake, app)
        self.triggers = Triggers(
            settings.triggers,
            self.services,
            self.grants,
            Launcher(self.intake, self.sequences),
            settings.timezone,
        )
        self.sources = EventSources(settings.sources, self._inlet, scrubber)
        self.channels = [
            Channel(name, table, app, self.services, self.intake, self.trees)
            for name, table in settings.notify.items()
        ]
        self.jobs = BackgroundJobs(self.sources.jobs() | {it.where: it.run for it in self.channels}, scrubber)
        self.registry.add_builtins(
            [
                *result_tools(self.results),
                query_tool(self.results),
                search_tool(self.registry, self.finder),
                sequence_tool(self.registry, settings.agent.sequences),
                access_tool(self.registry),
                reach_call_tool,
                *scheduling_tools(self.triggers.schedules),
                *(waiting.wait, waiting.wait_for_callback, waiting.read_input),
                *([ask_user] if settings.agent.ask_user else []),
                *(memory_tools(self.memories) if settings.agent.memory else []),
            ]
        )

    def model(self, agent: str | None = None) -> Model:
        """Loaded at first need: listing tasks and making direct calls take no model."""
        if agent not in self._models:
            given = getattr(self.registry.get(agent), "model", None) if agent else self.settings.model
            if given is None and agent:
                return self.model()
            if given is None:
                raise ConfigError(
                    'No model is set. Add model = "openai:NAME" to reach.toml, or set REACH_MODEL.'
                )
            self._models[agent] = given if hasattr(given, "reply") else self._loaded(given)  # type: ignore[assignment]
        return self._models[agent]

    def _loaded(self, settings: Any) -> Model:
        model = load_model(settings, self.vault)
        for secret in model.secrets:
            _learn(self.scrubber, secret)
        return model

    async def close(self) -> None:
        self.triggers.stop()
        await self.jobs.stop()
        await self.worker.drain()
        await self.webhooks.close()
        self.results.engines.end_spare()
        await self.finder.close()
        await self.registry.close()
        await self.vault.close()
        for model in self._models.values():
            await model.close()

    def _inlet(self, source: str) -> Inlet:
        event_triggers = self.triggers.event_triggers
        return Inlet(
            source, self.settings.app, self.store, event_triggers, self.intake.plain, self.connectors
        )

    def _loop(self, writer: TaskWriter, output_check: OutputCheck | None) -> Loop:
        kind = QueuedLoop if self.store.spans_machines else Loop
        return kind(writer, self.pipeline, self.deps, self.feed.listener, output_check)


def _learn(scrubber: Scrubber, key: str) -> None:
    if len(key) >= _SHORTEST_KEY:
        scrubber.learn(key)


def _worker_type(store: Store) -> type[Worker]:
    if not store.spans_machines:
        return LocalWorker
    from agentreach.dispatch.cluster_worker import ClusterWorker

    return ClusterWorker


@asynccontextmanager
async def open_runtime(
    settings: Settings, model: Model | None, given_tools: Iterable[Any], clock: Clock
) -> AsyncIterator[Runtime]:
    guard_loop(asyncio.get_running_loop())
    async with AsyncExitStack() as stack:
        scrubber = Scrubber()
        stack.enter_context(scrubbing_records(scrubber))
        changes: asyncio.Queue[list[Tool]] = asyncio.Queue()
        own = tool_loader.own_tools(given_tools, settings)
        opened = await tool_loader.open_connectors(settings, scrubber, stack, changes.put_nowait)
        connectors, offered = opened.connectors, opened.tools
        if is_whole := not opened.unavailable():
            tool_loader.check_overrides(own + offered, settings.tools, "tools")
            tool_loader.check_agents(own + offered)
        store = Store(settings.store, settings.folder, clock)
        stack.push_async_callback(store.close)
        _learn(scrubber, store.db.password)
        telemetry.observe(store)
        tools = tool_loader.overridden(own + offered, settings.tools, "tools")
        runtime = Runtime(settings, model, store, scrubber, tools, opened)
        stack.push_async_callback(runtime.close)
        await runtime.registry.open()
        await index_doubtful_calls(store, settings.app)
        for channel in runtime.channels if is_whole else ():
            channel.check()
        if connectors:
            stack.callback(asyncio.create_task(_follow_changes(runtime, own, changes)).cancel)
        yield runtime


async def _follow_changes(runtime: Runtime, own: list[Tool], changes: "asyncio.Queue[list[Tool]]") -> None:
    while True:
        offered = await changes.get()
        try:
            tools = tool_loader.overridden_where_fit(own + offered, runtime.settings.tools, "tools")
            await runtime.registry.replace_code(tool_loader.described_safely(tools, runtime.scrubber))
        except ReachError as error:
            logging.getLogger("agentreach").error("A connector's new tools were refused: %s", error)
