"""The `browser` connector: pages that need scripts, clicks or forms."""

import secrets
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt, PrivateAttr

from agentreach import ConfigPath, Connector, File, Tool, ToolContext, extras, tool
from agentreach.connectors.common import as_config_error, with_notes
from agentreach.net.hosts import Hosts
from agentreach.net.probing import probe

if TYPE_CHECKING:
    from agentreach.connectors.browser.chromium import Chromium

MAX_SCREENSHOT_PIXELS = 10_000  # each way

PageCode = Annotated[str, Field(description="The code after `page:` in the latest reading of the page.")]
Ref = Annotated[str, Field(pattern=r"^\w{1,20}$", description="The element's ref in it, such as e12.")]


class BrowserConnector(Connector):
    hosts: list[str] = Field(min_length=1)
    """The hosts that the browser may contact, including those of a site's scripts and images."""
    notes: str = ""
    """Shown to the model: what these sites are for."""
    chromium: ConfigPath | None = None
    """The path of the browser. By default it is found on `PATH`."""
    max_sessions: PositiveInt = 8
    """How many sessions can be open at once. One more closes the session that has been idle longest."""
    sandbox: bool = True
    """Whether Chromium's own sandbox is on. Some containers cannot run it."""

    _hosts: Hosts = PrivateAttr()
    _started: "Chromium | None" = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._hosts = Hosts(self.hosts)

    async def open(self) -> list[Tool]:
        extras.require("browser", extras.connector("browser"))
        make = partial(tool, category="browser", outside_text=True, timeout=60, shown_characters=10_000)
        make = partial(make, destinations=[], known_destinations=self._hosts.patterns)
        look = partial(make, risk="L0", retries=1)
        act = partial(make, preview=self._preview)
        opening = look(
            self.open_in_browser,
            purpose="Reach sites that have no API.",
            receipt={"en": "Opened {url} in the browser", "zh": "已在浏览器中打开 {url}"},
        )
        return [
            with_notes(opening, f"Hosts: {self._hosts}", self.notes),
            look(
                self.read_browser_page,
                purpose="See what the open page shows now.",
                receipt={"en": "Read the open page", "zh": "已读取打开的页面"},
            ),
            look(
                self.take_screenshot,
                purpose="Show people how a page looks.",
                receipt={"en": "Took the screenshot {result}", "zh": "已截图 {result}"},
            ),
            act(
                self.fill_in_browser,
                risk="L1",
                purpose="Fill in forms on sites that have no API.",
                receipt={"en": "Filled in a field on the open page", "zh": "已在打开的页面中填写一项"},
            ),
            act(
                self.click_in_browser,
                risk="L2",
                purpose="Act on sites that have no API.",
                receipt={"en": "Clicked on the open page", "zh": "已在打开的页面中点击"},
            ),
        ]

    async def check(self) -> str:
        found = await probe(self._hosts.entries, direct=True)
        with as_config_error():
            browser = await self._chromium.start()
        return ", ".join([f"Chromium {browser.version} starts", *found])

    async def close(self) -> None:
        if self._started:
            await self._started.close()
            self._started = None

    @property
    def _chromium(self) -> "Chromium":
        from agentreach.connectors.browser.chromium import Chromium  # Playwright is slow to import

        if self._started is None:
            self._started = Chromium(self._hosts, self.chromium, self.max_sessions, sandbox=self.sandbox)
        return self._started

    async def open_in_browser(self, url: str, context: ToolContext) -> str:
        """Open a URL in a browser. 用浏览器打开网站、访问后台页面。
        Use it when a site needs scripts, clicks or forms. It returns an outline with a ref for each element.
        Not for a page that is open already (use read_browser_page), nor for APIs and plain articles.

        Args:
            url: The full URL.
        """
        admitted = str(self._hosts.admit(url.strip()))
        async with self._chromium.visit(context, create=True) as visit:
            await visit.open(admitted)
            return await visit.read()

    async def read_browser_page(self, context: ToolContext) -> str:
        """Read the browser's current page again. 查看浏览器当前页面显示的内容。
        Use it when the page may have changed by itself. Not for going to a URL (use open_in_browser).
        """
        async with self._chromium.visit(context) as visit:
            return await visit.read()

    async def take_screenshot(self, context: ToolContext, url: str = "", whole_page: bool = False) -> File:
        """Take a screenshot of a web page, as a PNG image. 网页截图、截屏，把页面存成图片。
        Use it when someone wants to see or be sent a picture of a page. Not for reading its text.

        Args:
            url: A page to open first. Leave it out for the current page.
            whole_page: Include what is below the first screen.
        """
        admitted = url and str(self._hosts.admit(url.strip()))
        path = context.scratch() / f"{secrets.token_hex(8)}.png"
        async with self._chromium.visit(context, create=bool(url)) as visit:
            if admitted:
                await visit.open(admitted)
            most = MAX_SCREENSHOT_PIXELS
            await visit.page.screenshot(
                path=path, full_page=whole_page, clip={"x": 0, "y": 0, "width": most, "height": most}
            )
            return File(path, "screenshot.png", {"path": None, "url": visit.page.url})

    async def fill_in_browser(self, page: PageCode, ref: Ref, text: str, context: ToolContext) -> str:
        """Type into a form field of the open page, or choose from a drop-down. 填写表单、输入框，选择下拉框。
        Use it when a field needs a value. Not for buttons, checkboxes or submitting (use click_in_browser).

        Args:
            text: What the field should hold, or the label of the option to choose.
        """
        async with self._chromium.visit(context) as visit:
            return await visit.fill(page, ref, text)

    async def click_in_browser(self, page: PageCode, ref: Ref, context: ToolContext) -> str:
        """Click a button, link or checkbox on the open page. 点击网页上的按钮、勾选、提交。
        Use it when something must be pressed or submitted.
        Not for typing (use fill_in_browser), nor for a link whose URL you can open.
        """
        async with self._chromium.visit(context) as visit:
            return await visit.click(page, ref)

    async def _preview(self, page: str, ref: str, context: ToolContext) -> dict[str, str]:
        async with self._chromium.visit(context) as visit:
            return {"element": await visit.find(page, ref), "url": visit.page.url}
