"""The tools of one app, by name: those of its code, with what the store has on top.

Every change at run time raises the stored revision, so one look-up tells whether to reload.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from agentreach.core.errors import ConfigError, NotFound, did_you_mean
from agentreach.core.events import Call
from agentreach.core.principal import Principal
from agentreach.core.state import TaskState
from agentreach.i18n import joined, phrase
from agentreach.registry.hosted import Loans
from agentreach.registry.links import check_links
from agentreach.registry.names import wire_name
from agentreach.registry.records import RegistryStore, StoredRule, ToolRecord, fingerprint
from agentreach.registry.settings import RegistrySettings
from agentreach.registry.task_tools import TaskTool
from agentreach.registry.variants import limited_like
from agentreach.registry.versions import ToolVersions
from agentreach.store.database import Transaction
from agentreach.store.store import Store
from agentreach.toolkit.tools import Tool

if TYPE_CHECKING:
    from agentreach.registry.http_tools import HttpTools

log = logging.getLogger("agentreach")

# Each with the name that it takes if another tool has its own.
_FILE_READERS = {
    "read_file": "read_attached_file",
    "read_table": "read_attached_table",
    "search_file": "search_attached_file",
}


class Registry:
    def __init__(
        self,
        tools: Iterable[Tool],
        store: Store,
        app: str,
        settings: RegistrySettings,
        unavailable: Callable[[], list[str]] = list,
    ) -> None:
        """`unavailable` names the connectors that lack tools, because their outside system is down."""
        self._unavailable = unavailable
        self._store = store
        self._settings = settings
        self.shelf = RegistryStore(app)
        self.tools: tuple[Tool, ...] = ()  # the stable version of each; a new tuple after each change
        self.revision = 0  # grows with each change
        self.stored_revision = 0
        self.rules: tuple[StoredRule, ...] = ()  # oldest first; a new tuple after each change
        self.builtins: list[TaskTool] = []
        self.loans = Loans()
        self.file_reader: Callable[[str], Tool] | None = None  # makes one of ours, by its usual name
        self.managed: dict[str, ToolVersions] = {}  # of the names that have a record
        self.deletions: dict[str, int] = {}  # how often a registered tool of each name was deleted
        self._code = _by_name_and_version(tools, is_whole=not unavailable())
        self._arrange()

    @cached_property
    def http(self) -> "HttpTools":
        from agentreach.registry.http_tools import HttpTools

        return HttpTools(self._settings.hosts)

    async def open(self) -> None:
        """Store the contracts that are new, and bring the stored decisions in."""
        code = self._code
        db = self._store.db
        mark = fingerprint(code)
        if code and await db.read(self.shelf.fingerprint) != mark:  # `reach tasks` opens with no tools
            await db.write(lambda tx: self.shelf.put_code(tx, code, mark, self._store.clock()))
        await self.refresh()
        for managed in self.managed.values():
            for problem, fix in managed.conflicts():
                log.warning('Tool "%s": %s %s', managed.name, problem, fix)

    async def replace_code(self, tools: Iterable[Tool]) -> None:
        """These take the place of all the tools given at the start, as when a connector's have changed."""
        code = _by_name_and_version(tools, is_whole=False)
        stored = await self._store.db.read(self._stored)
        self._code = code
        self.managed = {}
        self._load(*stored)
        await self.open()

    async def refresh(self) -> bool:
        """Bring in what has changed, in this process or another. False if nothing has."""
        if await self._store.db.read(self.is_current):
            return False
        self._load(*await self._store.db.read(self._stored))
        return True

    def refresh_blocking(self) -> None:
        if not self._store.db.scan_blocking(self.is_current):
            self._load(*self._store.db.scan_blocking(self._stored))

    def is_current(self, tx: Transaction, tool: Tool | None = None) -> bool:
        """Whether nothing has changed since the last refresh, and `tool`, if taken before it, is still on."""
        names = (tool.name, tool.variant_of) if tool else ()
        is_off = any(self.managed[name].record.disabled for name in names if name in self.managed)
        return self.shelf.revision(tx) == self.stored_revision and not is_off

    async def close(self) -> None:
        if "http" in self.__dict__:
            await self.http.close()

    def add_builtins(self, builtins: Iterable[TaskTool]) -> None:
        """A user's tool of the same name wins."""
        self.builtins += [tool for tool in builtins if self._by_name.setdefault(tool.name, tool) is tool]

    def get(self, name: str, state: TaskState | None = None) -> Tool | None:
        """By its name or its wire name, as this task has it."""
        if state and (host := state.started.host) and host.contract and host.contract["name"] == name:
            return self.loans.tool(host)
        tool = self._by_name.get(name)
        if tool and state and (managed := self.managed.get(tool.name)):
            return _limited(managed.for_task(state, self._store.clock()), self._by_name)
        if tool is None and state and self.file_reader and (usual := self.file_readers().get(name)):
            is_lent = name in state.offered or name in state.found.get("", ())
            return _named(self.file_reader(usual), name) if is_lent else None
        return tool

    def file_readers(self) -> dict[str, str]:
        """The tools that read a file by its handle, each with its usual name.

        Where the app has none, a task with attached files is lent ours.
        """
        names = {}
        for usual, spare in _FILE_READERS.items():
            own = self._by_name.get(usual)
            names[spare if own and not own.signature.files else usual] = usual
        return names

    def versions_of(self, name: str) -> ToolVersions:
        tool = self._by_name.get(name)
        if tool is None:
            raise NotFound(_no_such_tool(name, (tool.name for tool in self.tools)))
        if isinstance(tool, TaskTool):
            raise NotFound(phrase("registry.built_in", tool=name))
        return self.managed.get(tool.name) or ToolVersions(
            ToolRecord(tool.name), self._code[tool.name], in_code=True
        )

    def versions(self) -> dict[str, Mapping[str, Tool]]:
        """Of every name."""
        return {**self._code, **{name: managed.versions for name, managed in self.managed.items()}}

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
        return _no_such_tool(name, self.usable(principal)) + self.outages()

    def outages(self) -> str:
        """Sentences to add to a message about a tool that is missing."""
        return joined([" " + phrase("registry.connector_down", name=it) for it in self._unavailable()], "")

    def with_prerequisites(self, names: Iterable[str]) -> list[str]:
        """Each name, after all that any of its versions requires."""
        ordered: dict[str, None] = {}
        opened: set[str] = set()
        stack = list(names)[::-1]
        while stack:
            if (name := stack[-1]) in opened:
                ordered[stack.pop()] = None
            else:
                opened.add(name)
                versions = self.managed[name].versions if name in self.managed else self._code.get(name, {})
                needed = [it for tool in versions.values() for it in tool.requires if it not in opened]
                stack += reversed(needed)
        return [name for name in ordered if name in self._by_name]

    def _stored(self, tx: Transaction) -> tuple[int, list[ToolRecord], list[StoredRule]]:
        # The revision first: a change between the reads then costs a reload, and is not missed.
        return self.shelf.revision(tx), self.shelf.records.all(tx), self.shelf.rules.all(tx)

    def _load(self, revision: int, records: Sequence[ToolRecord], rules: Sequence[StoredRule]) -> None:
        self.rules = tuple(sorted(rules, key=lambda it: it.created_at))
        self.deletions = {record.name: record.deletions for record in records}
        self.managed = {
            record.name: self._versions_of(record)
            for record in records
            if record.declared or record.name in self._code
        }
        self.stored_revision = revision
        self._arrange()

    def _versions_of(self, record: ToolRecord) -> ToolVersions:
        known = self.managed.get(record.name)
        if known and known.record == record:
            return known
        if record.name in self._code:
            return ToolVersions(record, self._code[record.name], in_code=True)
        made = known.originals if known and known.record.deletions == record.deletions else {}
        originals = {
            version: made.get(version) or self._registered(it, record.deletions)
            for version, it in record.declared.items()
        }
        return ToolVersions(record, originals, in_code=False)

    def _registered(self, definition: Mapping[str, Any], deletions: int) -> Tool:
        """A stored tool whose bounds are refused must neither run without them nor stop the app."""
        try:
            return self.http.tool(definition, deletions)
        except ConfigError as error:
            log.error("%s It is off until you register and promote a corrected version.", error)
            return dataclasses.replace(self.http.tool({**definition, "bounds": {}}, deletions), enabled=False)

    def _arrange(self) -> None:
        stable = {name: next(iter(versions.values())) for name, versions in self._code.items()}
        stable |= {name: managed.stable for name, managed in self.managed.items()}
        stable = {name: _limited(tool, stable) for name, tool in stable.items()}
        if (tools := tuple(stable.values())) != self.tools:  # a new tuple makes the router index again
            self.tools = tools
        self._by_name: dict[str, Tool] = {tool.name: tool for tool in self.builtins}
        self._by_name |= {wire_name(name): tool for name, tool in stable.items()} | stable
        self._restricted = [tool for tool in tools if tool.enabled and tool.roles]
        self._usable: dict[tuple[str, ...], dict[str, Tool]] = {}
        self.revision += 1


def written_for(tool: Tool | None, call: Call) -> Call:
    """The call, noting the contract that it was written for."""
    if tool is None:
        return call
    return replace(call, tool=tool.name, contract=tool.contract_hash, risk=tool.risk, labels=tool.labels)


def _limited(tool: Tool, tools: Mapping[str, Tool]) -> Tool:
    return limited_like(tool, tools[tool.variant_of]) if tool.variant_of in tools else tool


@cache
def _named(tool: Tool, name: str) -> Tool:
    return dataclasses.replace(tool, name=name)


def _no_such_tool(name: str, known: Iterable[str]) -> str:
    return phrase("registry.no_tool_but", name=name[:100], hint=did_you_mean(name, known))


def _by_name_and_version(tools: Iterable[Tool], is_whole: bool) -> dict[str, dict[str, Tool]]:
    code: dict[str, dict[str, Tool]] = {}
    for tool in tools:
        if not isinstance(tool.version, str) or not tool.version:
            raise ConfigError(f'Tool "{tool.name}": version is text, such as "2".')
        if code.setdefault(tool.name, {}).setdefault(tool.version, tool) is not tool:
            raise ConfigError(
                f'Two tools are named "{tool.name}". Rename one, give its connector a prefix, '
                "or give it another `version`."
            )
    check_links((tool for versions in code.values() for tool in versions.values()), code, is_whole)
    return code
