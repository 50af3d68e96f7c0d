"""Searches short documents by keywords and by meaning, for a query and for each of its parts.

Scores for a query are matrices: the first row is for the whole query, and one row follows for each part.
"""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from agentreach.search.embedding import Embedder, Embedders, Floats, OnEmbedded, Unavailable, dots, unit
from agentreach.search.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL
from agentreach.search.words import MAX_CHARACTERS, is_english, keywords, well_formed

# Weights, chosen with benchmarks/routing/recall.py.
MEANING = 0.45
BEST_TOKEN = 0.3  # one word of a long sentence can be all that points to a document
KEYWORDS = 2.0
TITLE_SHARE = 1.0
TITLE_MEANING = 0.6
PARTS = 0.9

# Of a query, read for meaning. The multilingual model takes twice as long over each.
ENGLISH_TOKENS = 104
OTHER_TOKENS = 56
SHORTLIST = 100
MIN_SPREAD = 0.03  # among a few documents that are alike, a small lead stays small
CLEAR_ANSWER = 0.5  # a document with this share of a part's probability is sure of a place
# A document fits a query from this similarity on. Keywords make up for some of it.
FITTING_SIMILARITY = {ENGLISH_MODEL: 0.42, MULTILINGUAL_MODEL: 0.52}
FITTING_KEYWORDS = 0.4
FITTING_DEVIATIONS = 3  # for a model whose similarities we have not measured
FITTING_BOOST = 1
ALIKE_IN_MEANING = 0.85
ALIKE_IN_KEYWORDS = 0.7


@dataclass(frozen=True)
class Document:
    title: str
    text: str  # its meaning is taken from about the first hundred words
    details: str = ""  # searched by keyword alone


@dataclass(frozen=True, eq=False)
class Space:
    """The documents as one model sees them."""

    embedder: Embedder
    documents: Floats
    centre: Floats


@dataclass(frozen=True)
class Meaning:
    space: Space
    rows: Floats
    tokens: list[Floats]  # of each part
    scores: Floats  # in standard deviations, which mean the same for every model
    spread: Floats  # the standard deviation of each row


@dataclass(frozen=True)
class SearchQuery:
    parts: list[str]
    words: list[set[str]]  # of each row
    by_keywords: Floats
    meaning: Meaning | None


@dataclass(frozen=True)
class Hit:
    position: int  # in the index's documents
    score: float
    part: int  # the one it answers best
    meaning: float
    keywords: float
    boost: float


class TextIndex:
    """Never changes, and building one blocks. A new one embeds only the texts not seen before."""

    def __init__(
        self, documents: Sequence[Document], embedders: Embedders, on_progress: OnEmbedded | None = None
    ) -> None:
        if not documents:
            raise ValueError("An index needs at least one document.")
        self.documents = documents
        titles = [keywords(each.title) for each in documents]
        # Title and text count twice as much as details.
        self.words = [
            (title + keywords(each.text)) * 2 + keywords(each.details)
            for title, each in zip(titles, documents, strict=True)
        ]
        self.keywords = KeywordIndex(titles, self.words)
        self._english = [is_english(each.text) for each in documents]
        self._mostly_english = sum(self._english) >= len(documents) * 2 / 3
        self._embedders = embedders
        self._on_progress = on_progress
        self._spaces: dict[Embedder, Space] = {}
        self._locks: dict[Embedder, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def read(self, parts: list[str], hints: Sequence[str] = ()) -> SearchQuery:
        """Takes a query as `split_parts` gives it and, if there are any, further keywords for each part.

        The first query to need a model has the documents embedded.
        """
        meaning = None
        english = is_english(" ".join(parts))
        budget = ENGLISH_TOKENS if english else OTHER_TOKENS
        if parts and (embedder := self._embedders.choose(english=english and self._mostly_english)):
            with suppress(Unavailable):
                meaning = await self._space(embedder), await embedder.encode(parts, budget)
        return await asyncio.to_thread(self._query, parts, hints, meaning)

    def search(
        self,
        query: SearchQuery,
        k: int,
        *,
        among: NDArray[np.bool_] | None = None,
        boost: Floats | None = None,
    ) -> list[Hit]:
        """Blocks. `among` marks the documents that may be found, and `boost` is added to their scores."""
        allowed = np.arange(len(self.documents)) if among is None else np.flatnonzero(among)
        if not query.parts or k < 1 or not len(allowed):
            return []
        by_keywords = KEYWORDS * query.by_keywords
        by_meaning = query.meaning.scores if query.meaning else np.zeros_like(by_keywords)
        boost = np.zeros_like(by_keywords) if boost is None else boost
        rough = by_keywords + (MEANING + BEST_TOKEN) * by_meaning + boost
        short = allowed[_shortlist(rough[:, allowed], max(SHORTLIST, k))]

        by_meaning = MEANING * by_meaning[:, short]
        boost = boost[:, short]
        if query.meaning:
            by_meaning += BEST_TOKEN * _best_tokens(query.meaning, short)
        shares = [self.keywords.title_shares(at, query.words) for at in short.tolist()]
        by_keywords = by_keywords[:, short] + TITLE_SHARE * np.array(shares, np.float32).T
        return [
            Hit(
                int(short[at]),
                score,
                part,
                float(by_meaning[0, at]),
                float(by_keywords[0, at]),
                float(boost[0, at]),
            )
            for at, score, part in _best(by_meaning + by_keywords + boost, k)
        ]

    def fits(self, query: SearchQuery, hit: Hit) -> bool:
        """Whether the document has to do with the query. The best of a search need not."""
        by_keywords = float(query.by_keywords[:, hit.position].max())
        meaning = query.meaning
        if hit.boost >= FITTING_BOOST:
            return True
        if meaning is None:
            return by_keywords > 0
        if least := FITTING_SIMILARITY.get(meaning.space.embedder.name):
            similarity = float((meaning.rows @ meaning.space.documents[hit.position]).max())
            return similarity + FITTING_KEYWORDS * by_keywords >= least
        return by_keywords > 0 or bool(meaning.scores[:, hit.position].max() >= FITTING_DEVIATIONS)

    async def similar_pairs(self) -> list[tuple[int, int, float]]:
        """Each document with its nearest other, if they are much alike (up to 1). The closest come first."""
        nearest = self._nearest_by_keywords()
        if embedder := self._embedders.choose(english=self._mostly_english):
            with suppress(Unavailable):
                nearest = _nearest_by_meaning(await self._embedded(embedder))
        pairs = await asyncio.to_thread(lambda: {(min(a, b), max(a, b)): alike for a, b, alike in nearest})
        return sorted(((a, b, alike) for (a, b), alike in pairs.items()), key=lambda pair: -pair[2])

    def _nearest_by_keywords(self) -> Iterator[tuple[int, int, float]]:
        for at, words in enumerate(map(set, self.words)):
            scores = self.keywords.scores(words)
            scores[at] = -1
            other = int(scores.argmax())
            others = set(self.words[other])
            alike = 2 * len(words & others) / max(len(words) + len(others), 1)
            if other != at and alike >= ALIKE_IN_KEYWORDS:
                yield at, other, alike

    async def _space(self, embedder: Embedder) -> Space:
        async with self._locks[embedder]:
            if embedder not in self._spaces:
                embedded = await self._embedded(embedder)
                self._spaces[embedder] = await asyncio.to_thread(_centred, embedder, embedded)
        return self._spaces[embedder]

    async def _embedded(self, embedder: Embedder) -> Floats:
        """The vectors of all titles, then of all texts."""
        return await embedder.vectors(await asyncio.to_thread(self._texts, embedder), self._on_progress)

    def _texts(self, embedder: Embedder) -> list[str]:
        titles = [each.title.strip() or each.text for each in self.documents]
        # To an English model a foreign text is noise, so there the title stands in for it.
        texts = [
            each.text if each.text.strip() and (english or embedder.multilingual) else title
            for each, title, english in zip(self.documents, titles, self._english, strict=True)
        ]
        return [well_formed(text[:MAX_CHARACTERS]).strip() or "-" for text in titles + texts]

    def _query(
        self, parts: list[str], hints: Sequence[str], meaning: tuple[Space, list[Floats]] | None
    ) -> SearchQuery:
        words = _row_words(parts)
        hinted = _row_words(hints or [""] * len(parts))
        by_keywords = np.stack([self.keywords.scores([*a, *b]) for a, b in zip(words, hinted, strict=True)])
        return SearchQuery(parts, words, by_keywords, _meaning(*meaning) if meaning else None)


def _row_words(parts: Sequence[str]) -> list[set[str]]:
    words = [set(keywords(part)) for part in parts]
    return [set(chain(*words)), *words]


def _centred(embedder: Embedder, embedded: Floats) -> Space:
    """What all documents have in common tells none of them apart, so it is taken away."""
    titles, texts = np.split(embedded, 2)
    centre = texts.mean(axis=0)
    return Space(embedder, unit(texts - centre) + TITLE_MEANING * unit(titles - titles.mean(axis=0)), centre)


def _meaning(space: Space, tokens: list[Floats]) -> Meaning:
    # The whole is the sum of its parts: as good as embedding it too, at half the cost.
    sums = np.stack([each.sum(axis=0) for each in tokens])
    rows = unit(np.vstack([sums.sum(axis=0), sums]))
    similarity = dots(rows, space.documents)
    spread = np.maximum(similarity.std(axis=1, keepdims=True), MIN_SPREAD)
    return Meaning(
        space, rows, tokens, (similarity - similarity.mean(axis=1, keepdims=True)) / spread, spread
    )


def _best_tokens(meaning: Meaning, short: NDArray[np.intp]) -> Floats:
    documents = meaning.space.documents[short]
    parts = np.stack([dots(unit(tokens), documents).max(axis=0) for tokens in meaning.tokens])
    return np.asarray(np.vstack([parts.max(axis=0), parts]) / meaning.spread, np.float32)


def _shortlist(scores: Floats, size: int) -> NDArray[np.intp]:
    """The best documents for any row, in the order of the index."""
    behind = (scores.max(axis=1, keepdims=True) - scores).min(axis=0)
    close = np.flatnonzero(behind <= np.partition(behind, min(size, len(behind)) - 1)[:size].max())
    return np.sort(close[np.argsort(behind[close], kind="stable")[:size]])


def _best(scores: Floats, k: int) -> list[tuple[int, float, int]]:
    """The best k columns, each with its score and its part."""
    # Each part shares out the same probability, so that a wordy part cannot crowd out a brief one.
    chances = scores[1:] - np.logaddexp.reduce(scores[1:], axis=1, keepdims=True)
    total = scores[0] + PARTS * chances.max(axis=0)
    order = np.argsort(-total, kind="stable").tolist()
    clear_answers = {int(part.argmax()) for part in chances if np.exp(part.max()) > CLEAR_ANSWER}
    chosen = set(sorted(order, key=lambda at: at != order[0] and at not in clear_answers)[:k])
    return [(at, float(total[at]), int(chances[:, at].argmax())) for at in order if at in chosen]


def _nearest_by_meaning(embedded: Floats) -> Iterator[tuple[int, int, float]]:
    titles, texts = np.split(embedded, 2)
    vectors = unit(texts + TITLE_MEANING * titles)
    for start in range(0, len(vectors), 512):
        for at, row in enumerate(vectors[start : start + 512] @ vectors.T, start):
            row[at] = -1
            if row.max() >= ALIKE_IN_MEANING:
                yield at, int(row.argmax()), min(float(row.max()), 1)


class KeywordIndex:
    def __init__(self, titles: Sequence[Sequence[str]], bodies: Sequence[Sequence[str]]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        self._titles = titles
        in_titles = Counter(word for title in titles for word in set(title))
        self._title_weights = {word: math.log1p(len(titles) / count) for word, count in in_titles.items()}
        self._bm25 = bm25s.BM25(k1=1.2, b=0.5)
        # bm25s cannot index a collection without a word, so each document gets one that no query has.
        self._bm25.index([[*body, " "] for body in bodies], show_progress=False)

    def scores(self, words: Iterable[str]) -> NDArray[np.float32]:
        """BM25, on a scale where a rare word is worth about the same in a collection of any size."""
        ids = self._bm25.get_tokens_ids(sorted(words))
        return np.asarray(self._bm25.get_scores_from_ids(ids) / math.log(len(self._titles) + 2), np.float32)

    def rarity(self, word: str) -> float:
        """From 1, for a word in one document or none, to nearly 0 for a word in all."""
        starts = self._bm25.scores["indptr"]
        at = self._bm25.vocab_dict.get(word)
        documents = 1 if at is None else starts[at + 1] - starts[at]
        return 1 - math.log(documents) / math.log(len(self._titles) + 2)

    def title_shares(self, document: int, rows: Sequence[set[str]]) -> list[float]:
        """How much of a document's title each set of words spells out. Rare words count for more."""
        weights = {word: self._title_weights[word] for word in self._titles[document]}
        whole = sum(weights.values()) or 1
        return [math.fsum(map(weights.__getitem__, words.intersection(weights))) / whole for words in rows]
