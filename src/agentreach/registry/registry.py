"""The tools of one app, by name."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from agentreach.core.errors import ConfigError, did_you_mean
from agentreach.core.events import Call
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.registry.names import wire_name
from agentreach.registry.settings import RegistrySettings
from agentreach.registry.task_tools import TaskTool
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool


class Registry:
    def __init__(self, tools: Iterable[Tool], store: Store, app: str, settings: RegistrySettings) -> None:
        self._by_name: dict[str, Tool] = {}
        for tool in tools:
            if self._by_name.setdefault(tool.name, tool) is not tool:
                raise ConfigError(
                    f'Two tools are named "{tool.name}". Rename one, or give its connector a prefix.'
                )
        _check_links(self._by_name)
        self.tools = tuple(self._by_name.values())  # a new tuple after each change
        self.revision = 0
        self.builtins: list[TaskTool] = []
        self._by_name |= {wire_name(tool.name): tool for tool in self.tools}
        self._restricted = [tool for tool in self.tools if tool.enabled and tool.roles]
        self._usable: dict[tuple[str, ...], dict[str, Tool]] = {}

    async def open(self) -> None:
        """Bring the stored contracts and edits in."""

    async def refresh(self) -> None:
        """Bring in what other processes have changed."""

    def is_current(self, tx: Transaction) -> bool:
        return True

    async def close(self) -> None:
        """Release connections."""

    def add_builtins(self, builtins: Iterable[TaskTool]) -> None:
        """A user's tool of the same name wins."""
        self.builtins += [tool for tool in builtins if self._by_name.setdefault(tool.name, tool) is tool]

    def get(self, name: str, state: TaskState | None = None) -> Tool | None:
        """By its name or its wire name, as this task has it."""
        return self._by_name.get(name)

    def usable(self, principal: Principal) -> dict[str, Tool]:
        """The enabled tools that the principal's roles allow, without the built-in ones."""
        if principal.roles not in self._usable:
            allowed = (tool for tool in self.tools if tool.enabled and principal.may_use(tool.roles))
            self._usable[principal.roles] = {tool.name: tool for tool in allowed}
        return self._usable[principal.roles]

    def closed(self, principal: Principal) -> list[Tool]:
        """The enabled tools that the principal lacks a role for."""
        return [tool for tool in self._restricted if not principal.may_use(tool.roles)]

    def no_such_tool(self, name: str, principal: Principal) -> str:
        return f'No tool named "{name[:100]}". {did_you_mean(name, self.usable(principal))}'

    def with_prerequisites(self, names: Iterable[str]) -> list[str]:
        """Each name, after all that it requires."""
        ordered: dict[str, None] = {}
        for name in names:
            ordered |= dict.fromkeys([*self.with_prerequisites(self._by_name[name].requires), name])
        return list(ordered)


def written_for(tool: Tool | None, call: Call) -> Call:
    """The call, noting the contract that it was written for."""
    return replace(call, tool=tool.name, contract=tool.contract_hash, risk=tool.risk) if tool else call


def _check_links(tools: dict[str, Tool]) -> None:
    for tool in tools.values():
        for key, names in (("requires", tool.requires), ("fallback", filter(None, [tool.fallback]))):
            for name in names:
                if name not in tools:
                    raise ConfigError(
                        f'Tool "{tool.name}": {key} names no tool: "{name}". {did_you_mean(name, tools)}'
                    )
        if tool.fallback and tools[tool.fallback].writes and not tool.writes:
            raise ConfigError(f'Tool "{tool.name}" only reads, so its fallback must be L0 as well.')
    graphs: dict[str, dict[str, Sequence[str]]] = {
        "requires": {tool.name: tool.requires for tool in tools.values() if tool.requires},
        "fallback": {tool.name: [tool.fallback] for tool in tools.values() if tool.fallback},
    }
    for key, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            raise ConfigError(
                f"`{key}` goes in a circle: {' → '.join(error.args[1])}. Remove one link."
            ) from None
