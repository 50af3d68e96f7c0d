"""An agent's tool as a handler of ours. It runs where the agent would run it, with the agent's context."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentreach.api.hosted import waiting_for_host
from agentreach.core import codec
from agentreach.core.errors import UnknownOutcome
from agentreach.core.user_code import count_as_thread
from agentreach.i18n import phrase
from agentreach.toolkit.files import File


class HandBack(Exception):
    """The tool has paused the agent itself, or cannot run yet. The call stays open for the agent."""


@dataclass(frozen=True)
class Result:
    native: Any  # as the framework returned it
    value: Any  # for the journal


class Handler:
    """For one call. `invoke` gets the allowed arguments, and raises ToolError if nothing happened."""

    def __init__(self, name: str, invoke: Callable[[dict[str, Any]], Any]) -> None:
        self._name = name
        self._invoke = invoke
        self._context = copy_context()
        self.result: Result | None = None  # if the tool ran and returned here
        self.has_handed_back = False

    def for_tool(self, writes: bool, is_on_our_loop: bool) -> Callable[..., Any]:
        def run(**arguments: Any) -> Any:
            try:
                return self._taken(self._context.copy().run(self._invoke, arguments))
            except HandBack:
                return self._handed_back()

        return run

    def _taken(self, result: Result) -> Any:
        self.result = result
        return _storable(result.value)

    def _handed_back(self) -> object:
        self.has_handed_back = True
        return waiting_for_host(self._name)


class AsyncHandler(Handler):
    """Made on the agent's event loop, which need not be that of Reach. Close it if the agent is cancelled."""

    def __init__(self, name: str, invoke: Callable[[dict[str, Any]], Awaitable[Result]]) -> None:
        super().__init__(name, invoke)
        self._loop = asyncio.get_running_loop()
        self._running: list[Future[Result]] = []
        self._is_closed = False

    def __enter__(self) -> "AsyncHandler":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._is_closed = True
        if kind:  # else a write that has outlived its timeout goes on, and its result is recorded
            for running in self._running:
                running.cancel()

    def for_tool(self, writes: bool, is_on_our_loop: bool) -> Callable[..., Any]:
        async def read(**arguments: Any) -> Any:
            try:
                return self._taken(await asyncio.wrap_future(self._start(arguments)))
            except HandBack:
                return self._handed_back()

        # A timeout cancels no write: the tool may be in a thread, which would go on unseen.
        async def write(**arguments: Any) -> Any:
            try:
                count_as_thread(running := self._start(arguments))
                await asyncio.gather(asyncio.wrap_future(running), return_exceptions=True)
                return self._written(running)
            except HandBack:
                return self._handed_back()

        def write_from_thread(**arguments: Any) -> Any:
            """The agent's loop may outlast that of Reach, and the result must still be recorded."""
            try:
                return self._written(self._start(arguments))
            except HandBack:
                return self._handed_back()

        return read if not writes else write if is_on_our_loop else write_from_thread

    def _written(self, running: "Future[Result]") -> Any:
        with suppress(Exception):
            running.exception()
        if running.cancelled():
            raise UnknownOutcome(phrase("call.interrupted"))
        return self._taken(running.result())

    def _start(self, arguments: dict[str, Any]) -> "Future[Result]":
        if self._is_closed:
            raise HandBack
        start = partial(asyncio.run_coroutine_threadsafe, self._invoke(arguments), self._loop)
        self._running.append(running := self._context.copy().run(start))
        return running


def _storable(value: Any) -> Any:
    """A framework shows its model any object, as text. Tables and files are ours to take in."""
    if not (isinstance(value, str | bytes | File) or hasattr(value, "columns")):
        try:
            codec.encode(value)
        except TypeError:
            return str(value)
    return value


def parsed(value: Any) -> Any:
    """Frameworks turn rows into JSON text. As rows again, they can be summarised and queried."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return codec.decode(value)
    return value


def is_timeout(error: BaseException | None) -> bool:
    """Whether a timeout led to the error. Then a write may have happened, whatever the error says."""
    for _ in range(20):
        if error is None:
            break
        if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
            return True
        error = error.__cause__ or error.__context__
    return False
