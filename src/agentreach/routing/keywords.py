"""How well the keywords of a query match each document."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


class KeywordIndex:
    def __init__(self, titles: Sequence[Sequence[str]], bodies: Sequence[Sequence[str]]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        self._titles = titles
        self._in_titles = Counter(word for title in titles for word in set(title))
        self._bm25 = bm25s.BM25(k1=1.2, b=0.5)
        # bm25s cannot index a collection without a word, so each document gets one that no query has.
        self._bm25.index([[*body, " "] for body in bodies], show_progress=False)

    def scores(self, words: Iterable[str]) -> NDArray[np.float32]:
        """BM25, on a scale where a rare word is worth about the same in a collection of any size."""
        ids = self._bm25.get_tokens_ids(sorted(words))
        return np.asarray(self._bm25.get_scores_from_ids(ids) / math.log(len(self._titles) + 2), np.float32)

    def rarity(self, word: str) -> float:
        """From 1, for a word in one document or none, to nearly 0 for a word in all."""
        starts, at = self._bm25.scores["indptr"], self._bm25.vocab_dict.get(word)
        documents = 1 if at is None else starts[at + 1] - starts[at]
        return 1 - math.log(documents) / math.log(len(self._titles) + 2)

    def title_share(self, document: int, words: set[str]) -> float:
        """How much of a document's title the words spell out."""
        title = self._titles[document]
        if words.isdisjoint(title):
            return 0
        weights = {word: math.log1p(len(self._titles) / self._in_titles[word]) for word in title}
        return sum(weight for word, weight in weights.items() if word in words) / sum(weights.values())
