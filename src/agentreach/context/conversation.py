"""The messages of a task's next request, kept between rounds so that each turn is rendered once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.context.digests import render_digest
from agentreach.context.history import History
from agentreach.context.rendering import closing, opening, render_turn
from agentreach.core import codec
from agentreach.core.calls import Turn
from agentreach.core.events import HistoryCompacted
from agentreach.core.messages import Message, Reply, ToolMessage, UserMessage
from agentreach.core.state import TaskState
from agentreach.models.base import ModelRequest, ToolSpec


def estimate_tokens(text: str) -> int:
    """On the high side: JSON takes a token for about three characters, Chinese about one for each."""
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return len(text) // 3 + extra_bytes // 2 + 4


def _tokens_of(message: Message) -> int:
    if isinstance(message, ToolMessage):
        return estimate_tokens(message.content)
    calls = message.calls if isinstance(message, Reply) else ()
    return estimate_tokens(message.text) + sum(
        estimate_tokens(call.name + call.arguments) + 8 for call in calls
    )


@dataclass(slots=True)
class Conversation:
    """Good for one system text, tool list and compaction. When any of them changes, make another."""

    system: str
    tools: Sequence[ToolSpec]
    history: History
    compaction: HistoryCompacted | None
    messages: list[Message] = field(default_factory=list)
    estimated_tokens: int = 0
    prefix: str = ""
    _prefix_changed_at: int = 0
    _turns: int | None = None  # of the task, rendered so far
    _memo: dict[Any, Any] = field(default_factory=dict)

    def catch_up(self, state: TaskState) -> "Conversation":
        if self._turns is None:
            self._turns = self._begin(state)
        folded = self.compaction.folded if self.compaction else 0
        for index in range(self._turns, len(state.turns)):
            self._add_turn(state.turns[index], render_turn(state, index, index < folded))
        self._turns = len(state.turns)
        return self

    def request(self) -> ModelRequest:
        return ModelRequest(
            self.system, self.messages, self.tools, prefix_changed_at=self._prefix_changed_at, memo=self._memo
        )

    def _begin(self, state: TaskState) -> int:
        """Everything up to the task's request. Returns the first of its turns to follow."""
        digest, tasks = self.history.visible(state)
        if self.compaction and self.compaction.digest:
            digest, tasks = self.compaction.digest, [state]
        compactions = [*(task.compaction for task in tasks[:-1]), self.compaction]
        fixed = codec.to_text([self.system, self.tools])
        self.prefix = codec.digest([fixed, [(c.folded, c.dropped) for c in compactions if c], digest])[:12]
        self.estimated_tokens = estimate_tokens(fixed)
        if digest:
            self._add([UserMessage(render_digest(digest))])
        for position, task in enumerate(tasks[:-1]):
            own = compactions[position]
            folded = len(task.turns) if any(compactions[position + 1 :]) else own.folded if own else 0
            self._add([opening(task)])
            for index in range(own.dropped if own else 0, len(task.turns)):
                self._add_turn(task.turns[index], render_turn(task, index, index < folded))
            self._add(closing(task))
        self._add([opening(state)])
        return self.compaction.dropped if self.compaction else 0

    def _add_turn(self, turn: Turn, messages: Iterator[Message]) -> None:
        if turn.reply and turn.prefix != self.prefix:
            self._prefix_changed_at = len(self.messages) + 1
        self._add(messages)

    def _add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.messages.append(message)
            self.estimated_tokens += _tokens_of(message)
