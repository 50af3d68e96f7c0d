"""HTML as text that keeps headings, lists and table rows, with the title and the links."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypedDict
from urllib.parse import urljoin

from lxml import etree

from agentreach import ToolError
from agentreach.i18n import phrase

MAX_DEPTH = 2000
MAX_LINK_CHARACTERS = 2000

_UNSEEN = {"script", "style", "template", "noscript", "svg", "iframe", "select", "datalist", "title"}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_BLOCKS = frozenset(
    """address article aside blockquote br caption center dd details div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol p pre section summary table tr ul
    """.split()  # noqa: SIM905
)
_MARKS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
# So that 10<sup>3</sup> does not read as 103, nor a struck-out price as the price.
_AROUND = {"sup": ("^", ""), "del": (" ~~", "~~ "), "s": (" ~~", "~~ "), "strike": (" ~~", "~~ ")}


class Link(TypedDict):
    text: str
    url: str


class Page(TypedDict):
    url: str
    title: str
    text: str
    links: list[Link]


def read_html(html: str, url: str) -> Page:
    reader = _Reader(url)
    parser = etree.HTMLParser(target=reader, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
    etree.fromstring(html.encode() or b" ", parser)
    return reader.page()


class _Reader:
    """Takes the parser's events."""

    def __init__(self, url: str) -> None:
        self._url = self._base = url
        self._title: list[str] = []
        self._lines: list[str] = []
        self._line: list[str] = []
        self._mark = ""
        self._links: list[tuple[str, list[str]]] = []
        self._open: list[frozenset[str]] = [frozenset()]  # what holds inside each open element

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open) > MAX_DEPTH:
            raise ToolError(phrase("web.too_deep", most=MAX_DEPTH), code="too_large")
        within = self._open[-1] | ({tag} & {"pre", "nav", "title", "svg"})
        hidden = "hidden" in attributes or _HIDING_STYLE.search(attributes.get("style", ""))
        if tag in _UNSEEN or (hidden and tag not in ("html", "body")):  # a script would reveal the body
            within |= {"unseen"}
        if tag == "base":
            self._base = _joined(self._url, attributes.get("href", "")) or self._url
        if "unseen" not in within:
            within = self._begin(tag, attributes, within)
        self._open.append(within)
        if tag in _AROUND:
            self.data(_AROUND[tag][0])
        if tag == "img" and attributes.get("alt"):
            self.data(f" [{attributes['alt']}] ")

    def _begin(self, tag: str, attributes: Mapping[str, str], within: frozenset[str]) -> frozenset[str]:
        if tag == "a" and "href" in attributes:
            self._links.append((attributes["href"], []))
            return within | {"link"}
        if tag in ("td", "th"):
            self._line.append(" | ")
            return within | {"cell"}
        if tag in _BLOCKS:
            self._break(tag, self._open[-1])
            self._mark = _MARKS.get(tag, self._mark) if "cell" not in within else ""
        return within

    def end(self, tag: str) -> None:
        if tag in _AROUND:
            self.data(_AROUND[tag][1])
        within = self._open.pop()
        if tag in _BLOCKS and "unseen" not in within:
            self._break(tag, within)
            self._mark = ""

    def data(self, text: str) -> None:
        within = self._open[-1]
        if "title" in within and "svg" not in within:
            self._title.append(text)
        if "unseen" in within:
            return
        if "link" in within:
            self._links[-1][1].append(text)
        if "nav" not in within:  # a menu is all links, which are listed anyway
            self._line.append(text)

    def _break(self, tag: str, within: frozenset[str]) -> None:
        if "cell" in within and tag not in ("tr", "table"):  # a table's row stays on one line
            self._line.append(" ")
            return
        line = "".join(self._line).strip("\n") if "pre" in within else _tidy(self._line)
        self._line.clear()
        if line.strip("| "):
            self._lines.append(self._mark + line)
            self._mark = ""

    def close(self) -> None:
        self._break("p", frozenset())

    def page(self) -> Page:
        links: dict[str, str] = {}
        for address, words in self._links:
            url = "" if address.startswith("#") else _joined(self._base, address)
            if url.startswith(("http://", "https://", "mailto:")):
                links[url] = links.get(url) or _tidy(words)[:200]
        return Page(
            url=self._url,
            title=_tidy(self._title),
            text="\n".join(self._lines),
            links=[Link(text=text, url=url) for url, text in links.items()],
        )


def _tidy(parts: list[str]) -> str:
    return " ".join("".join(parts).split())


def _joined(base: str, address: str) -> str:
    with suppress(ValueError):
        if len(url := urljoin(base, address.strip())) <= MAX_LINK_CHARACTERS:
            return url
    return ""
