"""Picks the few tools worth showing to the model for a request."""

import asyncio
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from agentreach.routing.examples import Example, key_of
from agentreach.routing.learning import Kept, Lessons, keep
from agentreach.routing.phrases import spelled_out
from agentreach.search.embedding import Embedders, OnEmbedded
from agentreach.search.index import Document, Hit, SearchQuery, Space, TextIndex
from agentreach.search.settings import RoutingSettings
from agentreach.search.words import MAX_CHARACTERS, is_english, name_words, split_parts
from agentreach.toolkit.tools import Tool

MAX_DESCRIPTION = 4000
MAX_SCHEMAS = 200  # of one tool's parameters, at any depth

# "Not for stock levels" would draw exactly the requests that it warns off.
_WHEN_NOT = re.compile(
    r"(?:^|(?<=[.;。；，\n])) {0,8}"
    r"(?:(?:do not|don't|never) (?:use|call)|not for|when not to use|不要用|不用于|不适用|不适合|请?勿用)"
    r"[^.。\n]*[.。]?",
    re.IGNORECASE,
)

INTENT = 0.3  # enough to settle a near tie
ANALYSIS = "analysis"
ACTION = "action"
LOOKUP = "lookup"

_WORDING = re.compile(
    r"(?P<analysis>\b(?:analy[sz]\w+|compar\w+|calculat\w+|compute|estimate|evaluate|assess|predict|summari[sz]e"
    r"|aggregate|trends?|statistics|why)\b|分析|统计|对比|比较|计算|评估|预测|汇总|总结|趋势|为什么)"
    r"|(?P<action>\b(?:create|add|send|update|change|set|delete|remove|cancel|book|reserve|buy|pay|refund|transfer"
    r"|notify|export|upload|save|write|mark|approve|start|stop|restart|run|execute|deploy)\b"
    r"|创建|新建|添加|发送|发给|发邮件|更新|修改|设置|删除|取消|预订|购买|支付|退款|转账|通知|导出|上传|保存|标记|重启|执行)"
    r"|(?P<lookup>\b(?:get|find|search|list|show|fetch|retrieve|read|query|check|look|what|when|where|who|which|how)\b"
    r"|查|搜索|获取|列出|读取|看看|多少|哪|什么|有没有)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Part:
    text: str
    intent: str


@dataclass(frozen=True)
class Scored:
    name: str
    category: str
    part: int  # the one it answers best
    score: float
    # What the whole request adds to the score. The rest comes from the part and its intent.
    meaning: float
    keywords: float
    learned: float
    fits: bool  # whether it has to do with the request at all
    corrected: bool  # a person named it for this very request, which puts it first


@dataclass(frozen=True)
class Explanation:
    intent: str  # of the part that the first tool answers
    parts: list[Part]
    tools: list[Scored]
    method: str


class Router:
    """`tools` is the whole catalogue. It is indexed again whenever another sequence object is given."""

    def __init__(
        self, settings: RoutingSettings, on_progress: Callable[[int, int], None] | None = None
    ) -> None:
        self._embedders = Embedders(settings)
        self._on_progress = on_progress
        self._examples: Kept = {}
        self.corrected: Mapping[str, Sequence[str]] = {}  # the tools that come first, by the key of a request
        self._catalogue: _Catalogue | None = None
        self._changing = asyncio.Lock()

    @property
    def method(self) -> str:
        return self._embedders.method

    async def rank(
        self, request: str, tools: Sequence[Tool], *, allowed: Container[str] | None = None, k: int = 5
    ) -> list[Tool]:
        """The best k of the enabled tools whose names are allowed, best first."""
        _, found = await self._search(request, tools, allowed, k)
        return [tool for tool, _ in found]

    async def explain(
        self, request: str, tools: Sequence[Tool], k: int = 5, *, allowed: Container[str] | None = None
    ) -> Explanation:
        parts, found = await self._search(request, tools, allowed, k)
        intent = parts[found[0][1].part].intent if found else LOOKUP
        return Explanation(intent, parts, [scored for _, scored in found], self.method)

    async def learn(self, examples: Sequence[Example]) -> None:
        """Adds to what is known. Give the oldest first."""
        async with self._changing:
            kept = dict(self._examples)
            changed = await asyncio.to_thread(keep, kept, examples)
            self._examples |= kept
            in_use = list(self._catalogue.lessons.values()) if self._catalogue else []
            for lessons in in_use:
                lessons.stale |= changed
        for lessons in in_use:
            await lessons.refresh()

    async def confusable(self, tools: Sequence[Tool]) -> list[tuple[Tool, Tool, float]]:
        """Each tool with the one most like it, if they are close (up to 1). The closest come first."""
        if len(tools) < 2:
            return []
        catalogue = await self._indexed(tools)
        return [(tools[a], tools[b], alike) for a, b, alike in await catalogue.index.similar_pairs()]

    async def _search(
        self, request: str, tools: Sequence[Tool], allowed: Container[str] | None, k: int
    ) -> tuple[list[Part], list[tuple[Tool, Scored]]]:
        if not tools:
            return [], []
        if not is_english(request[:MAX_CHARACTERS]) and (embedder := self._embedders.choose(english=False)):
            embedder.start()  # the larger model loads while the keywords are indexed
        catalogue = await self._indexed(tools)
        parts = split_parts(request)
        spelled = [spelled_out(part) for part in parts]
        query = await catalogue.index.read([text for text, _ in spelled], [hint for _, hint in spelled])
        lessons = catalogue.lessons_for(query.meaning.space if query.meaning else None, self._examples)
        if lessons.stale:
            await lessons.refresh()
        first = self._first_for(request)
        return await asyncio.to_thread(catalogue.search, parts, query, lessons, allowed, first, k)

    def _first_for(self, request: str) -> Sequence[str]:
        if not self.corrected:
            return ()
        unpunctuated = request.rstrip(" ?.!？。！")
        return self.corrected.get(key_of(request)) or self.corrected.get(key_of(unpunctuated), ())

    async def _indexed(self, tools: Sequence[Tool]) -> "_Catalogue":
        if self._catalogue and self._catalogue.tools is tools:
            return self._catalogue
        async with self._changing:
            if not self._catalogue or self._catalogue.tools is not tools:
                self._catalogue = await asyncio.to_thread(
                    _Catalogue, tools, self._embedders, self._on_progress
                )
            return self._catalogue


class _Catalogue:
    def __init__(self, tools: Sequence[Tool], embedders: Embedders, on_progress: OnEmbedded | None) -> None:
        self.tools = tools
        self.index = TextIndex([as_document(tool) for tool in tools], embedders, on_progress)
        self.lessons: dict[Space | None, Lessons] = {}
        self._names = [tool.name for tool in tools]
        self._enabled = np.array([tool.enabled for tool in tools])

    def lessons_for(self, space: Space | None, examples: Kept) -> Lessons:
        if space not in self.lessons:
            positions = {name: at for at, name in enumerate(self._names)}
            self.lessons[space] = Lessons(self.index, positions, space, examples)
        return self.lessons[space]

    def search(
        self,
        texts: list[str],
        query: SearchQuery,
        lessons: Lessons,
        allowed: Container[str] | None,
        first: Sequence[str],
        k: int,
    ) -> tuple[list[Part], list[tuple[Tool, Scored]]]:
        among = self._enabled
        if allowed is not None:
            among = among & np.array([name in allowed for name in self._names])
        hits = self.index.search(query, k, among=among)
        if (boost := lessons.boost(query)) is not None:
            hits = _keeping(hits[: k // 2], self.index.search(query, k, among=among, boost=boost))
        if first:
            named = among & np.array([name in first for name in self._names])
            hits = _keeping(self.index.search(query, k, among=named, boost=boost), hits)
        # The intent comes in once the k tools are chosen, so a wrong guess cannot lose one.
        parts = [
            Part(text, intent_of(text, [self.tools[hit.position] for hit in hits if hit.part == at]))
            for at, text in enumerate(texts)
        ]
        found = [self._scored(query, hit, parts[hit.part], first) for hit in hits]
        return parts, sorted(found, key=lambda pair: (not pair[1].corrected, -pair[1].score))

    def _scored(self, query: SearchQuery, hit: Hit, part: Part, first: Sequence[str]) -> tuple[Tool, Scored]:
        tool = self.tools[hit.position]
        category = class_of(tool)
        score = hit.score + INTENT * (category == part.intent)
        corrected = tool.name in first
        fits = corrected or self.index.fits(query, hit)
        return tool, Scored(
            tool.name, category, hit.part, score, hit.meaning, hit.keywords, hit.boost, fits, corrected
        )


def _keeping(sure: list[Hit], hits: list[Hit]) -> list[Hit]:
    """The `sure` ones have a place, whatever others have learned."""
    by_position = {hit.position: hit for hit in sure} | {hit.position: hit for hit in hits}
    return list(by_position.values())[: len(hits)]


def as_document(tool: Tool) -> Document:
    names: list[str] = []
    details = [tool.category]
    for name, schema in islice(_schemas(tool.parameters), MAX_SCHEMAS):
        if name:
            names.append(name_words(name))
        details.append(str(schema.get("description", ""))[:MAX_DESCRIPTION])
        if isinstance(values := schema.get("enum"), list):
            details += map(str, values[:50])
    description = _WHEN_NOT.sub("", tool.description[:MAX_DESCRIPTION])
    return Document(name_words(tool.name), f"{description} {', '.join(names)}".strip(), " ".join(details))


def _schemas(root: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema within, the outer ones first, with its name if it is a property."""
    found = [("", root)]
    for name, schema in found:
        yield name, schema
        for key, value in schema.items():
            if key in ("properties", "$defs") and isinstance(value, dict):
                inner = [(str(name) if key == "properties" else "", each) for name, each in value.items()]
            elif key in ("items", "anyOf", "oneOf", "allOf"):
                inner = [("", each) for each in (value if isinstance(value, list) else [value])]
            else:
                continue
            found += [pair for pair in inner if isinstance(pair[1], dict)]


def worded_as(text: str) -> str | None:
    """The first telling word decides: "check the refund" is a lookup, and "refund the check" an action."""
    match = _WORDING.search(text)
    return match.lastgroup if match else None


def class_of(tool: Tool) -> str:
    if tool.category:
        return tool.category
    wording = worded_as(f"{name_words(tool.name)} {tool.description[:200]}")
    if tool.risk == "L0":
        return ANALYSIS if wording == ANALYSIS else LOOKUP
    # L2 is also what a tool gets when nobody declared its risk, so its wording counts for more.
    return ACTION if tool.risk == "L1" else wording or ACTION


def intent_of(part: str, candidates: Sequence[Tool]) -> str:
    """The user's category that the part names, or else that of its best candidate, or a built-in class."""
    categories = [tool.category for tool in candidates if tool.category not in ("", ANALYSIS, ACTION, LOOKUP)]
    for category in categories:
        if re.search(rf"(?<![a-z]){re.escape(category)}s?(?![a-z])", part, re.IGNORECASE):
            return category
    if categories and candidates[0].category == categories[0]:
        return categories[0]
    return worded_as(part) or LOOKUP
