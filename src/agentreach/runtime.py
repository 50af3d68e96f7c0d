"""The parts of an open `Reach`, wired together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from agentreach import telemetry, tool_loader
from agentreach.agent.budgets import Budgets
from agentreach.agent.loop import Loop
from agentreach.agent.model_turn import AgentDeps
from agentreach.builtins import waiting
from agentreach.builtins.people import access_tool, ask_user, memory_tools
from agentreach.builtins.planning import reach_call_tool, search_tool, sequence_tool
from agentreach.builtins.query import query_tool
from agentreach.builtins.results import result_tools
from agentreach.builtins.uploads import file_reader
from agentreach.config import Settings
from agentreach.context.memory import Memories
from agentreach.core.errors import ConfigError, ReachError
from agentreach.core.events import Limits, TaskStarted
from agentreach.core.inputs import to_storable_json
from agentreach.core.masking import Scrubber
from agentreach.core.user_code import guard_loop
from agentreach.core.validation import validated
from agentreach.core.zones import host_zone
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
from agentreach.models.choice import model_named
from agentreach.models.load import load_model
from agentreach.notify.channels import Channel, ChannelSettings
from agentreach.notify.settings import WebhookSettings
from agentreach.notify.webhooks import Webhooks
from agentreach.policy.folders import AllowedFolders
from agentreach.policy.grants import Grants
from agentreach.policy.policy import Policy
from agentreach.policy.rights import Rights
from agentreach.policy.rule_book import RuleBook
from agentreach.policy.rule_checks import check_rules
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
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

# Shorter keys, such as "ollama" or "postgres", are placeholders that ordinary text may hold.
_SHORTEST_KEY = 16


class Runtime:
    def __init__(
        self,
        settings: Settings,
        model: Model | None,
        store: Store,
        scrubber: Scrubber,
        tools: list[Tool],
        opened: tool_loader.OpenedConnectors,
    ) -> None:
        self.settings = settings
        self.store = store
        self.scrubber = scrubber
        self.connectors = opened.connectors
        self._models: dict[str | None, Model] = {None: model} if model else {}
        self.model_name: str | None = getattr(model or settings.model, "name", None)
        self._chosen_models: dict[str, Model] = {}
        app = settings.app
        store.queue_size = int(settings.server.get("queue_size") or store.queue_size)

        # Tools, and who may use them.
        credentials = settings.credentials.items()
        sources = {name: source_from(it, f"credentials.{name}", settings.folder) for name, it in credentials}
        self.vault = Vault(sources, store, scrubber, app)
        for connector in self.connectors.values():
            connector.use_credentials(self.vault.fetch_for_connector)
        tools = tool_loader.described_safely(tools, scrubber)  # which knows the credentials by now
        self.registry = Registry(tools, store, app, settings.registry, opened.unavailable)
        self.finder = ToolFinder(self.registry, settings.routing, store, app)
        zone = settings.timezone or host_zone()
        rule_book = RuleBook(settings.policy.written_rules, self.registry, app, zone, store.clock)
        self.grants = Grants(store, app, rule_book)
        self.rights = Rights(store, app, settings.named_principals, principals_of(settings.triggers))

        # Making a call.
        self.results = Results(store)
        self.memories = Memories(store, scrubber, app)
        self.services = Services(
            app=app,
            store=store,
            registry=self.registry,
            policy=Policy(settings.policy, self.grants, store),
            rights=self.rights,
            results=self.results,
            vault=self.vault,
            scrubber=scrubber,
            folders=AllowedFolders(tool_loader.shared_folders(settings, opened, tools)),
            urls=SignedUrls(store, app, settings.public_url, settings.server.get("port") or 8080),
            callers=Callers(store),
            instructions=settings.instructions,
            remembered=self.memories.texts,
        )
        self.pipeline = Pipeline(self.services)

        # Running a task.
        self._deps = AgentDeps(
            services=self.services,
            model=self.model_for,
            instructions=settings.instructions,
            memories=self.memories,
            finder=self.finder,
            budgets=Budgets(store, settings.prices, settings.budgets, settings.timezone),
            context_tokens=settings.limits.context_tokens,
        )
        self.feed = ProgressFeed(store)
        self.settler = Settler(store, app, self.pipeline, scrubber)
        self.dispatcher = Dispatcher(store, app, self._loop, scrubber, self.services.callers)
        self.trees = TreeRunner(store, self.dispatcher, self.settler)
        self.worker = _worker_type(store)(store, app, self.dispatcher, self.settler, self.trees, scrubber)

        # Starting tasks, and telling of them.
        self.webhooks = Webhooks(store, app, scrubber)
        if table := settings.server.get("webhooks"):
            self.webhooks.configure(validated(WebhookSettings, table, "server.webhooks"))
        self.intake = Intake(
            app=app,
            store=store,
            registry=self.registry,
            scrubber=scrubber,
            callers=self.services.callers,
            worker=self.worker,
            limits=Limits(**settings.limits.model_dump(exclude={"context_tokens"})),
            timezone=settings.timezone or host_zone(),
            principals=settings.named_principals,
            models=settings.models,
            check_model=self.model_for,
            check_webhook=self.webhooks.check,
        )
        self.sequences = Sequences(store, self.registry, self.intake, app)
        launcher = Launcher(self.intake, self.sequences)
        self.triggers = Triggers(
            settings.triggers, store, app, self.rights, self.grants, launcher, settings.timezone
        )
        self.sources = EventSources(settings.sources, self._inlet, scrubber)
        channels = {
            name: validated(ChannelSettings, it, f"notify.{name}") for name, it in settings.notify.items()
        }
        self.channels = [
            Channel(
                name, channels, app, self.services, self.intake, self.trees, self.triggers.schedules.holds
            )
            for name in channels
        ]
        self.jobs = BackgroundJobs(self.sources.jobs() | {it.where: it.run for it in self.channels}, scrubber)
        self.registry.add_builtins(self._builtin_tools())
        self.registry.file_reader = file_reader

    def _builtin_tools(self) -> list[TaskTool]:
        agent = self.settings.agent
        return [
            *result_tools(self.results),
            query_tool(self.results),
            search_tool(self.registry, self.finder),
            sequence_tool(self.registry, agent.sequences),
            access_tool(self.registry),
            reach_call_tool,
            *scheduling_tools(self.triggers.schedules),
            *(waiting.wait, waiting.wait_for_callback, waiting.read_input),
            *([ask_user] if agent.ask_user else []),
            *(memory_tools(self.memories) if agent.memory else []),
        ]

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

    def model_for(self, started: TaskStarted) -> Model:
        """The one that its run chose, which is also for each agent below it that has none of its own."""
        name = started.model
        if name is None or (started.depth and getattr(self.registry.get(started.agent or ""), "model", None)):
            return self.model(started.agent)
        if name not in self._chosen_models:
            given = model_named(name, self.settings.models, self.settings.model)
            self._chosen_models[name] = given if hasattr(given, "reply") else self._loaded(given)
        return self._chosen_models[name]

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
        for model in (*self._models.values(), *self._chosen_models.values()):
            await model.close()

    def _inlet(self, source: str) -> Inlet:
        storable = partial(to_storable_json, scrubber=self.scrubber)
        event_triggers = self.triggers.event_triggers
        return Inlet(source, self.settings.app, self.store, event_triggers, storable, self.connectors)

    def _loop(self, writer: TaskWriter) -> Loop:
        kind = QueuedLoop if self.store.spans_machines else Loop
        return kind(writer, self.pipeline, self._deps, self.feed.listener)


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
        tools = own + opened.tools
        if is_whole := not opened.unavailable():
            tool_loader.check_overrides(tools, settings.tools, "tools")
            tool_loader.check_agents(tools)
        store = Store(settings.store, settings.folder, clock)
        stack.push_async_callback(store.close)
        _learn(scrubber, store.db.password)
        telemetry.observe(store)
        tools = tool_loader.overridden(tools, settings.tools, "tools")
        runtime = Runtime(settings, model, store, scrubber, tools, opened)
        stack.push_async_callback(runtime.close)
        await runtime.registry.open()
        if rules := settings.policy.written_rules:
            check_rules(rules, [*runtime.registry.tools, *runtime.registry.builtins], is_whole)
        await index_doubtful_calls(store, settings.app)
        if is_whole:
            for channel in runtime.channels:
                channel.check()
        if opened.connectors:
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
