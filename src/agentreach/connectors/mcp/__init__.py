"""The `mcp` connector: the tools of MCP servers."""

from agentreach import extras

extras.require("mcp", extras.connector("mcp"))

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Self

import mcp_types as types
from pydantic import Field, PrivateAttr, TypeAdapter, ValidationInfo, field_validator, model_validator

from agentreach import ConfigError, ConfigPath, Connector, Tool, ToolContext, ToolError
from agentreach.connectors.mcp.contracts import contract_of, flaw_of, version_of
from agentreach.connectors.mcp.results import is_small, value_of
from agentreach.connectors.mcp.server import Server
from agentreach.connectors.mcp.settings import ServerSettings, servers_in, settings_of

_log = logging.getLogger("agentreach")

_FILE_KEYS = {"file", "servers", "trusted", "secrets"}


class McpConnector(Connector, ServerSettings):
    servers: list[str] | None = Field(default=None, min_length=1)
    """Which servers of `file` to use. By default, all that are not disabled."""
    file: dict[str, ServerSettings] | None = None
    """The path of an `mcpServers` JSON file, to use instead of `command` or `url`."""
    trusted: bool | list[str] = False
    """Whether to trust the tools' annotations. With `file`, it can list the servers to trust."""

    _servers: dict[str, Server] = PrivateAttr(default_factory=dict)
    _made: dict[tuple[str, str, str], Tool | str] = PrivateAttr(default_factory=dict)  # or why it is skipped
    _logged: set[str] = PrivateAttr(default_factory=set)
    _opened_with: list[Tool] = PrivateAttr(default_factory=list)

    @field_validator("file", mode="before")
    @classmethod
    def _read_file(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:
            return None
        path = TypeAdapter(ConfigPath).validate_python(given, context=info.context)
        entries = servers_in(path)
        wanted = info.data.get("servers") or list(entries)
        if not wanted or not entries.keys() >= set(wanted):
            raise ValueError(f"the enabled servers are: {', '.join(entries) or 'none'}. Use one of them")
        return {name: settings_of(name, entries[name], path.parent) for name in wanted}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not (self.command or self.url or self.file) or (self.servers and not self.file):
            raise ValueError("give command, url or file; servers goes with file")
        if self.file and (others := self.model_fields_set - _FILE_KEYS):
            raise ValueError(f"{min(others)} does not go with file. Give that server a connector of its own")
        if isinstance(self.trusted, list) and not set(self.trusted) <= set(self.file or ()):
            raise ValueError("trusted is true, false, or a list of servers in file")
        return self

    async def open(self) -> list[Tool]:
        for name, settings in (self.file or {"": self}).items():
            self._servers[name] = Server(name, settings, self._publish)
        await asyncio.gather(*(server.start() for server in self._servers.values()))
        self._opened_with = self._tools()
        return self._opened_with

    def has_all_tools(self) -> bool:
        return all(server.has_answered for server in self._servers.values())

    async def check(self) -> str:
        found = await asyncio.gather(*map(self._check, self._servers))
        report = "\n".join(text for _, text in sorted(found))
        if not all(is_up for is_up, _ in found):
            raise ConfigError(report)
        return report

    async def _check(self, name: str) -> tuple[bool, str]:
        server = self._servers[name]
        try:
            protocol = await server.refresh()
        except ToolError as error:
            fix = " Tools are listed as no user, so put a token that may list them in headers."
            return False, str(error) + fix * (error.code in ("unauthorized", "forbidden"))
        skipped = [f"skipped {tool}: {flaw}" for tool, flaw in self._skipped(name).items()]
        count = sum(key[0] == name and isinstance(made, Tool) for key, made in self._made.items())
        trust = "trusted" if self._trusts(name) else "not trusted, so each is L2"
        offered = f"{server.title} speaks {protocol}: {count} tools, {trust}"
        return True, "\n".join([offered, *skipped])

    def _skipped(self, name: str) -> dict[str, str]:
        flaws = {key[1]: made for key, made in self._made.items() if key[0] == name and isinstance(made, str)}
        return self._servers[name].malformed | flaws

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    def watch_tools(self, on_change: Callable[[list[Tool]], None]) -> None:
        super().watch_tools(on_change)
        if self._tools() != self._opened_with:  # some servers add tools right after they start
            self._publish()

    def _publish(self) -> None:
        self.tools_changed(self._tools())

    def _tools(self) -> list[Tool]:
        """An unchanged tool stays the same object."""
        listed = {
            (name, tool.name, version_of(tool)): tool
            for name, server in self._servers.items()
            for tool in server.tools.values()
        }
        self._made = {
            key: self._made.get(key) or flaw_of(tool) or self._tool(key[0], tool)
            for key, tool in listed.items()
        }
        for name, server in self._servers.items():
            for skipped in self._skipped(name).keys() - self._logged:
                self._logged.add(skipped)
                _log.warning(
                    "%s: the tool %.100r is left out. `reach doctor` says why.", server.title, skipped
                )
        return [made for made in self._made.values() if isinstance(made, Tool)]

    def _tool(self, name: str, listed: types.Tool) -> Tool:
        server = self._servers[name]

        # The underscores leave the name `context` free for an argument.
        async def call(_context_: ToolContext, **arguments: Any) -> Any:
            writes = _context_.writes if _context_.call_id else tool.writes
            result = await server.call(listed, arguments, _context_, writes)
            if is_small(result):  # starting a thread would cost far more than the work
                return value_of(result, _context_)
            return await asyncio.to_thread(value_of, result, _context_)

        tool = Tool(
            name=f"{name}_{listed.name}" if name else listed.name,
            handler=call,
            category=name,
            credential=server.settings.credential,
            **contract_of(listed, server.title, self._trusts(name)),
        )
        return tool

    def _trusts(self, name: str) -> bool:
        return name in self.trusted if isinstance(self.trusted, list) else self.trusted
