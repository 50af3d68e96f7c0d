"""The `knowledge` connector: a search of the documents in some folders, with sources."""

import asyncio
import os
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired

from pydantic import Field, PrivateAttr
from typing_extensions import TypedDict

from agentreach import ConfigError, ConfigPath, Connector, Tool, ToolContext, ToolError, extras, tool
from agentreach.connectors.common import with_notes
from agentreach.connectors.files.folders import SharedFolders
from agentreach.connectors.knowledge.passage_store import SUFFIXES, IndexedFile, PassageStore
from agentreach.search.settings import RoutingSettings

if TYPE_CHECKING:
    from agentreach.connectors.knowledge.search import Search
    from agentreach.search.embedding import Embedders

MAX_PROBLEMS = 5


class KnowledgeSource(TypedDict):
    file: str
    place: str
    section: str
    text: str


class Found(TypedDict):
    passages: list[KnowledgeSource]
    searched_by: Literal["keywords", "keywords and meaning"]
    not_searched: NotRequired[list[str]]


class KnowledgeConnector(Connector):
    folders: list[ConfigPath] = Field(min_length=1)
    """The folders to search, with their subfolders, for text, Markdown, PDF and Word files."""
    notes: str = ""
    """Shown to the model: what the documents are about."""
    trusted: bool = False
    """Set it if no stranger can write these files. What they hold is then not outside text."""
    index: ConfigPath = Path(".reach/knowledge.db")
    """The file that holds the search index. It is safe to delete at any time."""
    routing: RoutingSettings = Field(default_factory=RoutingSettings)
    """Embedding settings, as in `[routing]`. The default is the app's, unless those set `base_url`."""

    _entries: dict[Path, IndexedFile] | None = PrivateAttr(None)
    _search: "Search | None" = PrivateAttr(None)
    _refreshing: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    @cached_property
    def _folders(self) -> SharedFolders:
        return SharedFolders(self.folders)

    @cached_property
    def _shelf(self) -> PassageStore:
        return PassageStore(self._folders, self.index)

    @cached_property
    def _embedders(self) -> "Embedders":
        from agentreach.search.embedding import Embedders

        return Embedders(self.routing)

    async def open(self) -> list[Tool]:
        extras.require("files", extras.connector("knowledge"))
        self.routing.require_extra(extras.connector("knowledge"))
        search = tool(
            self.search_knowledge,
            purpose="Answer from the team's own documents, with sources.",
            receipt={
                "en": "Searched the knowledge base for “{question}”",
                "zh": "已在知识库中查找“{question}”",
            },
            category="knowledge",
            risk="L0",
            outside_text=not self.trusted,
            destinations="local",
            timeout=300,  # the first search reads every document
            retries=2,
            result_policy="decision",
        )
        return [with_notes(search, self.notes)]

    async def check(self) -> str:
        self._folders.check()
        nearest = next(path for path in (self.index, *self.index.parents) if path.exists())
        if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == self.index):
            raise ConfigError(f"{self.index} cannot be written. Correct index.")
        if not (found := await asyncio.to_thread(self._shelf.stamps)):
            raise ConfigError(
                f"The folders hold no file that ends in {', '.join(sorted(SUFFIXES))}. Add some."
            )
        return f"documents to search: {len(found):,}"

    async def close(self) -> None:
        if self._search:
            self._search.close()

    async def search_knowledge(
        self,
        question: Annotated[str, Field(pattern=r"\S")],
        context: ToolContext,
        limit: Annotated[int, Field(ge=1, le=12)] = 5,
    ) -> Found:
        """Search the knowledge base, with sources. 查询知识库、内部文档、制度、手册、负责人。
        Use it when asked about policies, how-tos, or who owns what. Cite file and place.
        Not for live data. A passage that is returned may still not answer the question.

        Args:
            question: What to look up, in words that the documents would use.
            limit: How many passages.
        """
        before = self._search
        search, problems = await asyncio.to_thread(self._refreshed, context)
        if before and before is not search:
            before.close()
        passages, by_meaning = await search.find(question, limit) if search else ([], False)
        found = Found(
            passages=[
                KnowledgeSource(file=file, place=it.place, section=it.section, text=it.text)
                for file, it in passages
            ],
            searched_by="keywords and meaning" if by_meaning else "keywords",
        )
        more = len(problems) - MAX_PROBLEMS
        left_out = problems[:MAX_PROBLEMS] + [f"and {more:,} more files"] * (more > 0)
        if unread := self._shelf.unread:
            named = ", ".join(f'"{self._folders.label(path)}"' for path in unread[:MAX_PROBLEMS])
            left_out.append(f"Of a kind that is not read ({len(unread):,}): {named}")
        if left_out:
            found["not_searched"] = left_out
        return found

    def _refreshed(self, context: ToolContext) -> tuple["Search | None", list[str]]:
        from agentreach.connectors.knowledge.search import Search

        try:
            self._folders.check()  # a share that is not mounted must not empty the index
        except ConfigError as error:
            raise ToolError(str(error), code="not_found") from None
        with self._refreshing:
            entries = self._shelf.refresh(context.stopped, context.progress)
            if entries is not self._entries:
                labels = {path: self._folders.label(path) for path in entries}
                passages = [(labels[path], it) for path, entry in entries.items() for it in entry.passages]
                self._search = Search(passages, self._embedders) if passages else None
                self._entries = entries
            return self._search, [entry.problem for entry in entries.values() if entry.problem]
