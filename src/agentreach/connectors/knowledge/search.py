"""Passages on the router's text index."""

import asyncio
import re
import unicodedata
from functools import cached_property
from pathlib import PurePath

from agentreach.connectors.knowledge.passages import Passage
from agentreach.search.embedding import Embedder, Embedders
from agentreach.search.index import Document, SearchQuery, TextIndex
from agentreach.search.settings import RoutingSettings
from agentreach.search.words import is_english, name_words, split_parts

MEANING_SECONDS = 20  # how long a search waits for a model, or for passages to be embedded


class _Multilingual(Embedders):
    """With the English model, an English question would never find a passage in Chinese."""

    def __init__(self, models: Embedders) -> None:
        self._models = models

    def choose(self, *, english: bool) -> Embedder | None:
        return self._models.choose(english=False)


class Search:
    """Over passages that never change, each with its file. Building one blocks."""

    def __init__(self, passages: list[tuple[str, Passage]], embedders: Embedders) -> None:
        self._passages = passages
        self._documents = [
            Document(
                f"{name_words(PurePath(file).stem)} {it.section}", it.text, _numbers(f"{file} {it.text}")
            )
            for file, it in passages
        ]
        all_english = all(is_english(it.text) for _, it in passages)
        self._index = TextIndex(self._documents, embedders if all_english else _Multilingual(embedders))
        self._reading: set[asyncio.Task[SearchQuery]] = set()

    @cached_property
    def _by_keywords(self) -> TextIndex:
        return TextIndex(self._documents, Embedders(RoutingSettings(keywords_only=True)))

    async def find(self, question: str, limit: int) -> tuple[list[tuple[str, Passage]], bool]:
        """The best passages, and whether meaning took part. Embedding goes on behind a search that left."""
        parts = split_parts(question)
        hints = list(map(_numbers, parts))
        index = self._index
        reading = asyncio.create_task(self._index.read(parts, hints))
        self._reading.add(reading)
        reading.add_done_callback(self._reading.discard)
        await asyncio.wait([reading], timeout=MEANING_SECONDS)
        if reading.done() and not reading.cancelled():
            query = reading.result()
        else:
            index = await asyncio.to_thread(lambda: self._by_keywords)
            query = await index.read(parts, hints)
        hits = await asyncio.to_thread(index.search, query, limit)
        by_meaning = query.meaning is not None
        return [self._passages[hit.position] for hit in hits if by_meaning or hit.keywords > 0], by_meaning

    def close(self) -> None:
        for reading in self._reading:
            reading.cancel()


def _numbers(text: str) -> str:
    """The index skips numbers, which say nothing of a tool. In a document, one may be an error code."""
    return " ".join(f"n{digits}" for digits in re.findall(r"[0-9]{2,}", unicodedata.normalize("NFKC", text)))
