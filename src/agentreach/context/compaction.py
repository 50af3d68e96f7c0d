"""Making room before the window is full: first fold old results to their handles, then digest early turns.

It works on whole turns, so no call is ever parted from its result.
"""

from collections.abc import Iterator

from agentreach.context.conversation import Conversation
from agentreach.context.digests import digest_of
from agentreach.core.events import HistoryCompacted
from agentreach.core.state import TaskState

DEFAULT_WINDOW_TOKENS = 128_000
_FULL = 0.75  # the rest is for the reply, and for our estimate being off
_ROOMY = 0.5  # far enough below, that the prompt cache is not lost again next round
_MAX_EARLIER_TASKS = 40  # each is loaded for every new task of the session


def tokens(state: TaskState, conversation: Conversation) -> float:
    """Our estimate, scaled by what the provider last counted. A count far below it is not believed."""
    return conversation.estimated_tokens * max(state.tokens_per_estimate, 0.6)


def compaction_for(
    state: TaskState, conversation: Conversation, window_tokens: int, overflowed: bool = False
) -> HistoryCompacted | None:
    """The mildest compaction that leaves room. None if none is needed, or none would help."""
    size = tokens(state, conversation)
    learned = state.compaction.window_tokens if state.compaction else None
    if overflowed:
        learned = int(min(size, learned or size) * 0.9)
    window = min(window_tokens, learned or window_tokens)
    is_long = len(conversation.sources.history.visible(state)[1]) > _MAX_EARLIER_TASKS
    if size < window * _FULL and not is_long:
        return None
    best = None
    best_size = size
    for candidate in _candidates(state, conversation, window, learned):
        if is_long and not candidate.digest:
            continue
        trial = Conversation(conversation.sources, candidate)
        trial_size = tokens(state, trial.catch_up(state))
        hides_latest = candidate.folded == len(state.turns) > 0
        if hides_latest and best_size < window * 0.9:
            break  # the model has not seen those results yet
        if trial_size < best_size or (is_long and best is None):
            best = candidate
            best_size = trial_size
        if best_size <= window * _ROOMY:
            break
    return best


def _candidates(
    state: TaskState, conversation: Conversation, window: int, learned: int | None
) -> Iterator[HistoryCompacted]:
    now = state.compaction or HistoryCompacted(0)
    turns = len(state.turns)
    folded = max(now.folded, turns - 1)
    if turns - 3 > now.folded:
        yield HistoryCompacted(turns - 3, now.dropped, now.digest, learned)
    yield HistoryCompacted(folded, now.dropped, now.digest, learned)
    earlier, tasks = conversation.sources.history.visible(state)
    characters = min(window // 4, 8000)
    for kept, folds in ((8, folded), (1, folded), (1, turns), (0, turns)):
        dropped = max(now.dropped, turns - kept)
        yield HistoryCompacted(folds, dropped, digest_of(earlier, tasks, dropped, characters), learned)
