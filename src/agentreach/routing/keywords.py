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
        starts, at = self._bm25.scores["indptr"], self._bm25.vocab_dict.get(word)
        documents = 1 if at is None else starts[at + 1] - starts[at]
        return 1 - math.log(documents) / math.log(len(self._titles) + 2)

    def title_shares(self, document: int, rows: Sequence[set[str]]) -> list[float]:
        """How much of a document's title each set of words spells out. Rare words count for more."""
        weights = {word: self._title_weights[word] for word in self._titles[document]}
        whole = sum(weights.values()) or 1
        return [math.fsum(map(weights.__getitem__, words.intersection(weights))) / whole for words in rows]
