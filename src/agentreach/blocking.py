"""Blocking calls from any thread. Those that overlap share one open `Reach`, on one event loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from agentreach.core.errors import ReachError
from agentreach.execution.threads import start_thread

T = TypeVar("T")


class Bridge:
    """The first caller opens the `Reach` in a background thread, and the last closes it.

    So no thread or connection is left between calls, and a server may fork then.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._process = 0  # which has it open
        self._lock = threading.Lock()
        self._callers = 0
        self._hosting = ExitStack()

    @property
    def is_open_here(self) -> bool:
        """Whether the `Reach` is open on this thread's event loop."""
        with suppress(RuntimeError):  # this thread has no loop
            return asyncio.get_running_loop() is self._loop
        return False

    @contextmanager
    def opened(self) -> Iterator[None]:
        """For as long as the `Reach` is open on the running loop, whoever opened it."""
        self._process = os.getpid()
        self._loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            self._loop = None

    def call(self, reach: AbstractAsyncContextManager[Any], work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._check_may_block()
        with self._joined(reach) as loop:
            running = asyncio.run_coroutine_threadsafe(work(), loop)  # with this thread's context variables
            try:
                return running.result()
            finally:
                running.cancel()  # after Ctrl-C

    async def call_async(
        self, reach: AbstractAsyncContextManager[Any], work: Callable[[], Coroutine[Any, Any, T]]
    ) -> T:
        """From any event loop, whether the `Reach` is open on it, on another, or not at all."""
        if self.is_open_here:
            return await work()
        # In a thread of its own, since the work may need those of the loop's pool.
        return await asyncio.wrap_future(start_thread(lambda: self.call(reach, work)))

    def _check_may_block(self) -> None:
        if (self._loop or self._lock.locked()) and self._process != os.getpid():
            raise ReachError(
                "This process was forked while Reach was open, and cannot share its connections. "
                "Fork before opening it, or between calls of `run_sync`."
            )
        self._process = os.getpid()
        if self.is_open_here:
            raise ReachError("Reach is open on this event loop, so use `await reach.run(...)` here.")

    @contextmanager
    def _joined(self, reach: AbstractAsyncContextManager[Any]) -> Iterator[asyncio.AbstractEventLoop]:
        with self._lock:
            loop = self._loop or self._host(reach)
            if not loop.is_running():
                raise ReachError("Reach is open on an event loop that is not running. Close it first.")
            self._callers += 1
        try:
            yield loop
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._hosting.close()

    def _host(self, reach: AbstractAsyncContextManager[Any]) -> asyncio.AbstractEventLoop:
        from anyio.from_thread import start_blocking_portal

        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal(name="reach"))
            stack.enter_context(portal.wrap_async_context_manager(reach))
            self._hosting = stack.pop_all()
        assert self._loop is not None
        return self._loop
