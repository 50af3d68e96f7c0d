"""Checking each part of a set-up by itself, so that one that is broken does not hide the others."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from agentreach import extras, tool_loader
from agentreach.agent.tool_selection import all_fit, spec_of
from agentreach.api.bot_store import BotState, state_of
from agentreach.api.maintenance import missing_store
from agentreach.config import SCRIPTED_MODEL, Settings, config_file, read_sections, store_settings
from agentreach.context.compaction import DEFAULT_WINDOW_TOKENS
from agentreach.core.codec import clip
from agentreach.core.errors import ConfigError, ReachError, ToolError
from agentreach.core.events import DEFAULT_QUEUE
from agentreach.core.masking import Scrubber
from agentreach.core.principal import ADMIN, OPERATOR, Principal
from agentreach.core.validation import validated
from agentreach.core.views import timestamp
from agentreach.i18n import phrase
from agentreach.models.base import ModelError
from agentreach.models.load import LoadedModel, load_model
from agentreach.models.probe import refused_tools
from agentreach.models.settings import ModelSettings
from agentreach.policy import access
from agentreach.runtime import Runtime, open_runtime
from agentreach.store import listing, queues
from agentreach.text.quantities import counted
from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import Tool

_SECONDS_FOR_A_PART = 120
_MAX_REFUSALS = 5
_NO_STORE = "sqlite://"  # a temporary one: checking leaves the real store as it is


Status = Literal["ok", "warning", "error"]
CheckBot = Callable[[str, dict[str, Any], Scrubber, BotState], Awaitable[str]]


class Diagnosis(Struct, frozen=True):
    part: str
    status: Status
    detail: str


def _state_of_queue(name: str, workers: int, backlog: queues.Backlog | None) -> tuple[Status, str]:
    waiting = (
        f"{counted(backlog.tasks, 'task')} waiting since {timestamp(backlog.since)}"
        if backlog
        else "no task waiting"
    )
    if workers:
        return "ok", f"{counted(workers, 'worker')}, {waiting}"
    if name == DEFAULT_QUEUE:  # a program may be about to resume them
        return (
            "warning",
            f"It has no worker, and {waiting}. Run `reach resume`, `reach serve` or `reach worker`.",
        )
    status: Status = "error" if backlog else "warning"
    return status, f"It has no worker, and {waiting}. Run `reach worker --queue {name}`."


class Doctor:
    def __init__(self, config: Path | None, check_bot: CheckBot | None = None) -> None:
        """Chat is an interface above this layer, so its check is handed in."""
        self._config = config
        self._check_bot = check_bot
        self._findings: list[Diagnosis] = []
        self._scrubber = Scrubber()
        self._sections: dict[str, Any] = {}  # those that are right
        self._window_tokens: int | None = None  # of the model, once it is loaded
        self._tools: list[Tool] = []
        self._offered: list[Tool] = []  # those that a model may be shown

    async def examine(self, *, principal: Principal = OPERATOR) -> list[Diagnosis]:
        access.require_role(principal, ADMIN, phrase("purpose.check_setup"))
        try:
            self._read_config()
        except ConfigError as error:
            return [Diagnosis("config", "error", str(error))]
        if not self._has_failed("store", "app"):
            await self._check("store", self._store)
        if not self._has_failed("model"):
            await self._model()
        settings = self._settings()
        for name in settings.modules:
            await self._check(f"modules.{name}", partial(self._module, name))
        for name in settings.connectors:
            await self._check(f"connectors.{name}", partial(self._connector, name))
        for name in settings.sources:
            await self._check(f"sources.{name}", partial(self._source, name))
        if self._check_bot:
            for name, table in settings.chat.items():
                await self._check(f"chat.{name}", partial(self._bot, self._check_bot, name, table))
                if not self._has_failed(f"chat.{name}", "principals"):
                    self._bot_users(name, table.get("users", {}))
        await self._check("tools", self._assembled)
        self._extras()
        self._tools = list({(tool.name, tool.version): tool for tool in self._tools}.values())
        for tool in self._tools:
            self._check_schemas(tool)
        if self._has_store():
            await self._queues()
        for part, model, tools in self._models_with_tools():
            await self._check(part, partial(self._takes_tools, model, tools))
        for name in sorted({*settings.credentials, *filter(None, (it.credential for it in self._tools))}):
            if not self._has_failed(f"credentials.{name}"):
                await self._check(f"credentials.{name}", partial(self._credential, name))
        return self._findings

    def _read_config(self) -> None:
        sections, problems = read_sections(self._config)
        tool_loader.make_importable(Path(sections["folder"]))
        for key, value in sections.items():
            try:
                validated(Settings, {key: value})
                self._sections[key] = value
            except ConfigError as error:
                problems[key] = str(error)
        for key, problem in problems.items():
            self._add(key, "error", problem)
        if not (file := config_file(self._config)):
            self._add("config", "warning", "There is no reach.toml here. `reach init` writes one.")
        elif not problems:
            self._add("config", "ok", str(file))

    async def _store(self) -> str:
        if path := missing_store(self._settings()):
            nearest = next(folder for folder in path.parents if folder.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                raise ConfigError(f"{nearest} is not a folder that can be written to. Correct `store`.")
            return f"the first task will create {path}"
        async with _opened(store_settings(self._config)) as runtime:
            await runtime.settler.expire_overdue(only_looking=True)
            waits = await runtime.store.db.scan(partial(listing.waits_by_kind, app=runtime.settings.app))
            total = sum(count for count, _ in waits.values())
            return f"{runtime.store.db.place}, with {counted(total, 'open wait')}"

    def _has_store(self) -> bool:
        return not (self._has_failed("store", "app") or missing_store(self._settings()))

    async def _bot(self, check: CheckBot, name: str, table: dict[str, Any]) -> str:
        state = BotState(is_running=None if self._has_failed("store", "app") else False)
        if self._has_store():
            async with _opened(store_settings(self._config)) as runtime:
                look = partial(state_of, app=runtime.settings.app, bot=name, nodes=runtime.store.nodes)
                state = await runtime.store.db.read(look)
        return await check(name, table, self._scrubber, state)

    def _bot_users(self, name: str, users: dict[str, Any]) -> None:
        """A misspelt principal would silently have no roles, so that person would get no card to approve."""
        known = [*self._settings().principals, OPERATOR.id]
        mapped = {it["principal"] if isinstance(it, dict) else it for it in users.values()}
        if missing := sorted(mapped.difference(known)):
            named = clip(", ".join(f'"{it}"' for it in missing), 500)
            fix = "Correct each name, or add it there, with an empty table if it needs no role."
            self._add(
                f"chat.{name}.users", "warning", f"Not in [principals], so without roles: {named}. {fix}"
            )

    async def _queues(self) -> None:
        """Those that hold tasks, or that a tool names."""
        async with _opened(store_settings(self._config)) as runtime:
            store = runtime.store
            app = runtime.settings.app
            backlogs = await store.db.read(lambda tx: queues.backlogs(tx, app, store.nodes))
            named = {tool.queue for tool in self._tools if tool.enabled and not store.serves(tool.queue)}
            for name in sorted(named | backlogs.keys()):
                workers = await store.db.read(partial(queues.workers, app=app, queue=name, nodes=store.nodes))
                self._add(f"queues.{name}", *_state_of_queue(name, len(workers), backlogs.get(name)))

    async def _model(self) -> None:
        settings = self._settings().model
        if settings is None or settings.name == SCRIPTED_MODEL:
            fix = 'Add model = "openai:NAME" to reach.toml, or set REACH_MODEL.'
            return self._add("model", "warning", f"None is set, so requests cannot run; calls can. {fix}")

        async def ask() -> str:
            async with self._loaded(settings) as model:
                self._window_tokens = model.context_tokens
                return await model.check()

        return await self._check("model", ask)

    def _models_with_tools(self) -> Iterator[tuple[str, ModelSettings, list[Tool]]]:
        """Each model that is sent tools as schemas, under the name of its part."""
        if self._offered and not self._has_failed("model"):
            for part, model in _with_fallbacks("model", self._settings().model):
                yield f"{part}.tools", model, self._offered
        for name, listed in self._settings().models.items() if self._offered else ():
            if isinstance(listed, ModelSettings):
                for part, model in _with_fallbacks(f"models.{name}", listed):
                    yield f"{part}.tools", model, self._offered
        for agent in self._offered:
            if isinstance(agent, AgentTool) and agent.model and not hasattr(agent.model, "reply"):
                tools = [it for it in self._offered if it.name in agent.tool_names]
                where = f"agents.{agent.name}.model"
                try:
                    settings = validated(ModelSettings, agent.model, where)
                except ConfigError as error:
                    self._add(where, "error", str(error))
                    continue
                for part, model in _with_fallbacks(where, settings):
                    yield f"{part}.tools", model, tools

    async def _takes_tools(self, settings: ModelSettings, tools: list[Tool]) -> str:
        refusals = []
        async with self._loaded(settings) as model:
            async for name, error in refused_tools(model, list(map(spec_of, tools))):
                refusals.append(f"{name}: {error}")
                if len(refusals) == _MAX_REFUSALS:
                    break
            if refusals:
                await model.check()  # a model that refuses every request is no fault of the tools
        if refusals:
            raise ConfigError(
                "\n".join(["A task that is shown one of these fails. Mend or remove it.", *refusals])
            )
        return f"{settings.name} takes all of its tools"

    @asynccontextmanager
    async def _loaded(self, settings: ModelSettings) -> AsyncIterator[LoadedModel]:
        async with AsyncExitStack() as stack:
            vault = None
            if named := {it.credential for it in _chain_of(settings)} - {None}:
                sources = {name: it for name, it in self._settings().credentials.items() if name in named}
                vault = (await stack.enter_async_context(self._with_credentials(sources))).vault
            model = load_model(settings, vault)
            stack.push_async_callback(model.close)
            yield model

    async def _module(self, name: str) -> str:
        tools = tool_loader.own_tools((), self._settings(modules=[name], agents={}))
        self._tools += tools
        return counted(len(tools), "tool")

    async def _connector(self, name: str) -> str:
        alone = self._settings(connectors={name: self._sections["connectors"][name]})
        async with AsyncExitStack() as stack:
            connectors, tools, _ = await tool_loader.open_connectors(alone, self._scrubber, stack)
            self._tools += tools
            connectors[name].use_credentials(self._fetch_credential)
            return f"{await connectors[name].check()}; {counted(len(tools), 'tool')}"

    async def _source(self, name: str) -> str:
        settings = self._settings()
        source = settings.sources[name]
        its_own = {key: it for key, it in settings.connectors.items() if key == source.get("connector")}
        alone = {"store": _NO_STORE, "sources": {name: source}, "connectors": its_own}
        async with _opened(alone | {"folder": settings.folder}) as runtime:
            for connector in runtime.connectors.values():
                connector.use_credentials(self._fetch_credential)
            return await runtime.sources.check(name)

    async def _fetch_credential(self, name: str, refused: str) -> str:
        """An exchange may replace a refresh token, which only the real store can keep."""
        sources = {key: it for key, it in self._settings().credentials.items() if key == name}
        rotates = any(isinstance(it, dict) and "refresh_token" in it for it in sources.values())
        async with self._with_credentials(sources, create_store=rotates) as runtime:
            value = await runtime.vault.fetch_for_connector(name, refused)
        self._scrubber.learn(value)
        return value

    async def _assembled(self) -> str:
        """What only shows with all of them together: names that clash, and references between them."""
        settings = self._settings()
        failed = self._has_failed
        sections: dict[str, Any] = self._sections | {
            "store": _NO_STORE,
            "credentials": {},
            "sources": {},
            "modules": [name for name in settings.modules if not failed(f"modules.{name}")],
            "connectors": {
                name: it for name, it in settings.connectors.items() if not failed(f"connectors.{name}")
            },
        }
        async with _opened(sections) as runtime:
            versions = runtime.registry.versions().values()
            self._tools += [tool for known in versions for tool in known.values()]
            usable = runtime.registry.usable(OPERATOR).values()
            self._offered = [*usable, *runtime.registry.builtins]
            risks = [tool.risk for tool in usable]
            self._routing(usable)
        return f"{len(risks)} in all: " + ", ".join(f"{risks.count(it)} {it}" for it in ("L0", "L1", "L2"))

    def _routing(self, tools: Collection[Tool]) -> None:
        settings = self._settings()
        window = settings.limits.context_tokens or self._window_tokens or DEFAULT_WINDOW_TOKENS
        if not all_fit(tools, window, settings.routing.max_listed_tools):
            try:
                settings.routing.require_extra(phrase("extra.for_search", count=len(tools)))
            except ConfigError as error:
                self._add("routing", "error", str(error))

    def _extras(self) -> None:
        """Only for information: a part that is configured and lacks its extra has a finding of its own."""
        if missing := extras.missing():
            command = extras.install_command("NAME")
            self._add("extras", "ok", f"Not installed: {', '.join(missing)}. To add one, run: {command}")

    def _check_schemas(self, tool: Tool) -> None:
        try:
            tool.arguments_schema, tool.result_schema  # noqa: B018  # they compile on first use
        except ConfigError as error:
            self._add(f"tools.{tool.name}", "error", str(error))

    async def _credential(self, name: str) -> str:
        if (source := self._settings().credentials.get(name)) is None:
            users = ", ".join([tool.name for tool in self._tools if tool.credential == name][:5])
            raise ConfigError(f"It is named by {users}, but not configured. Add [credentials.{name}].")
        async with self._with_credentials({name: source}) as runtime:
            return await runtime.vault.check(name)

    def _with_credentials(
        self, sources: dict[str, Any], *, create_store: bool = False
    ) -> AbstractAsyncContextManager[Runtime]:
        settings = {"folder": self._sections["folder"], "store": _NO_STORE}
        if create_store or self._has_store():
            settings = store_settings(self._config)  # which holds the users' tokens
        return _opened(settings | {"credentials": sources})

    async def _check(self, part: str, check: Callable[[], Awaitable[str]]) -> None:
        try:
            self._add(part, "ok", await asyncio.wait_for(check(), _SECONDS_FOR_A_PART))
        except (ReachError, ToolError, ModelError) as error:
            self._add(part, "error", str(error))
        except TimeoutError:
            self._add(part, "error", f"It gave no answer in {_SECONDS_FOR_A_PART} s. Check its address.")
        except Exception as error:  # from a user's own connector
            self._add(part, "error", f"{type(error).__name__}: {error}")

    def _add(self, part: str, status: Status, detail: str) -> None:
        self._findings.append(Diagnosis(part, status, self._scrubber.text(detail.removeprefix(f"{part}: "))))

    def _has_failed(self, *parts: str) -> bool:
        failed = [finding.part for finding in self._findings if finding.status == "error"]
        return any(part in parts or part.partition(".")[0] in parts for part in failed)

    def _settings(self, **changes: Any) -> Settings:
        return validated(Settings, self._sections | changes)


def _opened(sections: dict[str, Any]) -> AbstractAsyncContextManager[Runtime]:
    return open_runtime(validated(Settings, sections, folder=Path(sections["folder"])), None, (), time.time)


def _chain_of(settings: ModelSettings | None) -> list[ModelSettings]:
    return [settings, *_chain_of(settings.fallback)] if settings else []


def _with_fallbacks(part: str, settings: ModelSettings | None) -> Iterator[tuple[str, ModelSettings]]:
    """Each by itself, or a fallback would hide a refusal. Tools that go as text cannot be refused."""
    for place, model in enumerate(_chain_of(settings)):
        if model.api != "text" and model.name != SCRIPTED_MODEL and not model.name.startswith("local:"):
            yield part + ".fallback" * place, model.model_copy(update={"fallback": None})
