"""The `web` connector: a page as readable text."""

from agentreach import extras
from agentreach.i18n import phrase

extras.require("web", extras.connector("web"))

import asyncio
import re
from typing import Any, Literal

from pydantic import Field, PrivateAttr
from w3lib.encoding import html_to_unicode

from agentreach import Connector, Tool, ToolError, tool
from agentreach.connectors.common import with_notes
from agentreach.connectors.web.fetching import Fetch, Sites
from agentreach.connectors.web.text import read_html
from agentreach.net.client import HttpReply, Request
from agentreach.net.probing import probe

Encoding = Literal["utf-8", "gb18030", "big5", "shift_jis", "euc-kr", "cp1251", "cp1252"]

_HTML_TYPE = re.compile(r"text/html|application/xhtml\+xml|$")
_TEXT_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml)\b")


class WebConnector(Connector):
    hosts: list[str] = Field(min_length=1)
    """The sites that may be read. `"*"` allows any public address."""
    notes: str = ""
    """Shown to the model: what is to be found on these sites."""

    _sites: Sites = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._sites = Sites(self.hosts)

    async def open(self) -> list[Tool]:
        read = tool(
            self.read_web_page,
            purpose="Read pages of the allowed websites, without a browser.",
            receipt={"en": "Read the page {url}", "zh": "已读取网页 {url}"},
            category="web",
            risk="L0",
            outside_text=True,
            destinations=["url"] if self._sites.any_public else [],
            known_destinations=self._sites.patterns,
            timeout=20,
            result_policy="decision",
            shown_characters=12_000,
        )
        return [with_notes(read, f"Hosts: {self._sites}", self.notes)]

    async def check(self) -> str:
        found = await probe(self._sites.entries)
        return ", ".join([*found, *["any public website (not tried)"] * self._sites.any_public])

    async def read_web_page(self, url: str, encoding: Encoding | None = None) -> dict[str, Any]:
        """Read a web page as text, with its title and links. 读取网页、文章、新闻、公告的内容，抓取链接正文。
        Use it when asked what a website, an article or a link says, or to summarise one.
        Not for APIs, downloads, or pages that need scripts, a login or clicks.

        Args:
            url: The page's full URL.
            encoding: Leave it out, unless an error asks for it.
        """
        fetch = Fetch(self._sites)
        try:
            reply = await fetch.send(Request(method="GET", url=url.strip(), writes=False))
        finally:
            await fetch.close()
        return await asyncio.to_thread(_page, reply, str(fetch.url), encoding)


def _page(reply: HttpReply, url: str, encoding: str | None) -> dict[str, Any]:
    kind = reply.headers.get("Content-Type", "").strip().lower()
    if not (_HTML_TYPE.match(kind) or _TEXT_TYPE.match(kind)):
        raise ToolError(phrase("web.not_a_page", kind=kind[:100]), code="not_text")
    _, text = html_to_unicode(f"text/html; charset={encoding}" if encoding else kind, reply.content, url=url)
    # A stray byte is common. In the wrong encoding, most of what is not ASCII is lost.
    lost = text.count("\ufffd")
    not_ascii = len(text) - len(text.encode("ascii", errors="ignore"))
    if lost > max(2, not_ascii // 10):
        message = phrase("web.wrong_encoding")
        raise ToolError(message, code="not_text")
    if _HTML_TYPE.match(kind):
        return dict(read_html(text, url))
    return {"url": url, "title": "", "text": text, "links": []}
