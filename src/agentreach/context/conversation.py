"""The messages of a task's next request, kept between rounds so that each turn is rendered once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.context.digests import render_digest
from agentreach.context.history import History
from agentreach.context.memory import Memory
from agentreach.context.pictures import PicturesInView, images_of
from agentreach.context.prompt import answer_form, background
from agentreach.context.rendering import closing, direct_calls, render_turn, uploaded
from agentreach.core import codec
from agentreach.core.earlier import GIVEN
from agentreach.core.events import HistoryCompacted, TaskStarted
from agentreach.core.messages import Message, Reply, ToolMessage, ToolSpec, UserMessage
from agentreach.core.state import TaskState
from agentreach.models.base import ModelRequest
from agentreach.registry.task_tools import CALL_TOOL, FIND_TOOLS
from agentreach.store.files import Files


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


@dataclass(frozen=True, slots=True)
class Sources:
    """What a conversation is made of, besides its task's own journal."""

    system: str
    tools: Sequence[ToolSpec]
    history: History
    memories: Sequence[Memory]
    specs_of: Callable[[TaskState, Iterable[str]], tuple[ToolSpec, ...]]
    room_for_pictures: int = 0


@dataclass(slots=True)
class Conversation:
    """Good for one tool list and compaction. When either changes, make another."""

    sources: Sources
    compaction: HistoryCompacted | None
    messages: list[Message] = field(default_factory=list)
    estimated_tokens: int = 0
    prefix: str = ""  # a hash of all so far that could be rendered otherwise at another time
    _prefix_changed_at: int = 0
    _previous: TaskStarted | None = None  # the latest request so far
    _described: set[str] = field(default_factory=set)  # the tools that the model has seen
    _turns: int | None = None  # of the task, rendered so far
    _memo: dict[Any, Any] = field(default_factory=dict)
    pictures: PicturesInView | None = None  # once there has been one
    _picture_tokens: int = 0

    def catch_up(self, state: TaskState) -> "Conversation":
        if self._turns is None:
            self._turns = self._begin(state)
        self._add_turns(state, self._turns, self.compaction.folded if self.compaction else 0)
        self._turns = len(state.turns)
        return self

    async def load_pictures(self, files: Files) -> None:
        if self.pictures:
            self._recount(await self.pictures.load(files))

    def request(self) -> ModelRequest:
        system = self.sources.system
        tools = self.sources.tools
        return ModelRequest(
            system,
            self.messages,
            tools,
            prefix_changed_at=self._prefix_changed_at,
            may_find_tools=FIND_TOOLS in self._described,
            memo=self._memo,
        )

    def _begin(self, state: TaskState) -> int:
        """Everything up to the task's request. Returns the first of its turns to follow."""
        digest, tasks = self.sources.history.visible(state)
        if self.compaction and self.compaction.digest:
            digest = self.compaction.digest
            tasks = [state]
        compactions = [*(task.compaction for task in tasks[:-1]), self.compaction]
        fixed = codec.to_text([self.sources.system, self.sources.tools])
        self._extend_prefix(fixed, [(c.folded, c.dropped) for c in compactions if c], digest)
        self.estimated_tokens = estimate_tokens(fixed)
        self._described.update(tool.name for tool in self.sources.tools)
        if digest:
            self._add([UserMessage(render_digest(digest))])
        for position, task in enumerate(tasks[:-1]):
            own = compactions[position]
            is_folded = any(compactions[position + 1 :])
            folded = len(task.turns) if is_folded else own.folded if own else 0
            self._add_given_history(task, is_digested=digest is not None and position == 0)
            self._add_request(task, is_folded)
            self._add_turns(task, own.dropped if own else 0, folded)
            self._add(closing(task))
        self._add_given_history(state, is_digested=digest is not None and len(tasks) == 1)
        self._add_request(state, is_folded=False)
        return self.compaction.dropped if self.compaction else 0

    def _add_given_history(self, task: TaskState, is_digested: bool) -> None:
        for said in () if is_digested else task.started.history:
            self._add(
                [UserMessage(said.content) if said.role == "user" else Reply(said.content, model=GIVEN)]
            )

    def _add_request(self, task: TaskState, is_folded: bool) -> None:
        if self.pictures:
            self._recount(self.pictures.begin_request())
        if task.started.plan is not None:
            self._add([direct_calls(task)])
            return
        found = () if is_folded else self.sources.specs_of(task, task.found.get("", ()))
        new = [tool for tool in found if tool.name not in self._described]
        notes = (
            f"More tools, for {CALL_TOOL}: {codec.to_text(new)}" if new else "",
            background(task.started, self._previous, self.sources.memories),
        )
        self._described.update(tool.name for tool in new)
        self._previous = task.started
        self._extend_prefix(*notes)
        parts = [*notes, uploaded(task), task.started.request, answer_form(task.started)]
        images = images_of(task.id, task.uploads) if task.uploads and not is_folded else ()
        self._add([UserMessage("\n\n".join(filter(None, parts)), images)])

    def _add_turns(self, task: TaskState, start: int, folded: int) -> None:
        for index, turn in enumerate(task.turns[start:], start):
            if turn.is_from_model and turn.prefix != self.prefix:
                self._prefix_changed_at = len(self.messages) + 1
            found = {
                call.id: self.sources.specs_of(task, task.found[call.id])
                for call in turn.calls
                if call.id in task.found and index >= folded
            }
            for tools in found.values():
                self._extend_prefix(*tools)
                self._described.update(tool.name for tool in tools)
            self._add(render_turn(task, index, index < folded, found))

    def _extend_prefix(self, *parts: object) -> None:
        self.prefix = codec.digest([self.prefix, parts])[:12]

    def _add(self, messages: Iterable[Message]) -> None:
        start = len(self.messages)
        has_images = False
        for message in messages:
            self.messages.append(message)
            self.estimated_tokens += _tokens_of(message)
            has_images = has_images or bool(getattr(message, "images", None))
        if has_images:
            self.pictures = self.pictures or PicturesInView(self.messages, self.sources.room_for_pictures)
            self._recount(self.pictures.admit(start))

    def _recount(self, has_history_changed: bool) -> None:
        assert self.pictures is not None
        tokens = sum(image.tokens for image in self.pictures.images)
        self.estimated_tokens += tokens - self._picture_tokens
        self._picture_tokens = tokens
        if has_history_changed:
            self._extend_prefix("pictures", len(self.messages))
            self._prefix_changed_at = len(self.messages)
            self._memo = {}
