"""Loops that run for as long as a worker does, and start again when they fail."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from agentreach.core.masking import Scrubber

log = logging.getLogger("agentreach")

BackgroundJob = Callable[[], Awaitable[None]]

_SHORTEST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30


class BackgroundJobs:
    def __init__(self, by_name: Mapping[str, BackgroundJob], scrubber: Scrubber) -> None:
        self._by_name = by_name
        self._scrubber = scrubber
        self._running: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self._running = self._running or [asyncio.create_task(self._keep_up(name)) for name in self._by_name]

    async def stop(self) -> None:
        while running := [job for job in self._running if job.cancel()]:  # a client may swallow a cancel
            await asyncio.wait(running, timeout=1)

    async def _keep_up(self, name: str) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                return await self._by_name[name]()
            except Exception as error:
                if time.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                    pause = _SHORTEST_PAUSE_SECONDS
                cause = self._scrubber.text(f"{type(error).__name__}: {error}")
                log.error("%s failed, and starts again in %g s. %s", name, pause, cause)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
