"""One pass of a call through the pipeline, and what the stages hand each other."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.masking import Scrubber
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.core.user_code import call_contained
from agentreach.core.waits import Wait
from agentreach.credentials.vault import Credential, Vault
from agentreach.execution import threads
from agentreach.execution.callers import Callers
from agentreach.execution.injection import Injection
from agentreach.grounding.verdict import CheckResult
from agentreach.i18n import Phrase
from agentreach.policy.folders import AllowedFolders
from agentreach.policy.policy import Policy
from agentreach.policy.proposal import ProposedCall
from agentreach.policy.rights import Rights
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskContext
from agentreach.results.capture import Captured
from agentreach.results.reading import Results
from agentreach.store.signing import SignedUrls
from agentreach.store.store import Store
from agentreach.store.task_writer import TaskWriter
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.signature import Signature
from agentreach.toolkit.tools import Hook, Tool

HOOK_SECONDS = 10

MessageCheck = Callable[[str], Awaitable[CheckResult]]

signature_of = lru_cache(maxsize=4096)(Signature)


@dataclass(frozen=True, slots=True)
class Services:
    app: str
    store: Store
    registry: Registry
    policy: Policy
    rights: Rights
    results: Results
    vault: Vault
    scrubber: Scrubber
    folders: AllowedFolders
    urls: SignedUrls
    callers: Callers
    instructions: str
    remembered: Callable[[str], Awaitable[list[str]]]  # a principal's memories


@dataclass(slots=True)
class AttemptResult:
    """How an attempt ended, or why there was none."""

    outcome: Outcome
    captured: Captured | None = None
    retry_after_seconds: float | None = None


@dataclass(slots=True)
class Arguments:
    """A call's arguments in the four forms that the stages need."""

    checked: dict[str, Any] = field(default_factory=dict)  # JSON, for the schema and for policy
    values: dict[str, Any] = field(default_factory=dict)  # for the handler
    shown: dict[str, Any] = field(default_factory=dict)  # for people: a large result is only described
    content: dict[str, Any] = field(default_factory=dict)  # for hashes: whichever handle brought it


@dataclass
class Invocation:
    services: Services
    writer: TaskWriter
    call_id: str
    tool: Tool
    check_message: MessageCheck | None = None  # where a model wrote the call
    arguments: Arguments = field(default_factory=Arguments)
    credential: Credential | None = None
    proposal: ProposedCall = field(init=False)
    overrun: "asyncio.Future[Any] | None" = None  # the attempt, if it has outlived its timeout
    undone: Signature | None = None  # the tool's own handler, once its `undo` hook has taken that place
    checked_before: str | None = None  # the fingerprint with which an approval was last found to hold
    on_start: Callable[[], None] | None = None  # called, and cleared, once the handler has started

    @property
    def state(self) -> TaskState:
        return self.writer.state

    @property
    def call(self) -> CallState:
        return self.writer.state.calls[self.call_id]

    @cached_property
    def context(self) -> TaskContext:
        state = self.state
        return TaskContext(
            writer=self.writer,
            scrubber=self.services.scrubber,
            notes=state.notes,
            task_id=state.id,
            call_id=self.call_id,
            idempotency_key=f"{state.id}-{self.call_id}",
            attempt=self.call.attempts + 1,
            principal=state.started.principal,
            session=state.started.session,
            deps=None if state.started.deps is None else codec.as_json(state.started.deps),  # a copy
            writes=self.tool.writes,
            can_show=state.started.plan is None or state.started.host is not None,
            scratch_root=self.services.store.scratch_root,
        )

    async def authenticate(self) -> None:
        if self.tool.credential:
            self.credential = await self.services.vault.fetch(self.tool.credential, self.context.principal)
            self.context.credential = self.credential.value

    async def hook(self, hook: Hook, extra: Mapping[str, Any] | None = None) -> Any:
        signature = signature_of(hook)
        if signature.sees_context and not self.credential:
            await self.authenticate()
        context = replace(self.context, writes=False)  # a hook only looks, also that of a write
        arguments = {**self.arguments.values, **(extra or {})}
        bound = signature.bind(arguments, context)
        if signature.needs_injection or (self.undone or self.tool.signature).needs_injection:
            bound = (await self.injection(signature, arguments, context)).as_hook(signature.is_async)
        return await threads.call(bound, signature.is_async, self.tool.hook_timeout)

    async def injection(
        self, signature: Signature, arguments: Mapping[str, Any], context: ToolContext
    ) -> Injection:
        dependencies, frames = signature.injected(self.undone or self.tool.signature)
        providing = context
        if undoes := self.call.call.undoes:  # it must act where the write did, whoever asks for the undo
            done = (await self.services.store.load(undoes[0])).started
            providing = replace(context, principal=done.principal, session=done.session)
        return Injection(signature, dependencies, frames, arguments, context, providing)

    def explain(self, error: BaseException) -> str:
        """An exception's text, fit to be stored."""
        try:
            said = call_contained(error.__str__)
            text = said if isinstance(said, Phrase) else said.encode(errors="replace").decode()
        except Exception:  # its own `__str__` is broken
            text = ""
        return codec.clip(self.services.scrubber.text(text), 1500) or type(error).__name__


# None: the task has changed under the call, so look at it again.
StageResult = AttemptResult | Wait | None
Proceed = Callable[[Invocation], Awaitable[StageResult]]
Stage = Callable[[Invocation, Proceed], Awaitable[StageResult]]


async def nothing(invocation: Invocation) -> StageResult:
    """The end of a chain of stages that only looks at a call."""
    return None
