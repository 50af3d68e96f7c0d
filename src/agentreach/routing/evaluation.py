"""Scores a ranking against labelled requests."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from agentreach.core.errors import ReachError

NDCG_DEPTH = 5


@dataclass(frozen=True)
class Trial:
    request: str
    expected: Sequence[str]
    ranked: Sequence[str]  # best first; at least k and at least five, where there are that many


@dataclass(frozen=True)
class Miss:
    request: str
    missing: list[str]
    ranked: list[str]


@dataclass(frozen=True)
class Evaluation:
    requests: int
    k: int
    recall: float  # from 0 to 1, as is ndcg
    ndcg: float
    misses: list[Miss]


def evaluate(trials: Iterable[Trial], k: int = 5) -> Evaluation:
    """Recall@k is the share of a request's tools among the first k. It and nDCG@5 are means over requests."""
    recalls = []
    gains = []
    misses = []
    for trial in trials:
        expected = dict.fromkeys(trial.expected)
        ranked = list(dict.fromkeys(trial.ranked))
        if not expected:
            raise ReachError(f'The request "{trial.request}" has no expected tool. Name at least one.')
        missing = [name for name in expected if name not in ranked[:k]]
        recalls.append(1 - len(missing) / len(expected))
        gains.append(_gain([name in expected for name in ranked]) / _gain([True] * len(expected)))
        if missing:
            misses.append(Miss(trial.request, missing, ranked[:k]))
    if not recalls:
        raise ReachError("There are no labelled requests to score. Give at least one.")
    return Evaluation(len(recalls), k, fmean(recalls), fmean(gains), misses)


def _gain(right: list[bool]) -> float:
    return sum(hit / math.log2(place + 2) for place, hit in enumerate(right[:NDCG_DEPTH]))
