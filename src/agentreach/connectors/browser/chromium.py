"""One Chromium, started on first use, and a bounded number of visits that share nothing."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from playwright.async_api import Browser, Error, Playwright, async_playwright

from agentreach import ToolContext, ToolError
from agentreach.connectors.browser.gate import Gate
from agentreach.connectors.browser.session import STEP_SECONDS, BrowserSession, not_open, reason
from agentreach.i18n import phrase
from agentreach.net.hosts import Hosts

IDLE_SECONDS = 3600

_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-gpu",
    # UDP would go round the gate.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR", "TEMP", "SYSTEMROOT", "LOCALAPPDATA")


class Chromium:
    def __init__(self, hosts: Hosts, program: Path | None, max_visits: int, *, sandbox: bool) -> None:
        self._program = program
        self._max_visits = max_visits
        self._sandbox = sandbox
        self._gate = Gate(hosts)
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._visits: dict[tuple[object, ...], BrowserSession] = {}  # the least recently used first
        self._changing = asyncio.Lock()
        self._sweeper: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def visit(self, context: ToolContext, *, create: bool = False) -> AsyncIterator[BrowserSession]:
        """The caller's own, for one call at a time. Chromium's errors become ToolError."""
        key = (context.principal.namespace, context.session, "" if context.session else context.task_id)
        try:
            async with self._changing:
                visit = self._visits.pop(key, None)
                if visit is None or visit.is_closed:
                    if not create:
                        raise not_open()
                    visit = await self._new_visit()
                self._visits[key] = visit
            async with visit.in_use():
                yield visit
        except Error as error:
            raise ToolError(phrase("browser.failed", problem=reason(error)), code="browser_error") from None

    async def start(self) -> Browser:
        if self._browser and self._browser.is_connected():
            return self._browser
        names = [str(self._program)] if self._program else _NAMES
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            raise ToolError(phrase("browser.no_chromium"), code="unavailable")
        self._playwright = self._playwright or await async_playwright().start()
        self._sweeper = self._sweeper or asyncio.create_task(self._sweep())
        try:
            self._browser = await self._playwright.chromium.launch(
                executable_path=program,
                args=_FLAGS,
                proxy={"server": await self._gate.open(), "bypass": "<-loopback>"},  # loopback too
                chromium_sandbox=self._sandbox and not (hasattr(os, "geteuid") and os.geteuid() == 0),
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                handle_sigint=False,
            )
        except Error as error:
            raise ToolError(
                phrase("browser.not_started", program=program, problem=reason(error)), code="unavailable"
            ) from None
        return self._browser

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        if self._browser:
            with suppress(Error):
                await self._browser.close()
        if self._playwright:
            await self._playwright.stop()
        await self._gate.close()

    async def _new_visit(self) -> BrowserSession:
        browser = await self.start()
        if len(self._visits) >= self._max_visits:
            oldest = next((key for key, visit in self._visits.items() if not visit.users), None)
            if oldest is None:
                raise ToolError(phrase("browser.busy"), code="busy", retryable=True)
            await self._visits.pop(oldest).close()
        context = await browser.new_context(accept_downloads=False, service_workers="block")
        context.set_default_timeout(STEP_SECONDS * 1000)
        return BrowserSession(context, self._gate)

    async def _sweep(self) -> None:
        """Nothing tells a connector that a task or a session has ended."""
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            async with self._changing:
                for key in [key for key, visit in self._visits.items() if visit.idle_seconds > IDLE_SECONDS]:
                    await self._visits.pop(key).close()
