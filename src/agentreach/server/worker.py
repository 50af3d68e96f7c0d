"""`reach worker`, and the part of a server that does the same. It needs no package of the extra `server`."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from agentreach import api
from agentreach.core.validation import validated
from agentreach.reach import Reach
from agentreach.server.settings import ServerSettings

log = logging.getLogger("agentreach")


class BackgroundWork:
    """Runs queued tasks, triggers and webhooks."""

    def __init__(self, reach: Reach, queues: Sequence[str] = (), **overrides: Any) -> None:
        self._queues = queues
        self.reach = reach
        self.settings = validated(ServerSettings, reach.settings.server | overrides, "server")
        self._has_started = False
        self._is_running = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Opens and closes the Reach too, unless it is open already."""
        reach = self.reach
        settings = self.settings
        async with AsyncExitStack() as stack:
            if not reach.is_open:
                await stack.enter_async_context(reach)
            self._prepare(stack)
            if settings.webhooks:  # a keyword of `mount` wins over the config
                api.operations.configure_webhooks(reach, settings.webhooks)
            api.operations.stream_all_text(reach, settings.stream_text)
            reach.serve(settings.concurrency, settings.queue_size, self._queues)
            self._has_started = self._is_running = True
            try:
                yield
            finally:
                self._is_running = False

    def _prepare(self, stack: AsyncExitStack) -> None:
        """Called once the Reach is open, and before the first task is taken."""

    async def drain(self) -> None:
        """Take no more work, and return when the writes in flight have finished."""
        self._is_running = False
        await api.operations.drain(self.reach)


async def work(reach: Reach, **overrides: Any) -> None:
    background = BackgroundWork(reach, **overrides)
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    configure_logs(background)

    def on_signal(*_: object) -> None:
        loop.call_soon_threadsafe(stop.set)
        next_interrupt_kills()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with background.running():
        gc.freeze()
        node = api.operations.node_name(reach)
        print(f'Working on the tasks of app "{reach.settings.app}". This is node {node}.', flush=True)
        await stop.wait()
        await stop_gently(background)


async def stop_gently(background: BackgroundWork) -> None:
    log.info("Stopping once the writes in flight have finished. Ctrl+C stops at once.")
    await background.drain()


def next_interrupt_kills() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def configure_logs(background: BackgroundWork) -> None:
    settings = background.settings
    api.operations.configure_logs(background.reach, settings.log_level, settings.log_json)
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    for name in ("procrastinate", "psycopg.pool"):  # lines for each job and each try; ours say as much
        logging.getLogger(name).setLevel(logging.CRITICAL)
