"""One task's dealings with the model."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec import Raw, Struct

from agentreach.agent import tool_selection
from agentreach.agent.answer import AnswerJudge
from agentreach.agent.budgets import Budgets
from agentreach.agent.evidence import Checker
from agentreach.context.compaction import DEFAULT_WINDOW_TOKENS, compaction_for
from agentreach.context.conversation import Conversation, Sources
from agentreach.context.history import History, load_history
from agentreach.context.memory import Memories, Memory
from agentreach.context.pictures import room_for_pictures
from agentreach.context.prompt import system_text
from agentreach.core import codec
from agentreach.core.events import (
    AnswerReturned,
    Call,
    ModelReplied,
    OutsideTextSeen,
    TaskEnded,
    TaskStarted,
)
from agentreach.core.masking import ScrubbedStream
from agentreach.core.messages import RawCall, Reply
from agentreach.core.state import TaskState
from agentreach.core.user_code import UserCode
from agentreach.execution.invocation import Services
from agentreach.models.base import Model, ModelError
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry, written_for
from agentreach.registry.task_tools import CALL_TOOL, TaskTool
from agentreach.results import references
from agentreach.routing.finder import ToolFinder
from agentreach.store.task_writer import Interrupted, TaskWriter
from agentreach.toolkit.tools import Tool

OnText = Callable[[str | None], None]

_MAX_OVERFLOWS = 4  # in one round


class _Named(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Raw = Raw(b"null")


def calls_of(registry: Registry, state: TaskState, reply: Reply) -> Iterator[Call]:
    """Which tool each call is for, and which calls may run side by side."""
    previous = "write"
    names = set[str]()
    for offset, raw in enumerate(reply.calls):
        name, arguments = _meant(raw)
        tool = registry.get(name, state)
        kind = _kind_of(tool)
        joins = (
            kind == previous != "write"
            and not (tool and names.intersection(tool.requires))
            and state.handles.keys() >= set(references.mentioned(raw.arguments))
        )
        call = Call(state.next_call_id(offset), name[:200], arguments=arguments, joins=joins)
        call = written_for(tool, call)
        yield call
        previous = kind
        names.add(call.tool)


def _meant(raw: RawCall) -> tuple[str, str | None]:
    """A call through `reach_call_tool` is a call of the tool that it names, under that tool's own policy."""
    if raw.name == CALL_TOOL:
        with suppress(ValueError, RecursionError):
            named = msgspec.json.decode(raw.arguments, type=_Named)
            arguments = bytes(named.arguments).decode()
            return named.name, "{}" if arguments == "null" else arguments
    return raw.name, None


def _kind_of(tool: Tool | None) -> str:
    """Reads run beside reads, and agents beside agents: an agent may write what a read should see."""
    if tool and (tool.writes or isinstance(tool, TaskTool)):
        return "write"
    return "agent" if tool and tool.may_write else "read"


@dataclass(frozen=True, slots=True)
class AgentDeps:
    """What the tasks of an app share for thinking."""

    services: Services
    model: Callable[[TaskStarted], Model]  # raises ConfigError if there is none
    instructions: str
    memories: Memories
    finder: ToolFinder
    budgets: Budgets
    context_tokens: int | None

    def window_tokens(self, started: TaskStarted) -> int:
        own = getattr(self.model(started), "context_tokens", None)
        return self.context_tokens or own or DEFAULT_WINDOW_TOKENS


@dataclass
class ModelSession:
    _deps: AgentDeps
    _writer: TaskWriter
    _history: History
    _memories: list[Memory]
    _conversation: Conversation | None = None
    _made_for: object = None

    @classmethod
    async def begin(cls, deps: AgentDeps, writer: TaskWriter) -> "ModelSession":
        state = writer.state
        registry = deps.services.registry
        await registry.refresh()
        history = await load_history(deps.services.store, state)
        memories = await deps.memories.list(state.started.principal.id) if state.started.memories else []
        if any(memory.outside_text for memory in memories) and not state.outside_text:
            writer.record(OutsideTextSeen())
        if not state.offered:  # else it is resumed, and keeps its tools
            window = deps.window_tokens(state.started)
            for event in await tool_selection.first_tools(registry, deps.finder, state, history, window):
                if event.names:
                    writer.record(event)
        return cls(deps, writer, history, memories)

    async def ask(self, on_text: OnText | None) -> ModelReplied:
        """Raises ModelError."""
        model = self._deps.model(self._writer.state.started)
        overflows = 0
        window = self._deps.window_tokens(self._writer.state.started)
        self._make_room(window, overflowed=False)
        while True:
            try:
                return await self._ask_once(model, window, on_text)
            except ModelError as error:
                overflows += 1
                may_shrink = error.code == "overflow" and overflows <= _MAX_OVERFLOWS
                if not (may_shrink and self._make_room(window, overflowed=True)):
                    raise

    async def judge_answer(self) -> AnswerReturned | TaskEnded:
        output_check = self._deps.services.callers.output_check(self._writer.state.id)
        return await AnswerJudge(self.checker()).judge(output_check)

    def checker(self) -> Checker:
        state = self._writer.state
        given = [state.started.instructions or self._deps.instructions, *(it.text for it in self._memories)]
        return Checker(self._deps.services, state, self._history, given)

    def _make_room(self, window: int, overflowed: bool) -> bool:
        compaction = compaction_for(self._writer.state, self._current(), window, overflowed)
        if compaction:
            self._writer.record(compaction)
        return compaction is not None

    def _current(self) -> Conversation:
        state = self._writer.state
        registry = self._deps.services.registry
        shaped_by = state.compaction, registry.revision
        if self._conversation is None or shaped_by != self._made_for:
            system = self._deps.services.scrubber.json(system_text(self._deps.instructions, state.started))
            tools = tool_selection.listed_specs(registry, state)
            specs_of = partial(tool_selection.specs_of, registry)
            sees = getattr(self._deps.model(state.started), "vision", False)
            room = room_for_pictures(sees, self._deps.window_tokens(state.started))
            sources = Sources(system, tools, self._history, self._memories, specs_of, room)
            self._conversation = Conversation(sources, state.compaction)
            self._made_for = shaped_by
        return self._conversation.catch_up(state)

    async def _ask_once(self, model: Model, window: int, on_text: OnText | None) -> ModelReplied:
        conversation = self._current()
        started = self._writer.state.started
        if conversation.pictures:
            await conversation.load_pictures(self._deps.services.store.files)
        request = conversation.request()
        stream = ScrubbedStream(self._deps.services.scrubber, on_text) if on_text else None
        request.on_text = stream.feed if stream else None
        if started.force_tool and len(self._writer.state.turns) == (started.data is not None):
            request.force_tool = wire_name(started.force_tool)
        began = time.perf_counter()
        try:
            with UserCode():
                reply = await self._writer.unless_stopped(model.reply(request))
            if not hasattr(model, "secrets"):  # our own adapters check the types themselves
                reply = codec.read_back(reply)
        except (ModelError, Interrupted):
            raise
        except Exception as error:  # from a user's own model class
            may_pass = isinstance(error, ConnectionError | TimeoutError)
            message = f"{type(error).__name__}: {error}"
            raise ModelError(message, "unavailable" if may_pass else "rejected") from error
        seconds = round(time.perf_counter() - began, 4)
        if stream:
            stream.end()
        scrubbed = self._scrubbed(reply)
        calls = tuple(calls_of(self._deps.services.registry, self._writer.state, scrubbed))
        if scrubbed is not reply:
            calls = tuple(
                msgspec.structs.replace(call, redacted=written != kept)
                for call, written, kept in zip(calls, reply.calls, scrubbed.calls, strict=True)
            )
        estimate = conversation.estimated_tokens
        turn = ModelReplied(scrubbed, calls, seconds, conversation.prefix, estimate, window)
        if conversation.pictures and not reply.is_blind:
            turn.pictures = tuple(dict.fromkeys(image.handle for image in conversation.pictures.images))
        return self._deps.budgets.charge(turn, model, started)

    def _scrubbed(self, reply: Reply) -> Reply:
        """A model can only know a credential that a person typed before we knew it. It goes no further."""
        scrubber = self._deps.services.scrubber
        if not scrubber.finds_in(reply):
            return reply
        return msgspec.convert(scrubber.json(msgspec.to_builtins(reply)), Reply)
