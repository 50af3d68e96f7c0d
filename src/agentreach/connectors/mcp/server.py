"""One server, shared by every task: a connection for each identity, replaced when it breaks.

A call is sent at most once, and only on a connection whose list holds the very contract that the call was
written for. The list is read again before each write, so a server that died or changed while idle is
noticed while it is still certain that nothing was sent. Notices of changes cannot replace that: a server on
the official SDK offers them, and sends one only if its author asks it to.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from agentreach import ToolContext, ToolError, UnknownOutcome
from agentreach.connectors.common import excerpt
from agentreach.connectors.mcp.connection import Connection, Refused
from agentreach.connectors.mcp.contracts import version_of
from agentreach.connectors.mcp.settings import ServerSettings
from agentreach.i18n import joined, phrase

READY_SECONDS = 30  # well inside a call's timeout, so "never sent" can still be reported
MAX_IDLE_CONNECTIONS = 16
FIRST_RETRY_SECONDS = 2  # for a server that is down at the start; the pause doubles
LAST_RETRY_SECONDS = 60

_READ_LIST_SECONDS = 60  # how old a list may be for a read
_NOTICE_SECONDS = 0.1  # a burst of notices costs one listing

_log = logging.getLogger("agentreach")


class Server:
    def __init__(self, name: str, settings: ServerSettings, on_change: Callable[[], None]) -> None:
        self.settings = settings
        self._on_change = on_change
        self.title = phrase("mcp.server", name=name or settings.title)
        self.tools: dict[str, types.Tool] = {}  # as listed without a user's credential
        self.malformed: dict[str, str] = {}
        self.has_answered = False
        self._current: dict[str | None, Connection] = {}  # by credential, the last used last
        self._alive: set[Connection] = set()
        self._noticed = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A server that is down has no tools until it answers. Why is left to `check`, which is scrubbed."""
        try:
            await self.refresh()
        except ToolError:
            _log.warning(
                "%s is unavailable, so its tools are missing until it answers. `reach doctor` says why.",
                self.title,
            )
        self._watcher = asyncio.create_task(self._watch())

    async def refresh(self) -> str:
        """Gives the protocol's version."""
        async with self._connected(None, 0) as connection:
            return connection.client.protocol_version

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        self._current.clear()
        for connection in self._alive:
            connection.stop()
        if tasks := [*filter(None, [self._watcher]), *(connection.task for connection in self._alive)]:
            await asyncio.wait(tasks)

    async def call(
        self, tool: types.Tool, arguments: dict[str, Any], context: ToolContext, writes: bool
    ) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        async with self._connected(context.credential, 0 if writes else _READ_LIST_SECONDS) as connection:
            self._check_contract(tool, connection)
            try:
                result = await connection.client.call_tool(tool.name, arguments, progress_callback=report)
            except (MCPError, ValidationError, RuntimeError) as error:
                connection.doubt()
                raise self._failure(error, writes) from None
            except asyncio.CancelledError:
                connection.doubt()
                raise
        if not result.is_error:
            return result
        texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        said = excerpt("\n".join(texts) or str(result.structured_content or phrase("mcp.no_reason")), 1000)
        if writes:  # the flag also stands for a tool that failed half-way
            raise UnknownOutcome(phrase("mcp.failed_half_way", server=self.title, said=said))
        raise ToolError(said)

    @asynccontextmanager
    async def _connected(self, credential: str | None, most_age_seconds: float) -> AsyncIterator[Connection]:
        """Raises ToolError if the server does not answer, even on a new connection."""
        deadline = asyncio.get_running_loop().time() + READY_SECONDS
        while True:
            connection = self._take(credential)
            may_be_stale = connection.has_worked
            try:
                try:
                    async with asyncio.timeout_at(deadline):
                        await connection.refresh(most_age_seconds)
                except Exception as error:
                    if self._current.get(credential) is connection:
                        del self._current[credential]
                    if may_be_stale and not isinstance(error, TimeoutError):
                        continue
                    raise self._unavailable(error, connection) from None
                if credential is None:
                    self._adopt(connection)
                yield connection
                return
            finally:
                connection.users -= 1
                self._stop_unwanted()

    def _adopt(self, connection: Connection) -> None:
        self.has_answered = True
        has_changed = (connection.tools, connection.malformed) != (self.tools, self.malformed)
        self.tools = connection.tools  # also if equal: the same list compares at once, however long it is
        if has_changed:
            self.malformed = dict(connection.malformed)
            self._on_change()

    def _take(self, credential: str | None) -> Connection:
        connection = self._current.pop(credential, None)
        if connection is None:
            made = connection = Connection(self.settings, credential, self._noticed.set)
            self._alive.add(made)
            made.task.add_done_callback(lambda _: self._alive.discard(made))
        self._current[credential] = connection
        connection.users += 1
        return connection

    def _stop_unwanted(self) -> None:
        """A connection that was replaced goes on until its last call has ended."""
        idle = [credential for credential, it in self._current.items() if credential and not it.users]
        for credential in idle[:-MAX_IDLE_CONNECTIONS]:
            del self._current[credential]
        for connection in self._alive.difference(self._current.values()):
            if not connection.users:
                connection.stop()

    async def _watch(self) -> None:
        pause: float = FIRST_RETRY_SECONDS
        while not self.has_answered:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_RETRY_SECONDS)
            with suppress(ToolError):
                await self.refresh()
                _log.warning("%s now answers, and its tools are offered.", self.title)
        while await self._noticed.wait():
            await asyncio.sleep(_NOTICE_SECONDS)
            self._noticed.clear()
            with suppress(ToolError):  # the next call will tell
                await self.refresh()

    def _check_contract(self, tool: types.Tool, connection: Connection) -> None:
        listed = connection.tools.get(tool.name)
        if listed is None or version_of(listed) != version_of(tool):
            self._noticed.set()
            self._on_change()
            message = phrase(
                "mcp.changed" if listed else "mcp.not_offered", server=self.title, tool=tool.name
            )
            raise ToolError(message, code="tool_changed")

    def _unavailable(self, error: BaseException, connection: Connection) -> ToolError:
        while inner := error.exceptions[0] if isinstance(error, ExceptionGroup) else _cause_of(error):
            error = inner
        if isinstance(error, Refused):
            return self._refusal(error)
        if isinstance(error, TimeoutError):
            problem = phrase("mcp.no_answer", seconds=READY_SECONDS)
        else:
            problem = phrase("mcp.ended") if isinstance(error, ConnectionClosedError) else _said(error)
        words = "".join(f"\n  {line}" for line in tuple(connection.last_words))
        fix = phrase("mcp.run_by_hand") if self.settings.command else phrase("mcp.start_it")
        message = phrase("mcp.unreachable", server=self.title, problem=problem, fix=fix)
        message = joined([message, words and phrase("mcp.printed", words=words)])
        return ToolError(message, code="unavailable", retryable=not isinstance(error, TimeoutError))

    def _refusal(self, refused: Refused) -> ToolError:
        return ToolError(
            phrase("mcp.refused", server=self.title, problem=refused),
            code=refused.code,
            retryable=refused.code == "rate_limited",
            retry_after_seconds=refused.retry_after,
        )

    def _failure(self, error: Exception, writes: bool) -> Exception:
        """For a call that has left. A protocol error may come from the middle of a tool too."""
        if isinstance(error.__cause__, Refused):
            return self._refusal(error.__cause__)
        if isinstance(error, SessionNotFoundError):
            message = phrase("mcp.session_ended", server=self.title)
            return ToolError(message, code="unavailable", retryable=True)
        is_lost = isinstance(error, ConnectionClosedError)
        message = (
            phrase("mcp.went_away", server=self.title)
            if is_lost
            else phrase("mcp.failed", server=self.title, problem=_said(error))
        )
        if writes:
            return UnknownOutcome(phrase("mcp.may_have_run", problem=message))
        is_passing = is_lost or (isinstance(error, MCPError) and error.code == types.INTERNAL_ERROR)
        return ToolError(message, code="connection_lost" if is_lost else "tool_error", retryable=is_passing)


def _cause_of(error: BaseException) -> BaseException | None:
    return error.__cause__ if isinstance(error, ConnectionClosedError) else None


def _said(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return phrase("mcp.breaks_protocol", place=".".join(map(str, first["loc"])), problem=first["msg"])
    return excerpt(str(error), 800).rstrip(".") or type(error).__name__
