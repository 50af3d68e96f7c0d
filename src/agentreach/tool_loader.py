"""Gathering an app's tools from its code, its modules and its connectors."""

import dataclasses
import logging
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveInt, SecretStr, TypeAdapter, ValidationError

from agentreach.config import Settings
from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.masking import Scrubber
from agentreach.core.validation import validated
from agentreach.models.settings import ModelSettings
from agentreach.policy.folders import SharedFolder
from agentreach.toolkit.agents import Agent, AgentTool
from agentreach.toolkit.connector import Connector
from agentreach.toolkit.tools import HOOKS, Tool, tool

_NOT_IN_CONFIG = {
    "name",
    "handler",
    "parameters",
    "returns",
    "arguments_model",
    "notes_unless_roles",
    "hashed_parameters",
    *HOOKS,
}
_OVERRIDABLE: dict[str, Any] = {
    field.name: field.type for field in dataclasses.fields(Tool) if field.name not in _NOT_IN_CONFIG
}


class _ConnectorTable(BaseModel):
    """The keys that every `[connectors.NAME]` table has. The others are the connector's own."""

    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    type: str
    """One of the types below, or the type of a connector that another package provides."""
    prefix: str = ""
    """A prefix for the name of each of the connector's tools."""
    queue: str | None = None
    """In a cluster, only the workers of this queue run the connector's tools."""
    tools: dict[str, dict[str, Any]] = {}
    """Overrides as in `[tools.NAME]`, keyed by each tool's name without the prefix."""


class _AgentTable(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    description: str
    """What the agent is for. Other agents choose it by this description."""
    instructions: str = ""
    """The agent's system prompt."""
    model: ModelSettings | None = None
    """The agent's model. The default is the app's."""
    tools: list[str] = []
    """The only tools that the agent may use."""
    input: dict[str, Any] | None = None
    """The JSON Schema of the agent's input. Without it, the agent takes a request in words."""
    output: dict[str, Any] | None = None
    """The JSON Schema of the agent's answer."""
    max_rounds: PositiveInt | None = None
    """A limit on the agent's model turns, lower than that of the task that calls it."""
    roles: list[str] = []
    """A caller needs one of these roles."""
    purpose: str = ""
    """A note for your team. The model never sees it."""


class OpenedConnectors(NamedTuple):
    connectors: dict[str, Connector]
    tools: list[Tool]
    # Each connector's handlers, which outlast prefixes and overrides.
    reads: dict[str, list[Callable[..., Any]]]

    def unavailable(self) -> list[str]:
        return [name for name, connector in self.connectors.items() if not connector.has_all_tools()]


def make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def own_tools(given: Iterable[Any], settings: Settings) -> list[Tool]:
    """A plain function is a tool with nothing declared, so it is L2."""
    tools = [item if isinstance(item, Tool) else tool(item) for item in given]
    for name in settings.modules:
        try:
            module = import_module(name.removesuffix(".py"))
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:
            missing = isinstance(error, ModuleNotFoundError) and name.startswith(error.name or "")
            fix = f"Run `python -c 'import {name}'` to see where."
            if missing:
                fix = f"Put {name}.py in {settings.folder}."
            raise ConfigError(
                f'modules: importing "{name}" failed with {type(error).__name__}: {error}. {fix}'
            ) from error
        found = [
            item for value in vars(module).values() for item in (value if type(value) is list else [value])
        ]
        tools += [item for item in found if isinstance(item, Tool)]
    for name, given_agent in settings.agents.items():
        tools.append(Agent(name, **dict(validated(_AgentTable, given_agent, f"agents.{name}"))))
    for item in tools:  # which grows, so an agent's agents bring theirs too
        tools += [own for own in getattr(item, "tools", ()) if isinstance(own, Tool)]
    return list(dict.fromkeys(tools))


def check_agents(tools: list[Tool]) -> None:
    names = {item.name for item in tools}
    for agent in tools:
        if isinstance(agent, AgentTool):
            for name in agent.tool_names:
                if name not in names:
                    raise ConfigError(
                        f'Agent "{agent.name}": there is no tool "{name}". {did_you_mean(name, names)}'
                    )


async def open_connectors(
    settings: Settings,
    scrubber: Scrubber,
    stack: AsyncExitStack,
    on_change: Callable[[list[Tool]], None] = lambda tools: None,
) -> OpenedConnectors:
    """`on_change` gets the tools of all the connectors, whenever those of one have changed."""
    connectors: dict[str, Connector] = {}
    offered: dict[str, tuple[_ConnectorTable, list[Tool]]] = {}

    def changed(name: str, tools: list[Tool]) -> None:
        offered[name] = offered[name][0], described_safely(tools, scrubber)
        on_change(_together(offered, settings.tools, overridden_where_fit))

    for name, given in settings.connectors.items():
        where = f"connectors.{name}"
        table, connector = _made(name, given, settings)
        connectors[name] = connector
        for secret in _secrets_in(connector):
            scrubber.learn(secret)
        stack.push_async_callback(connector.close)
        try:
            offered[name] = table, described_safely(await connector.open(), scrubber)
        except ConfigError as error:
            raise ConfigError(scrubber.text(f"{where}: " + str(error))) from None
        if connector.has_all_tools():
            check_overrides(offered[name][1], table.tools, f"{where}.tools")
        connector.watch_tools(partial(changed, name))
    reads = {name: [it.handler for it in tools if not it.writes] for name, (_, tools) in offered.items()}
    return OpenedConnectors(connectors, _together(offered, settings.tools, overridden), reads)


def connectors_secrets(settings: Settings) -> Iterator[str]:
    """Those that `open_connectors` would learn, with no connector opened."""
    for name, given in settings.connectors.items():
        yield from _secrets_in(_made(name, given, settings)[1])


def shared_folders(settings: Settings, opened: OpenedConnectors, tools: list[Tool]) -> list[SharedFolder]:
    """`tools` are as configured, with their roles."""
    shared = [SharedFolder(settings.folder / folder) for folder in settings.folders]
    for name, connector in opened.connectors.items():
        for path in connector.shared_folders():
            shared.append(SharedFolder(path, [it for it in tools if it.handler in opened.reads[name]]))
    return shared


def described_safely(tools: list[Tool], scrubber: Scrubber) -> list[Tool]:
    """A description or a default may hold a key, as in `token: str = os.environ["TOKEN"]`."""
    return [
        _without_secrets(it, scrubber) if scrubber.finds_in([it.description, it.parameters]) else it
        for it in tools
    ]


def _without_secrets(tool: Tool, scrubber: Scrubber) -> Tool:
    parameters = dict(tool.parameters)
    for name, default in tool.defaults.items():
        if scrubber.finds_in(default):  # shown as [redacted], it would be sent back in the key's place
            schema = {key: it for key, it in parameters["properties"][name].items() if key != "default"}
            parameters["properties"] = parameters["properties"] | {name: schema}
    return dataclasses.replace(
        tool, description=scrubber.json(tool.description), parameters=scrubber.json(parameters)
    )


def _together(
    offered: Mapping[str, tuple[_ConnectorTable, list[Tool]]],
    configured: Container[str],
    override: Callable[..., list[Tool]],
) -> list[Tool]:
    taken = Counter(table.prefix + item.name for table, tools in offered.values() for item in tools)
    together = []
    for name, (table, tools) in offered.items():
        clashes = any(taken[table.prefix + item.name] > 1 for item in tools)
        # While the connector that it clashes with is down, its tools keep their names, and so their rules.
        clashes |= any(
            f"{name}_{item.name}" in configured and f"{name}_{item.name}" not in taken for item in tools
        ) and not all(tools for _, tools in offered.values())
        if table.queue:
            tools = [dataclasses.replace(item, queue=table.queue) for item in tools]
        changed = override(tools, table.tools, f"connectors.{name}.tools")
        prefix = f"{name}_" if clashes else table.prefix
        together += _prefixed(changed, prefix) if prefix else changed
    return together


def check_overrides(tools: list[Tool], overrides: Mapping[str, Any], where: str) -> None:
    """Only at the start: later, a connector may drop a tool that the config names."""
    names = {item.name for item in tools} if overrides else set()
    if unknown := overrides.keys() - names:
        name = min(unknown)
        raise ConfigError(f"{where}.{name}: there is no such tool. {did_you_mean(name, sorted(names))}")


def overridden(tools: list[Tool], overrides: Mapping[str, Mapping[str, Any]], where: str) -> list[Tool]:
    return [
        dataclasses.replace(item, **dict(_checked(overrides[item.name], f"{where}.{item.name}")))
        if item.name in overrides
        else item
        for item in tools
    ]


def overridden_where_fit(
    tools: list[Tool], overrides: Mapping[str, Mapping[str, Any]], where: str
) -> list[Tool]:
    """For tools that arrive after the start. One that its overrides do not fit costs only itself."""
    fit = []
    for item in tools:
        try:
            fit += overridden([item], overrides, where)
        except ConfigError as error:
            logging.getLogger("agentreach").error("A connector's tool is left out. %s", error)
    return fit


def _checked(changes: Mapping[str, Any], where: str) -> Iterator[tuple[str, Any]]:
    for key, value in changes.items():
        if key not in _OVERRIDABLE:
            raise ConfigError(f"{where}.{key}: there is no such key. {did_you_mean(key, _OVERRIDABLE, 30)}")
        try:
            yield key, TypeAdapter(_OVERRIDABLE[key]).validate_python(value)
        except ValidationError as error:
            raise ConfigError(
                f"{where}.{key}: {error.errors()[0]['msg'].replace('Input should', 'it should')}"
            ) from None


def _made(name: str, given: Any, settings: Settings) -> tuple[_ConnectorTable, Connector]:
    if isinstance(given, Connector):
        return _ConnectorTable(type=""), given
    where = f"connectors.{name}"
    table = validated(_ConnectorTable, given, where)
    return table, _connector(table, where, settings)


def _connector(table: _ConnectorTable, where: str, settings: Settings) -> Connector:
    from agentreach.connectors.catalog import connector_class

    try:
        kind = connector_class(table.type)
    except ConfigError as error:
        raise ConfigError(f"{where}.type: " + str(error)) from None
    # An endpoint that was chosen for tool descriptions does not get a connector's documents unasked.
    inherits = "routing" in kind.model_fields and not settings.routing.base_url
    shared = {"routing": settings.routing} if inherits else {}
    return validated(kind, shared | (table.model_extra or {}), where, folder=settings.folder)


def _prefixed(tools: list[Tool], prefix: str) -> list[Tool]:
    own = {item.name for item in tools}

    def renamed(name: str) -> str:
        return prefix + name if name in own else name

    return [
        dataclasses.replace(
            item,
            name=prefix + item.name,
            requires=[renamed(name) for name in item.requires],
            fallback=item.fallback and renamed(item.fallback),
            variant_of=renamed(item.variant_of),
        )
        for item in tools
    ]


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | dict | list | tuple):
        for item in dict(value).values() if isinstance(value, BaseModel | dict) else value:
            yield from _secrets_in(item)
