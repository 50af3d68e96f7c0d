"""What the adapters share: one call of an agent, from its request to what the agent is told."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from agentreach import api
from agentreach.api.app import Who
from agentreach.api.hosted import HostedCall
from agentreach.api.tools import IN_FULL
from agentreach.api.types import MAX_NAME_CHARACTERS, TaskTool, wire_name
from agentreach.core import codec
from agentreach.core.errors import AlreadySettled, ConfigError, Conflict, NotAllowed, did_you_mean
from agentreach.core.principal import NAMED, OPERATOR, Principal
from agentreach.core.views import open_waits
from agentreach.core.waits import DECISIONS, Wait, is_for_host, task_of
from agentreach.integrations.handler import Handler
from agentreach.integrations.replies import Reply, reply_to
from agentreach.reach import Reach
from agentreach.toolkit.tools import Tool

T = TypeVar("T")

TIMEOUT_SECONDS = 600  # generous, since the frameworks set no limit

_FROM_THE_FRAMEWORK = {"name", "handler", "parameters", "hashed_parameters", "arguments_model"}
# An agent's tool runs only inside its agent, with a context that we cannot see, and gets no `ToolContext`.
_NOT_FOR_AN_AGENT = {"queue", "undo", "undo_preview", "cache_seconds", "callback_seconds", "credential"}
_SETTINGS = Tool.__dataclass_fields__.keys() - _FROM_THE_FRAMEWORK - _NOT_FOR_AN_AGENT


class Listed(NamedTuple):
    """One of the app's tools, as the model is shown it."""

    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """What a person said on the framework's side."""

    decision: str
    value: Any = None


class Guard:
    def __init__(
        self,
        reach: Reach,
        principal: Who | Callable[[Any], Who] | None,
        session: str | Callable[[Any], str] | None,
        tools: Sequence[str] | None,
        settings: Mapping[str, Mapping[str, Any]],
        vision: bool,
    ) -> None:
        """`principal` and `session` may be functions of the framework's context."""
        self.reach = reach
        self.bridge = reach.bridge
        self._principal = principal
        self._session = session
        self._vision = vision
        self._settings = _by_tool(settings)

        async def list_tools() -> dict[str, Listed]:
            return self._list(tools)

        self.listed = self._list(tools) if self.bridge.is_open_here else self.blocking(list_tools)

    def own_tool(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any],
        handler: Handler,
        timeout: float | None = None,
    ) -> Tool:
        contract: dict[str, Any] = {"description": description, "parameters": parameters}
        # A breaker would count the failures of every agent's tool of this name.
        contract |= {"timeout": timeout or TIMEOUT_SECONDS, "breaker_failures": 0} | self._settings.get(
            name, {}
        )
        run = handler.for_tool(writes=contract.get("risk") != "L0", is_on_our_loop=self.bridge.is_open_here)
        return Tool(name=name, handler=run, **contract)

    def principal(self, context: Any, default: str | None = None) -> Who:
        if not callable(self._principal):
            return self._principal or default or OPERATOR
        if not (found := self._principal(context)):  # it must not fall back on the operator's rights
            raise ConfigError("The `principal` function returned nothing. Return a name or a Principal.")
        return found

    def session(self, context: Any, default: object) -> str:
        given = self._session(context) if callable(self._session) else self._session
        name = str(given or default or "")
        return name if len(name) <= MAX_NAME_CHARACTERS else codec.digest(name)

    def blocking(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return self.bridge.call(self.reach, work)

    async def opened(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The methods below need Reach open and run on its loop, so they are called through this."""
        return await self.bridge.call_async(self.reach, work)

    async def make(self, call: HostedCall, handler: Handler | None, answer: Answer | None = None) -> Reply:
        """Carry the call on until it has ended, waits, or its tool has paused the agent."""
        was_shown = answer is not None and await api.hosted.find(self.reach, call)
        task = await api.hosted.accept(self.reach, call)
        with api.hosted.attending(self.reach, task, call):
            tree = await api.tasks.tree(self.reach, task)
            for wait in open_waits(tree)[:1]:
                # If the framework's own approval came before ours was opened, nobody has read our reason.
                if answer and (was_shown or wait.rule == "risk"):
                    await self._settle(call, wait, answer)
            while tree.root.is_open and not (handler and handler.has_handed_back):
                tree = await api.hosted.advance(self.reach, tree.root.id)
                if not any(map(is_for_host, tree.root.waits.values())):  # else a worker got to it first
                    break
        reply = reply_to(tree, handler)
        if self._vision and handler is None and reply.succeeded:
            return replace(reply, images=await api.results.pictures(self.reach, tree.root))
        return reply

    async def needs_approval(self, call: HostedCall, handler: Handler) -> bool:
        """For a framework that pauses only before a tool. If so, the wait is opened. `handler` hands back."""
        if not (task := await api.hosted.find(self.reach, call, or_identical=True)):
            if not await api.hosted.would_wait(self.reach, call):
                return False
        elif not any(wait.kind == "approval" for wait in task.waits.values()):
            return False
        wait = (await self.make(call, handler)).wait
        return wait is not None and wait.kind == "approval"

    async def answer(self, call: HostedCall, wait_id: str, answer: Answer) -> None:
        """For a framework that says which wait an answer is for. It is of this call, or of one beside it."""
        task = await api.tasks.load(self.reach, task_of(wait_id), OPERATOR)
        if wait := task.waits.get(wait_id):
            await self._settle(call, wait, answer)
        if answer.decision == "deny":
            await self._withdraw(task.id)

    async def refuse(self, call: HostedCall, reason: str | None) -> None:
        """The framework has turned the call down, and will not make it."""
        if (task := await api.hosted.find(self.reach, call)) and task.is_open:
            for wait in open_waits(await api.tasks.tree(self.reach, task)):
                await self._settle(call, wait, Answer("deny", reason))
            await self._withdraw(task.id)
            await api.tasks.advance(self.reach, task)

    async def _withdraw(self, task_id: str) -> None:
        """A call that either side has refused does not run, even if an approval in the inbox came first."""
        task = await api.tasks.load(self.reach, task_id, OPERATOR)
        if task.started.host and task.unfinished() and not any(it.attempts for it in task.calls.values()):
            await api.tasks.cancel(self.reach, task.id, principal=task.started.principal)

    async def _settle(self, call: HostedCall, wait: Wait, answer: Answer) -> None:
        """It is the requester's word alone, whatever their roles. An approver decides in the inbox."""
        if answer.decision in DECISIONS[wait.kind]:
            by = self.reach.principal(call.principal)
            if by.id == OPERATOR.id:  # who may approve their own calls, but here stands for any user
                by = Principal(by.id, source=NAMED)
            with suppress(AlreadySettled, NotAllowed, Conflict):  # the reply says where the call stands
                await api.waits.settle(self.reach, wait.id, answer.decision, answer.value, principal=by)

    def _list(self, names: Sequence[str] | None) -> dict[str, Listed]:
        who = self.reach.principal(OPERATOR if callable(self._principal) else self.principal(None))
        usable = [tool.name for tool in api.tools.usable(self.reach, principal=who)]
        tools = api.tools.Toolset(self.reach)
        listed = {}
        for name in [*(usable if names is None else names), *IN_FULL]:
            if (tool := tools.get(name, who)) is None:
                raise ConfigError("`tools`: " + tools.no_such_tool(name, who))
            description = (
                IN_FULL.get(name, tool.description) if isinstance(tool, TaskTool) else tool.description
            )
            parameters = {"type": "object", "properties": {}} | tool.parameters
            listed[wire_name(tool.name)] = Listed(description or tool.name, parameters)
        return listed


def _by_tool(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    by_tool: dict[str, dict[str, Any]] = {}
    for setting, values in settings.items():
        if setting not in _SETTINGS:
            raise ConfigError(
                f'An agent\'s tool has no setting "{setting}". {did_you_mean(setting, _SETTINGS)}'
            )
        if not isinstance(values, Mapping):
            raise ConfigError(
                f'Give `{setting}` for each tool by name, as in {setting}={{"send_mail": ...}}.'
            )
        for name, value in values.items():
            by_tool.setdefault(name, {})[setting] = value
    for name, contract in by_tool.items():  # a wrong value fails now, and not in the middle of a run
        Tool(name=name, handler=print, **{key: it for key, it in contract.items() if key != "bounds"})
    return by_tool
