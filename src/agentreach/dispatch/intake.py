"""Accepting a task. It is stored before anything else happens, and before the caller hears of it."""

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, TypedDict

import msgspec

from agentreach.core import codec
from agentreach.core.earlier import earlier_messages
from agentreach.core.errors import Busy, KeyReused, NotFound, ReachError, did_you_mean
from agentreach.core.events import Call, Limits, TaskStarted
from agentreach.core.inputs import scrub_input, to_storable_json, to_unaltered_json
from agentreach.core.masking import Scrubber
from agentreach.core.money import checked_limit
from agentreach.core.principal import TRIGGER, Origin, Principal
from agentreach.core.schemas import schema_of
from agentreach.core.state import TaskState, session_key
from agentreach.core.zones import checked_zone
from agentreach.dispatch.queues import why_full
from agentreach.dispatch.resends import first_sending, first_with_key
from agentreach.dispatch.uploads import Upload, store_uploads
from agentreach.dispatch.worker import Worker
from agentreach.execution.callers import Callers
from agentreach.execution.effects import switched
from agentreach.execution.stages.delegate import as_agent
from agentreach.i18n import phrase
from agentreach.models.choice import name_of
from agentreach.registry.registry import Registry, written_for
from agentreach.store import journal, listing
from agentreach.store.database import Transaction
from agentreach.store.retention import RESEND_SECONDS
from agentreach.store.store import Store
from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import DEFAULT_RETRIES

MAX_NAME_CHARACTERS = 256
_NEED_A_MODEL = {"data", "agent", "output", "tool_choice", "instructions", "model", "history", "files"}

# Finds the task that a request joins. Requests with one `call_key` ask in turn.
Joins = Callable[[Transaction], str | None]


class TaskOptions(TypedDict, total=False):
    """See docs/reference/python.md."""

    session: str | None
    principal: Principal | str
    origin: Origin
    trigger: str | None
    max_rounds: int
    max_calls: int
    max_tokens: int | None
    max_cost: str | Decimal | float | None
    max_idle_rounds: int
    tool_choice: str | None
    output: Any
    agent: str | None
    data: Any
    hops: int
    dry_run: bool
    outside_text: bool
    by_model: bool
    idempotency_key: str | None
    webhook: str | None
    timezone: str | None
    deps: Any
    instructions: str | None
    model: Any
    history: Sequence[Mapping[str, Any]] | None
    files: Sequence[Upload] | None
    memories: bool


@dataclass(slots=True)
class Accepted:
    task_id: str
    is_new: bool  # False if the request joined an earlier task


def _new_task_id() -> str:
    return secrets.token_hex(8)


@dataclass(kw_only=True)
class Intake:
    app: str
    store: Store
    registry: Registry
    scrubber: Scrubber
    callers: Callers
    worker: Worker
    limits: Limits
    timezone: str | None
    principals: Mapping[str, Principal]
    models: Mapping[str, Any]
    check_model: Callable[[TaskStarted], object]
    check_webhook: Callable[[str], None]

    def __post_init__(self) -> None:
        self._has_agents = any(isinstance(tool, AgentTool) for tool in self.registry.tools)

    async def request(self, text: str, principal: Principal, options: TaskOptions) -> Accepted:
        if not isinstance(text, str) or not text.strip():
            raise ReachError(phrase("request.empty"))
        await self.registry.refresh()
        started = self.started(text, principal, options)
        if (choice := options.get("tool_choice")) not in (None, "auto"):
            started.force_tool = self.tool_name(choice, principal)
        started.output = self.scrubber.json(schema_of(options.get("output"), "`output`"))
        started.data, is_redacted = scrub_input(options.get("data"), self.scrubber)
        started.redacted |= is_redacted
        self._add_own_context(started, options)
        if name := options.get("agent"):
            agent = self.registry.get(self.tool_name(name, principal))
            if not isinstance(agent, AgentTool):
                raise ReachError(phrase("request.not_an_agent", name=name))
            started = as_agent(started, agent, self.scrubber)
        self.check_model(started)  # refuse now what could never start
        if uploads := options.get("files"):
            return await asyncio.shield(self._accept_with_files(started, options, uploads))
        return await self.accept(started, options, queued=True)

    async def _accept_with_files(
        self, started: TaskStarted, options: TaskOptions, uploads: Sequence[Upload]
    ) -> Accepted:
        task_id = _new_task_id()
        files = self.store.files
        started.files = await asyncio.to_thread(store_uploads, uploads, files, task_id, self.scrubber)
        try:
            accepted = await self._accept(task_id, started, options, queued=True)
        except (Busy, KeyReused):  # after any other error the task may be stored
            await asyncio.to_thread(files.discard, task_id)
            raise
        if not accepted.is_new:
            await asyncio.to_thread(files.discard, task_id)
        return accepted

    def _add_own_context(self, started: TaskStarted, options: TaskOptions) -> None:
        if (model := options.get("model")) is not None:
            started.model = to_unaltered_json(name_of(model, self.models), self.scrubber)
        if (instructions := options.get("instructions")) is not None:
            if not isinstance(instructions, str):
                raise ReachError(phrase("request.bad_instructions"))
            started.added_instructions = to_storable_json(instructions, self.scrubber)
        if (history := options.get("history")) is not None:
            started.history = earlier_messages(to_storable_json(history, self.scrubber))

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        principal: Principal,
        options: TaskOptions,
        *,
        may_be_resent: bool = False,
        awaited: bool = False,
    ) -> Accepted:
        """Each call is a task of its own, unless it has a key or `may_be_resent` by its protocol."""
        await self.registry.refresh()
        if name := min(options.keys() & _NEED_A_MODEL, default=None):
            raise ReachError(f"`{name}` is for a task with a model. A direct call has none, so leave it out.")
        if isinstance(arguments, str):
            raise ReachError(phrase("request.arguments_are_text"))
        found = self.registry.get(tool)
        if found is None:
            raise NotFound(self.registry.no_such_tool(tool, principal))
        kept, is_redacted = scrub_input(arguments, self.scrubber)
        plan = (Call("c1", found.name, arguments=kept, redacted=is_redacted),)
        started = self.started(found.name, principal, options, plan)
        if not found.may_write:
            return await self.accept(started, options, awaited=awaited)
        if given_key := options.get("idempotency_key"):  # no re-send joins it, but its unknown outcome counts
            key = self.stored_key(principal, given_key)
            return await self.accept(started, options, call_key=key, awaited=awaited)

        def key_of(arguments: dict[str, Any]) -> str:
            call = Call("c1", found.name, arguments=arguments)
            deps = [] if started.deps is None else [started.deps]
            return codec.digest(
                [self.app, *principal.namespace, session_key(started), started.dry_run, [call], *deps]
            )

        key = key_of(kept)
        joins = None
        if may_be_resent:
            opposites = [key_of(it) for it in switched(found, kept)]
            since = math.inf if found.repeats_harmlessly else started.at - RESEND_SECONDS
            joins = partial(first_sending, call_key=key, opposites=opposites, since=since)
        return await self.accept(started, options, call_key=key, joins=joins, awaited=awaited)

    def started(
        self, request: str, principal: Principal, options: TaskOptions, plan: Sequence[Call] | None = None
    ) -> TaskStarted:
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            name = min(unknown)
            raise TypeError(f'There is no option "{name}". {did_you_mean(name, TaskOptions.__annotations__)}')
        for name in ("session", "trigger", "idempotency_key"):
            if len(str(to_unaltered_json(options.get(name) or "", self.scrubber))) > MAX_NAME_CHARACTERS:
                raise ReachError(phrase("request.name_too_long", name=name, limit=MAX_NAME_CHARACTERS))
        if (origin := options.get("origin", "user")) not in ("user", "automatic"):
            raise ReachError('`origin` is "user" or "automatic".')
        if (webhook := options.get("webhook")) is not None:
            self.check_webhook(str(webhook))
            if scrub_input(str(webhook), self.scrubber)[1]:
                raise ReachError(phrase("credential.in_webhook"))
        if principal.source == TRIGGER and (named := self.principals.get(principal.id)):
            principal = principal.with_attributes(named.attributes)
        if principal.attributes:
            to_unaltered_json(principal.attributes, self.scrubber)
        deps = options.get("deps")
        request, is_redacted = scrub_input(request, self.scrubber)
        started = TaskStarted(
            request,
            self.app,
            principal,
            origin,
            self._limits_for(options, len(plan or ())),
            session=options.get("session") or None,
            trigger=options.get("trigger"),
            plan=None if plan is None else tuple(plan),
            hops=options.get("hops", 0),
            dry_run=options.get("dry_run", False),
            outside_text=options.get("outside_text", False),
            by_model=options.get("by_model", False),
            memories=options.get("memories", True),
            webhook=options.get("webhook"),
            redacted=is_redacted,
            timezone=self._zone_for(options.get("timezone") or principal.timezone),
            deps=None if deps is None else self.storable_deps(deps),
            at=self.store.clock(),
        )
        try:
            return codec.read_back(started)
        except (TypeError, ValueError) as error:
            raise ReachError(f"A part of the request has the wrong type. {error}") from None

    def tool_name(self, name: str, principal: Principal) -> str:
        tool = self.registry.get(name)
        if tool is None or not (tool.enabled and principal.may_use(tool.roles)):
            raise NotFound(self.registry.no_such_tool(name, principal))
        return tool.name

    async def accept(
        self,
        started: TaskStarted,
        options: TaskOptions,
        *,
        queued: bool = False,
        call_key: str | None = None,
        joins: Joins | None = None,
        awaited: bool = False,
    ) -> Accepted:
        """`awaited` says that nobody hears of the task until it ends or waits.

        Its start then needs no sync of its own: it shares that of a write's intent, or of the halt.
        """
        accepting = self._accept(_new_task_id(), started, options, queued, call_key, joins, awaited)
        # Shielded: a caller that goes away must not leave a stored task that nobody drives.
        return await asyncio.shield(accepting)

    async def _accept(
        self,
        task_id: str,
        started: TaskStarted,
        options: TaskOptions,
        queued: bool,
        call_key: str | None = None,
        joins: Joins | None = None,
        awaited: bool = False,
    ) -> Accepted:
        given_key = options.get("idempotency_key")
        key = self.stored_key(started.principal, given_key) if given_key else None

        if self._has_agents and not started.session:
            started.scope = task_id
        if started.plan:
            unpinned = TaskState(task_id, started)
            started.plan = tuple(self._pinned(unpinned, call) for call in started.plan)

        first_tool = self.registry.get(started.plan[0].tool) if started.plan else None

        def earlier(tx: Transaction) -> str | None:
            if joins:
                return joins(tx)
            return first_with_key(tx, key, started) if key else None

        def create(tx: Transaction, owner: str | None) -> str:
            if found := earlier(tx):
                return found
            if first_tool and (reason := why_full(tx, self.store, self.app, first_tool.queue)):
                raise Busy(reason)
            journal.create(tx, task_id, started, owner, key, call_key)
            return task_id

        # A re-send is answered even when the queue is full.
        if key and queued and (found := await self.store.db.read(earlier)):
            return Accepted(found, False)
        self.callers.remember(task_id, started)  # a worker may hear of the commit before we do
        self.callers.expect(task_id, options.get("output"))
        state = TaskState(task_id, started)
        lock = (call_key if joins else key) or task_id
        stored = None
        try:
            stored = await self.worker.launch(state, create, lock, may_queue=queued, synced=not awaited)
        finally:
            if stored != task_id:
                self.callers.forget(task_id)
        return Accepted(stored, stored == task_id)

    async def task_with_key(self, principal: Principal, key: str) -> str | None:
        return await self.store.db.read(lambda tx: listing.task_with_key(tx, self.stored_key(principal, key)))

    def stored_key(self, principal: Principal, key: str) -> str:
        return codec.digest([self.app, *principal.namespace, key])

    def storable_deps(self, deps: Any) -> Any:
        try:
            return to_unaltered_json(deps, self.scrubber)
        except ReachError as error:
            raise ReachError(phrase("request.bad_deps", error=error)) from None

    def _zone_for(self, name: str | None) -> str | None:
        try:
            return checked_zone(name) if name else self.timezone
        except ValueError as error:
            raise ReachError("`timezone`: " + str(error)) from None

    def _limits_for(self, options: TaskOptions, planned_calls: int) -> Limits:
        given: dict[str, Any] = {
            name: value for name, value in options.items() if name in Limits.__struct_fields__
        }
        for name, value in given.items():
            if value is None and name in ("max_tokens", "max_cost"):
                continue
            if name == "max_cost":
                try:
                    given[name] = checked_limit(value)
                except ValueError as error:
                    raise ReachError("`max_cost`: " + str(error)) from None
            elif not (type(value) is int and 0 < value < 2**53):
                raise ReachError(phrase("request.not_positive", name=name))
        if planned_calls:  # the caller wrote these, so the cap need only bound their retries
            given.setdefault("max_calls", max(self.limits.max_calls, planned_calls * (1 + DEFAULT_RETRIES)))
        return msgspec.structs.replace(self.limits, **given) if given else self.limits

    def _pinned(self, state: TaskState, call: Call) -> Call:
        return call if call.undoes else written_for(self.registry.get(call.tool, state), call)
