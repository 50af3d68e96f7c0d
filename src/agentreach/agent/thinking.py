"""One task's dealings with the model."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from agentreach.agent import toolbox
from agentreach.agent.answering import Answer, OutputCheck
from agentreach.agent.finding import ToolFinder
from agentreach.context.compaction import DEFAULT_WINDOW_TOKENS, compaction_for
from agentreach.context.conversation import Conversation
from agentreach.context.history import History, load_history
from agentreach.context.memory import Memories
from agentreach.context.prompt import system_text
from agentreach.core import codec
from agentreach.core.events import (
    AnswerReturned,
    Call,
    ModelReplied,
    OutsideTextSeen,
    TaskEnded,
    ToolsOffered,
)
from agentreach.core.messages import Reply
from agentreach.core.state import TaskState
from agentreach.core.user_code import UserCode
from agentreach.execution.invocation import Services
from agentreach.models.base import Model, ModelError
from agentreach.registry.names import wire_name
from agentreach.registry.registry import written_for
from agentreach.registry.task_tools import TaskTool
from agentreach.results import references
from agentreach.store.ledger import Interrupted, Ledger
from agentreach.toolkit.tools import Tool

OnText = Callable[[str | None], None]

_MOST_OVERFLOWS = 4  # in one round


@dataclass(frozen=True, slots=True)
class Mind:
    """What the tasks of an app share for thinking."""

    services: Services
    model: Callable[[str | None], Model]  # an agent's, or the app's; raises ConfigError if there is none
    instructions: str
    memories: Memories
    finder: ToolFinder
    context_tokens: int | None


class Thinker:
    def __init__(self, mind: Mind, ledger: Ledger, history: History, memories: list[str]) -> None:
        self._mind, self._ledger, self._history, self._memories = mind, ledger, history, memories
        self._system = system_text(mind.instructions, ledger.state.started, memories)
        self._conversation: Conversation | None = None
        self._made_for: object = None

    @classmethod
    async def begin(cls, mind: Mind, ledger: Ledger) -> "Thinker":
        state, registry = ledger.state, mind.services.registry
        await registry.refresh()
        history = await load_history(mind.services.store, state)
        memories = await mind.memories.list(state.started.principal.id)
        if any(memory.outside_text for memory in memories) and not state.outside_text:
            ledger.record(OutsideTextSeen())
        names = await toolbox.first_tools(registry, mind.finder, state, history)
        if any(task.has_summaries for task in history.tasks) or references.mentioned(state.started.request):
            names += [tool.name for tool in registry.builtins if tool.reads_results]
        if new := [name for name in names if name not in ledger.state.offered]:
            ledger.record(ToolsOffered(tuple(new)))
        return cls(mind, ledger, history, [f"[{memory.id}] {memory.text}" for memory in memories])

    async def ask(self, on_text: OnText | None) -> ModelReplied:
        """Raises ModelError."""
        model, overflows = self._mind.model(self._ledger.state.started.agent), 0
        window = self._mind.context_tokens or getattr(model, "context_tokens", None) or DEFAULT_WINDOW_TOKENS
        self._make_room(window, overflowed=False)
        while True:
            try:
                return await self._ask_once(model, on_text)
            except ModelError as error:
                overflows += 1
                may_shrink = error.code == "overflow" and overflows <= _MOST_OVERFLOWS
                if not (may_shrink and self._make_room(window, overflowed=True)):
                    raise

    async def judge_answer(self, output_check: OutputCheck | None) -> AnswerReturned | TaskEnded:
        services, state = self._mind.services, self._ledger.state
        given = [state.started.instructions or self._mind.instructions, *self._memories]
        family = await services.store.with_descendants(state)
        return await Answer(services, family, self._history, given).judge(output_check)

    def _make_room(self, window: int, overflowed: bool) -> bool:
        compaction = compaction_for(self._ledger.state, self._current(), window, overflowed)
        if compaction:
            self._ledger.record(compaction)
        return compaction is not None

    def _current(self) -> Conversation:
        ledger, registry = self._ledger, self._mind.services.registry
        state = ledger.state
        if self._conversation is None or self._shaped_by(state) != self._made_for:
            if new := toolbox.builtins_now_of_use(registry, state):
                ledger.record(ToolsOffered(tuple(new)))
            self._made_for = self._shaped_by(state)
            self._conversation = Conversation(
                self._system, toolbox.specs(registry, state), self._history, state.compaction
            )
        return self._conversation.catch_up(state)

    def _shaped_by(self, state: TaskState) -> object:
        """All that the tool list and the start of the prompt depend on, and that can change within a task."""
        revision = self._mind.services.registry.revision
        return len(state.offered), len(state.granted_tools), state.has_summaries, state.compaction, revision

    async def _ask_once(self, model: Model, on_text: OnText | None) -> ModelReplied:
        conversation, started = self._current(), self._ledger.state.started
        request = conversation.request()
        request.on_text = on_text
        if started.force_tool and len(self._ledger.state.turns) == (started.data is not None):
            request.force_tool = wire_name(started.force_tool)
        began = time.perf_counter()
        try:
            with UserCode():
                reply = await self._ledger.unless_stopped(model.reply(request))
            if not hasattr(model, "secrets"):  # our own adapters check the types themselves
                reply = codec.read_back(reply)
        except (ModelError, Interrupted):
            raise
        except Exception as error:  # from a user's own model class
            raise ModelError(f"{type(error).__name__}: {error}", "rejected") from error
        seconds = round(time.perf_counter() - began, 4)
        calls = tuple(self._calls_of(self._ledger.state, reply))
        estimate = conversation.estimated_tokens
        return ModelReplied(self._scrubbed(reply), calls, seconds, conversation.prefix, estimate)

    def _scrubbed(self, reply: Reply) -> Reply:
        """A model can only know a credential that a person typed before we knew it. It goes no further."""
        scrubber = self._mind.services.scrubber
        if not scrubber.finds_in(reply):
            return reply
        return msgspec.convert(scrubber.json(msgspec.to_builtins(reply)), Reply)

    def _calls_of(self, state: TaskState, reply: Reply) -> Iterator[Call]:
        previous, names = "write", set[str]()
        for offset, raw in enumerate(reply.calls):
            tool = self._mind.services.registry.get(raw.name, state)
            kind = _kind_of(tool)
            joins = (
                kind == previous != "write"
                and not (tool and names.intersection(tool.requires))
                and state.handles.keys() >= set(references.mentioned(raw.arguments))
            )
            call = written_for(tool, Call(state.next_call_id(offset), raw.name[:200], joins=joins))
            yield call
            previous = kind
            names.add(call.tool)


def _kind_of(tool: Tool | None) -> str:
    """Reads run beside reads, and agents beside agents: an agent may write what a read should see."""
    if tool and (tool.writes or isinstance(tool, TaskTool)):
        return "write"
    return "agent" if tool and tool.may_write else "read"
