"""One caller's cookies and pages. The newest page is the one that the tools act on."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Dialog, Error, Frame, Locator, Page, Request
from playwright.async_api import TimeoutError as PageTimeout

from agentreach import ToolError, UnknownOutcome
from agentreach.connectors.browser.gate import Gate
from agentreach.connectors.common import excerpt
from agentreach.i18n import joined, phrase

STEP_SECONDS = 15
READY_SECONDS = 5  # for an element to become usable, and for a page's requests to end
QUIET_SECONDS = 0.3
MAX_PAGES = 5
MAX_NOTES = 10
MAX_CHARACTERS = 1_000_000


class BrowserSession:
    def __init__(self, context: BrowserContext, gate: Gate) -> None:
        self._context = context
        self._gate = gate
        self._lock = asyncio.Lock()
        self.users = 0
        self._used_at = time.monotonic()
        self.is_closed = False
        # Refs start again in each document. With this, an approved click cannot land in another.
        self._page_code = ""
        self._notes: dict[str, None] = {}
        self._first_blocked = ""  # the note about it, since the page began to open
        self._loading: set[Request] = set()
        self._stirred_at = 0.0
        self._acting = False
        context.on("page", self._page_opened)
        context.on("dialog", self._answer)
        context.on("request", self._request_began)
        context.on("requestfinished", self._request_ended)
        context.on("requestfailed", self._request_ended)
        context.on("close", lambda _: setattr(self, "is_closed", True))

    @property
    def idle_seconds(self) -> float:
        return 0 if self.users else time.monotonic() - self._used_at

    @property
    def page(self) -> Page:
        if not self._context.pages:
            raise not_open()
        return self._context.pages[-1]

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        self.users += 1
        try:
            async with self._lock:
                yield
        finally:
            self.users -= 1
            self._used_at = time.monotonic()

    async def close(self) -> None:
        with suppress(Error):
            await self._context.close()

    async def open(self, url: str) -> None:
        page = self.page if self._context.pages else await self._context.new_page()
        self._notes.clear()
        self._loading.clear()
        self._first_blocked = ""
        try:
            response = await page.goto(url, wait_until="domcontentloaded")
        except Error as error:
            await page.close()  # it may be stuck or crashed; the cookies stay
            if self._first_blocked:
                message = phrase("browser.leads_elsewhere", blocked=self._first_blocked)
                raise ToolError(message, code="host_denied") from None
            start, refused, end = reason(error).partition("net::ERR_SOCKS_CONNECTION_FAILED")
            said = joined([start, refused and phrase("browser.no_connection"), end], "")
            raise ToolError(
                phrase("browser.not_opened", problem=said), code="unavailable", retryable=True
            ) from None
        if response and not response.ok:
            self._note(f"The server answered HTTP {response.status}.")
        await self._settle()

    async def read(self) -> str:
        page = self.page
        outline = await self._outline()
        if len(outline) > MAX_CHARACTERS:
            self._note(f"The outline is cut: it shows {MAX_CHARACTERS:,} of {len(outline):,} characters.")
        head = [f"page: {self._page_code}", f"url: {page.url}", f"title: {await page.title()}", *self._notes]
        self._notes.clear()
        return "\n".join([*(excerpt(line, 500) for line in head), "", excerpt(outline, MAX_CHARACTERS)])

    async def find(self, page_code: str, ref: str) -> str:
        """The element's line in the outline. One whose role or name has changed has a new ref."""
        outline = await self._outline()
        line = next((line for line in outline.splitlines() if f"[ref={ref}]" in line), None)
        if page_code != self._page_code or line is None:
            message = phrase("browser.gone")
            raise ToolError(message, code="page_changed")
        return excerpt(line.strip(" -:"), 300)

    async def click(self, page_code: str, ref: str) -> str:
        element = await self._element(page_code, ref)
        try:
            await element.click(trial=True, timeout=READY_SECONDS * 1000)
        except PageTimeout:
            message = phrase("browser.not_clickable")
            raise ToolError(message, code="not_clickable") from None
        return await self._act(element.click)

    async def fill(self, page_code: str, ref: str, text: str) -> str:
        element = await self._element(page_code, ref)
        kind, choices = await element.evaluate(
            "it => [it.type, it.options && [...it.options].map(o => o.label)]"
        )
        if not await element.is_editable() or kind in ("checkbox", "radio", "file", "submit", "button"):
            raise ToolError(phrase("browser.takes_no_text"), code="param_error")
        if choices is None:
            return await self._act(lambda: element.fill(text))
        if text not in choices:
            raise ToolError(
                phrase("browser.choose_from", choices=excerpt(", ".join(choices), 1000)), code="param_error"
            )
        return await self._act(lambda: element.select_option(label=text))

    async def _element(self, page_code: str, ref: str) -> Locator:
        await self.find(page_code, ref)
        return self.page.locator(f"aria-ref={ref}")

    async def _act(self, action: Callable[[], Awaitable[object]]) -> str:
        """From here on, no failure proves that the page saw nothing."""
        self._acting = True
        try:
            await action()
            await self._settle()
        except Error as error:
            if "Malformed value" in error.message or "Cannot type text into" in error.message:
                message = phrase("browser.value_refused", problem=reason(error))
                raise ToolError(message, code="param_error") from None
            raise UnknownOutcome(phrase("browser.may_have_acted", problem=reason(error))) from None
        finally:
            self._acting = False
        try:
            return await self.read()
        except (Error, ToolError):
            return "It was done, but the page cannot be read now. Use read_browser_page."

    async def _outline(self) -> str:
        page = self.page
        try:
            return await page.aria_snapshot(mode="ai")
        except PageTimeout:
            await page.close()
            raise ToolError(phrase("browser.stuck"), code="browser_error") from None

    async def _settle(self) -> None:
        """Until the page's requests have ended. Some pages never stop, so there is a limit."""
        started = self._stirred_at = time.monotonic()
        while (now := time.monotonic()) < started + READY_SECONDS:
            if not self._loading and now > self._stirred_at + QUIET_SECONDS:
                return
            await asyncio.sleep(0.05)
        self._loading.clear()
        self._note("The page is still loading.")

    async def _page_opened(self, page: Page) -> None:
        self._renew_code()
        page.on("framenavigated", self._navigated)
        page.on("close", lambda _: self._renew_code())
        for old in self._context.pages[:-MAX_PAGES]:
            with suppress(Error):
                await old.close()

    def _navigated(self, frame: Frame) -> None:
        if frame.parent_frame is None:
            self._renew_code()

    def _renew_code(self) -> None:
        self._page_code = "p" + secrets.token_hex(3)
        self._stirred_at = time.monotonic()

    async def _answer(self, dialog: Dialog) -> None:
        """A request to confirm belongs to the click that was allowed. At any other time the answer is no."""
        accepted = dialog.type == "beforeunload" or (self._acting and dialog.type != "prompt")
        self._note(f"Dialog, {'accepted' if accepted else 'dismissed'}: {dialog.message}")
        with suppress(Error):
            await (dialog.accept() if accepted else dialog.dismiss())

    def _request_began(self, request: Request) -> None:
        url = urlsplit(request.url)
        port = url.port or (443 if url.scheme == "https" else 80)
        if url.scheme in ("http", "https") and not self._gate.admits(url.hostname or "", port):
            note = phrase("browser.blocked", host=url.hostname, port=port)
            self._first_blocked = self._first_blocked or note
            self._note(note)
        elif request.resource_type not in ("eventsource", "media"):
            self._loading.add(request)

    def _request_ended(self, request: Request) -> None:
        self._loading.discard(request)
        self._stirred_at = time.monotonic()

    def _note(self, note: str) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes[" ".join(note.split())] = None


def not_open() -> ToolError:
    message = phrase("browser.no_page")
    return ToolError(message, code="no_page")


def reason(error: Error) -> str:
    """Without the name of Playwright's method, and its log."""
    return excerpt(re.sub(r"^\w+\.\w+: (Error: )?", "", error.message.partition("\n")[0]), 300)
