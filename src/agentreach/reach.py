"""`Reach`: the Python door, on which the other doors are built. docs/reference/python.md is its manual.

Every method acts as a `principal`. The default is the operator, who may do anything.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import msgspec

from agentreach import tool_loader
from agentreach.audit.entries import AuditEntry, AuditFilter, audit_entries
from agentreach.audit.verification import Verification, verify
from agentreach.blocking import Bridge
from agentreach.config import Settings, read_config
from agentreach.context.memory import Memories
from agentreach.core.errors import ReachError
from agentreach.core.events import Call, CancelRequested
from agentreach.core.principal import APPROVER, AUDITOR, EMITTER, OPERATOR, Principal, identify
from agentreach.core.progress import Progress
from agentreach.core.state import TaskState
from agentreach.core.validation import validated
from agentreach.core.views import Task, task_view
from agentreach.core.waits import Wait
from agentreach.dispatch.callbacks import receive_callback
from agentreach.dispatch.intake import TaskOptions, output_check
from agentreach.dispatch.sequences import SavedSequence
from agentreach.dispatch.undo import Undo, start_undo
from agentreach.execution.explain import try_call
from agentreach.models.base import Model
from agentreach.models.settings import ModelSettings
from agentreach.policy import access
from agentreach.policy.grants import Grants
from agentreach.policy.proposal import Verdict
from agentreach.results.reading import StoredResult
from agentreach.runtime import Runtime, open_runtime
from agentreach.store import listing
from agentreach.store.listing import TaskLine
from agentreach.store.store import Clock
from agentreach.toolkit.tools import Tool
from agentreach.triggers.cloud_events import parse_batch, parse_event
from agentreach.triggers.engine import Trigger
from agentreach.triggers.event_triggers import Emitted
from agentreach.triggers.schedules import Schedules

if TYPE_CHECKING:
    from agentreach.api.tools import ToolManager

Who = Principal | str


class Reach:
    def __init__(
        self,
        model: Model | ModelSettings | Mapping[str, Any] | str | None = None,
        tools: Iterable[Any] = (),
        *,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        clock: Clock = time.time,
        **settings: Any,
    ) -> None:
        """`settings` are the keys of reach.toml, except that its `[tools]` table is `overrides` here."""
        self._model: Model | None = model if hasattr(model, "reply") else None  # type: ignore[assignment]
        self._tools, self._clock = list(tools), clock
        folder = Path(settings.get("folder", ".")).absolute()
        if settings.keys() & {"folder", "modules"}:  # before validating, which imports the policy's rules
            tool_loader.make_importable(folder)
        named = {"folder": folder, "model": None if self._model else model, "tools": overrides or {}}
        self.settings = validated(Settings, settings | named, folder=folder)
        self._runtime: Runtime | None = None
        self._stack = AsyncExitStack()
        self._bridge = Bridge()

    @classmethod
    def from_config(cls, path: Path | str | None = None, **arguments: Any) -> Self:
        """From reach.toml and `REACH_*` variables. `arguments` are those of `Reach`, and win over both."""
        given = read_config(path)
        given["overrides"] = given.pop("tools", {})
        return cls(**given | arguments)

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise ReachError("This Reach is open already.")
        opening = open_runtime(self.settings, self._model, self._tools, self._clock)
        self._runtime = await self._stack.enter_async_context(opening)
        self._stack.enter_context(self._bridge.opened())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stack.aclose()
        finally:
            self._runtime = None

    @property
    def runtime(self) -> Runtime:
        """The parts, for the other doors. Not a stable interface."""
        if self._runtime is None:
            raise ReachError("Reach is not open. Use `async with Reach(...) as reach:`, or `run_sync`.")
        return self._runtime

    def principal(self, who: Who) -> Principal:
        """A name gets the roles that `[principals]` gives it."""
        return identify(who, self.settings.principals)

    # Starting tasks

    async def run(self, request: str, **options: Unpack[TaskOptions]) -> Task:
        """Returns when the task has ended or waits."""
        return await self._outcome(await self.submit(request, **options), options.get("output"))

    def run_sync(self, request: str, **options: Unpack[TaskOptions]) -> Task:
        """As `run`, from any thread. Reach is opened for the call, unless it is open."""
        return self._bridge.call(self, lambda: self.run(request, **options))

    async def submit(self, request: str, **options: Unpack[TaskOptions]) -> str:
        """Store a task and return its id. It goes on in the background while Reach is open."""
        return (await self.runtime.intake.request(request, self._asker(options), options)).task_id

    async def stream(self, request: str, **options: Unpack[TaskOptions]) -> AsyncIterator[Progress]:
        """Start a task and yield its progress, until it ends or waits."""
        task_id = await self.submit(request, **options)
        carrying = asyncio.create_task(self.runtime.trees.wait(task_id))

        def has_stopped(_: TaskState) -> bool:
            return carrying.done() and bool(carrying.result())  # which raises what `run` would

        try:
            async for progress in self.runtime.feed.follow(task_id, until=has_stopped):
                yield progress
        finally:
            carrying.cancel()

    async def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[TaskOptions]
    ) -> Task:
        """A direct call: a task of one call and no model. See `task.outcome`."""
        accepted = await self.runtime.intake.call(tool, arguments or {}, self._asker(options), options)
        return await self._outcome(accepted.task_id)

    async def run_sequence(
        self,
        sequence: Sequence[Any] | str,
        parameters: Mapping[str, Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """Run a list of steps, or a saved sequence by its name, with no model."""
        accepted = await self.runtime.sequences.start(
            sequence, parameters or {}, self._asker(options), options
        )
        return await self._outcome(accepted.task_id)

    async def emit(self, event: Mapping[str, Any], *, principal: Who = OPERATOR) -> Emitted:
        """Hand a CloudEvent to the triggers. It is stored when this returns."""
        access.require_role(self.principal(principal), EMITTER, "send events")
        return await self.runtime.triggers.event_triggers.emit(parse_event(self.runtime.intake.plain(event)))

    async def emit_all(self, events: Iterable[Any], *, principal: Who = OPERATOR) -> list[Emitted]:
        """As `emit`, in fewer commits."""
        access.require_role(self.principal(principal), EMITTER, "send events")
        return await self.runtime.triggers.event_triggers.emit_all(
            parse_batch(self.runtime.intake.plain(list(events)))
        )

    async def undo(self, task_id: str, *, dry_run: bool = False, principal: Who = OPERATOR) -> Undo:
        runtime, who = self.runtime, self.principal(principal)
        state = await self._state(task_id, who)
        access.check_controls(who, state, "undo")
        undo_id, left = await start_undo(runtime.services, runtime.intake, state, who, dry_run)
        return Undo(await self._outcome(undo_id) if undo_id else None, left)

    # Carrying them on

    async def wait(self, task_id: str, *, output: Any = None, principal: Who = OPERATOR) -> Task:
        """Advance the task, unless another process is doing so, until it ends or waits."""
        await self._state(task_id, principal)
        return await self._outcome(task_id, output)

    async def settle(
        self, wait_id: str, decision: str, value: Any = None, *, principal: Who = OPERATOR
    ) -> None:
        """Raises AlreadySettled if someone was first, or the deadline has passed."""
        runtime = self.runtime
        await runtime.settler.settle(
            wait_id, decision, runtime.intake.exact(value), self.principal(principal)
        )

    async def receive_callback(self, token: str, value: Any) -> str:
        """`token` is the last part of `context.callback_url`. Returns the id of the task."""
        return await receive_callback(self.runtime.services, token, self.runtime.intake.plain(value))

    async def cancel(self, task_id: str, *, principal: Who = OPERATOR) -> Task:
        """Returns once the task has stopped. One that had ended stays as it is."""
        who = self.principal(principal)
        access.check_controls(who, await self._state(task_id, who), "cancel")
        await self.runtime.store.amend(
            task_id, lambda state: [CancelRequested(who.id)] if state.is_open and not state.cancelling else []
        )
        return await self._outcome(task_id)

    async def resume(self) -> list[Task]:
        """Finish the tasks that were interrupted or woken, and that no living process has."""
        self.runtime.webhooks.wake()
        return [await self._view(state) for state in await self.runtime.worker.catch_up()]

    def serve(self, concurrency: int = 64, queue_size: int = 10_000, queues: Sequence[str] = ()) -> None:
        """From now on, work on this app's tasks in the background, and start those that are due."""
        self.runtime.worker.start(concurrency, queue_size, queues)
        self.runtime.triggers.start()
        self.runtime.jobs.start()
        self.runtime.webhooks.wake()

    # Looking

    async def get(self, task_id: str, *, principal: Who = OPERATOR) -> Task:
        return await self._view(await self._state(task_id, principal))

    async def events(
        self, task_id: str, *, after: int = 0, until_waiting: bool = False, principal: Who = OPERATOR
    ) -> AsyncIterator[Progress]:
        """The task's progress after event number `after`, until it ends. This only watches."""
        await self._state(task_id, principal)
        async for progress in self.runtime.feed.follow(task_id, after, lambda _: until_waiting):
            yield progress

    async def result(self, task_id: str, handle: str, *, principal: Who = OPERATOR) -> StoredResult:
        return await self.runtime.results.find(await self._state(task_id, principal), handle)

    async def tasks(
        self,
        *,
        status: str | None = None,
        before: int | None = None,
        limit: int = 100,
        principal: Who = OPERATOR,
    ) -> list[TaskLine]:
        own, app = access.only_own(self.principal(principal)), self.settings.app
        return await self.runtime.store.db.scan(
            lambda tx: listing.task_lines(tx, app, principal=own, status=status, before=before, limit=limit)
        )

    async def waits(
        self, *, after: tuple[float, str] | None = None, limit: int = 1000, principal: Who = OPERATOR
    ) -> list[Wait]:
        await self.runtime.settler.expire_overdue(only_looking=True)
        own, app = access.only_own(self.principal(principal), APPROVER), self.settings.app
        return await self.runtime.store.db.scan(
            lambda tx: listing.open_waits(tx, app, principal=own, after=after, limit=limit)
        )

    async def triggers(self, *, principal: Who = OPERATOR) -> list[Trigger]:
        return await self.runtime.triggers.list(principal=self.principal(principal))

    def tools(self, *, principal: Who = OPERATOR) -> list[Tool]:
        return list(self.runtime.registry.usable(self.principal(principal)).values())

    async def find_tools(self, request: str, k: int = 5, *, principal: Who = OPERATOR) -> list[Tool]:
        return await self.runtime.finder.find(request, self.principal(principal), k)

    async def explain(
        self, tool: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[TaskOptions]
    ) -> Verdict:
        """What policy would say to this call, and by which rule. Nothing runs and nothing is recorded."""
        intake = self.runtime.intake
        plan = [Call("c1", tool, arguments=intake.exact(arguments or {}))]
        state = TaskState("explained", intake.started(tool, self._asker(options), options, plan))
        return (await try_call(self.runtime.pipeline, state, "c1")).verdict

    async def audit(
        self,
        *,
        after: str | None = None,
        principal: Who = OPERATOR,
        asked_by: str | None = None,
        **filters: Any,
    ) -> AsyncIterator[AuditEntry]:
        """Filters: `task_id`, `tool`, `status`, `risk`, `since` and `until`."""
        own = access.only_own(self.principal(principal))
        wanted = AuditFilter(reader=own, asked_by=asked_by, **filters)
        async for entry in audit_entries(self.runtime.store, self.settings.app, wanted, after):
            yield entry

    async def verify_audit(self, *, principal: Who = OPERATOR) -> Verification:
        access.require_role(self.principal(principal), AUDITOR, "verify the audit log")
        return await self.runtime.store.db.scan(verify)

    # Keeping

    @property
    def grants(self) -> Grants:
        return self.runtime.grants

    @property
    def registry(self) -> "ToolManager":
        from agentreach.api.tools import ToolManager

        return ToolManager(self.runtime)

    @property
    def schedules(self) -> Schedules:
        return self.runtime.triggers.schedules

    @property
    def memory(self) -> Memories:
        return self.runtime.memories

    async def save_sequence(
        self,
        task_id: str,
        name: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        principal: Who = OPERATOR,
    ) -> SavedSequence:
        """Keep a finished task's calls. `parameters` names the values in them that may vary."""
        who = self.principal(principal)
        state = await self._state(task_id, who)
        access.check_controls(who, state, "save")
        return await self.runtime.sequences.save(state, name, parameters or {}, who)

    async def sequences(self, *, principal: Who = OPERATOR) -> list[SavedSequence]:
        return await self.runtime.sequences.all(self.principal(principal))

    async def delete_sequence(self, name: str, *, principal: Who = OPERATOR) -> None:
        await self.runtime.sequences.delete(name, self.principal(principal))

    def _asker(self, options: TaskOptions) -> Principal:
        return self.principal(options.get("principal") or OPERATOR)

    async def _state(self, task_id: str, principal: Who) -> TaskState:
        state = await self.runtime.store.load(task_id)
        access.check_sees(self.principal(principal), state, self.settings.app)
        return await self.runtime.settler.expire(state, only_looking=True)

    async def _view(self, state: TaskState) -> Task:
        return task_view(*await self.runtime.store.with_descendants(state))

    async def _outcome(self, task_id: str, output: Any = None) -> Task:
        check = output_check(output)
        task = task_view(*await self.runtime.trees.wait(task_id, check))
        return (
            msgspec.structs.replace(task, result=check(task.result))
            if check and task.status == "success"
            else task
        )
