import math

import pytest

from agentreach.core.errors import ReachError
from agentreach.routing.evaluation import Miss, Trial, evaluate


def test_recall_and_ndcg_are_means_over_requests_and_misses_are_listed():
    score = evaluate([Trial("one", ["a"], ["a", "b"]), Trial("two", ["a", "b"], ["c", "b", "a"])], k=2)
    assert score.recall == 0.75
    assert score.ndcg == pytest.approx((1 + (1 / math.log2(3) + 0.5) / (1 + 1 / math.log2(3))) / 2)
    assert score.misses == [Miss("two", ["a"], ["c", "b"])]


def test_a_repeated_name_counts_once():
    score = evaluate([Trial("one", ["a", "a"], ["a", "a"])])
    assert (score.recall, score.ndcg) == (1, 1)


@pytest.mark.parametrize("trials", [[], [Trial("one", [], ["a"])]])
def test_nothing_to_score_is_an_error(trials):
    with pytest.raises(ReachError, match="at least one"):
        evaluate(trials)
