"""Learning from use: a tool rises for requests like those it served.

Most tools have no examples and must not sink for it. So examples add only what the description does not
already say, and count for more as a tool gathers them.
"""

import asyncio
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from agentreach.routing.examples import MAX_EXAMPLES, Example
from agentreach.search.embedding import Floats, Unavailable, dots, unit
from agentreach.search.index import Meaning, SearchQuery, Space, TextIndex
from agentreach.search.words import is_english, keywords, split_parts

CORRECTION = 3  # a person's correction is worth this many successful calls

BEYOND_DESCRIPTION = 0.6
WELL_TRIED = 4.0
SAME_WORDS = 3.0
FIT_GAP = 0.07  # a part that fits the tool this much less than the best part gets about a third of the credit


# By tool: the parts of each request, oldest first, with its weight.
Kept = dict[str, dict[tuple[str, ...], int]]


def keep(kept: Kept, examples: Iterable[Example]) -> set[str]:
    """Keeps the newest few of each tool, and corrections before others. Gives the tools that changed."""
    changed = set()
    for example in examples:
        if parts := tuple(split_parts(example.request)):
            requests = dict(kept.get(example.tool, {}))
            requests[parts] = max(requests.pop(parts, 0), CORRECTION if example.correction else 1)
            if len(requests) > MAX_EXAMPLES:
                del requests[min(requests, key=requests.__getitem__)]
            kept[example.tool] = requests
            changed.add(example.tool)
    return changed


class Lessons:
    """What the examples teach about the tools of one index, as one model (or none) sees them."""

    def __init__(
        self, index: TextIndex, positions: Mapping[str, int], space: Space | None, kept: Kept
    ) -> None:
        self.stale = set(kept)
        self._index = index
        self._positions = positions
        self._space = space
        self._kept = kept
        self._words: dict[int, dict[str, float]] = {}
        self._tools_by_word: dict[str, dict[int, float]] = defaultdict(dict)
        self._vectors: dict[int, tuple[Floats, int]] = {}  # with the weight of the examples behind each
        self._stacked: tuple[list[int], Floats, Floats] | None = None
        self._refreshing = asyncio.Lock()
        self._changing = threading.Lock()

    async def refresh(self) -> None:
        async with self._refreshing:
            tools = {name: self._kept[name] for name in self.stale if name in self._positions}
            with suppress(Unavailable):
                if tools:
                    await asyncio.to_thread(self._study, tools, await self._embedded(tools))
                # Examples that came meanwhile leave their tool stale.
                self.stale = {
                    name
                    for name in self.stale & self._positions.keys()
                    if self._kept[name] is not tools.get(name)
                }

    def boost(self, query: SearchQuery) -> Floats | None:
        with self._changing:
            if not self._words:
                return None
            boost = np.stack([self._by_words(words) for words in query.words])
            if query.meaning and self._vectors:
                self._add_meaning(boost, query.meaning)
            return boost

    async def _embedded(self, tools: Kept) -> dict[str, Floats]:
        if not self._space:
            return {}
        embedder = self._space.embedder
        requests = [parts for requests in tools.values() for parts in requests]
        texts = [
            part
            for parts in requests
            if embedder.multilingual or is_english(" ".join(parts))
            for part in parts
        ]
        return dict(zip(texts, await embedder.vectors(texts), strict=True)) if texts else {}

    def _study(self, tools: Kept, embedded: dict[str, Floats]) -> None:
        for name, requests in tools.items():
            at = self._positions[name]
            words: dict[str, float] = {}
            vectors = []
            for parts, weight in requests.items():
                rows = np.stack([embedded[part] for part in parts]) if embedded.keys() >= set(parts) else None
                credits = self._credits(at, parts, rows)
                for part, credit in zip(parts, credits.tolist(), strict=True):
                    words |= {
                        word: max(words.get(word, 0), credit * math.sqrt(weight)) for word in keywords(part)
                    }
                if self._space and rows is not None:
                    vectors += [unit(unit(credits @ rows) - self._space.centre)] * weight
            self._replace(at, words, vectors)

    def _credits(self, tool: int, parts: Sequence[str], rows: Floats | None) -> Floats:
        """Of a request that took several tools, each is credited with the parts that fit it best."""
        if self._space and rows is not None:
            fit = rows @ self._space.documents[tool]
        else:
            own = set(self._index.words[tool])
            shared = (own.intersection(keywords(part)) for part in parts)
            fit = np.array([sum(map(self._index.keywords.rarity, words)) for words in shared]) / 4
        return np.asarray(np.exp((fit - fit.max()) / FIT_GAP), np.float32)

    def _replace(self, tool: int, words: dict[str, float], vectors: list[Floats]) -> None:
        with self._changing:
            for word in self._words.get(tool, ()):
                del self._tools_by_word[word][tool]
                if not self._tools_by_word[word]:
                    del self._tools_by_word[word]
            self._words[tool] = {word: credit for word, credit in words.items() if credit > 0.05}
            for word, credit in self._words[tool].items():
                self._tools_by_word[word][tool] = credit
            self._vectors.pop(tool, None)
            if vectors:
                self._vectors[tool] = unit(np.mean(vectors, axis=0)), min(len(vectors), MAX_EXAMPLES)
            self._stacked = None

    def _by_words(self, words: set[str]) -> Floats:
        """Grows with the square of the share of the request that a tool's examples have already seen."""
        seen = np.zeros(len(self._index.documents), np.float32)
        total = 0.0
        for word in words:
            tools = self._tools_by_word.get(word, {})
            among_examples = 1 - math.log(len(tools) or 1) / math.log(len(self._words) + 2)
            rarity = min(self._index.keywords.rarity(word), among_examples)
            seen[list(tools)] += rarity * np.fromiter(tools.values(), np.float32)
            total += rarity
        return np.asarray(SAME_WORDS * (seen / (total or 1)) ** 2, np.float32)

    def _add_meaning(self, boost: Floats, meaning: Meaning) -> None:
        if self._stacked is None:
            vectors, weights = zip(*self._vectors.values(), strict=True)
            self._stacked = list(self._vectors), np.stack(vectors), np.array(weights, np.float32)
        tools, centroids, counts = self._stacked
        alike = dots(unit(meaning.rows - meaning.space.centre), centroids).clip(0)
        beyond = (alike / meaning.spread - meaning.scores[:, tools].clip(0)).clip(0)
        experience = ((counts - 1) / (MAX_EXAMPLES - 1)) ** 2
        boost[:, tools] += BEYOND_DESCRIPTION * beyond + WELL_TRIED * experience * alike
