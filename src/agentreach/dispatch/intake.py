"""Accepting a task. It is stored before anything else happens, and before the caller hears of it."""

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import msgspec

from agentreach.agent.answer import OutputCheck
from agentreach.agent.model_turn import AgentDeps
from agentreach.core import codec
from agentreach.core.errors import Busy, KeyReused, NotFound, ReachError, did_you_mean
from agentreach.core.events import Call, Limits, TaskStarted
from agentreach.core.principal import Origin, Principal
from agentreach.core.schemas import schema_of
from agentreach.core.state import TaskState, session_key
from agentreach.core.zones import checked_zone, host_zone
from agentreach.dispatch.dispatcher import Dispatcher
from agentreach.dispatch.queues import why_full
from agentreach.dispatch.resends import first_sending
from agentreach.dispatch.worker import Worker
from agentreach.execution.effects import switched
from agentreach.execution.stages.delegate import as_agent
from agentreach.registry.registry import written_for
from agentreach.store import journal, listing
from agentreach.store.database import StoreError, StoreReplaced, Transaction
from agentreach.store.retention import RESEND_SECONDS
from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import DEFAULT_RETRIES

MAX_REQUEST_BYTES = 8 * 1024**2
MAX_NAME_CHARACTERS = 256

# Finds the task that a request joins. Requests with one `call_key` ask in turn.
Joins = Callable[[Transaction], str | None]


class TaskOptions(TypedDict, total=False):
    """See docs/python.md."""

    session: str | None
    principal: Principal | str
    origin: Origin
    trigger: str | None
    max_rounds: int
    max_calls: int
    max_tokens: int | None
    max_idle_rounds: int
    tool_choice: str | None
    output: Any
    agent: str | None
    data: Any
    hops: int
    dry_run: bool
    outside_text: bool
    idempotency_key: str | None
    webhook: str | None
    timezone: str | None


@dataclass(slots=True)
class Accepted:
    task_id: str
    is_new: bool  # False if the request joined an earlier task


class Intake:
    def __init__(
        self,
        deps: AgentDeps,
        dispatcher: Dispatcher,
        worker: Worker,
        app: str,
        limits: Limits,
        timezone: str | None,
        check_webhook: Callable[[str], None],
    ) -> None:
        self._deps, self._services = deps, deps.services
        self._dispatcher, self._worker, self._app, self._limits = dispatcher, worker, app, limits
        self._check_webhook = check_webhook
        self._timezone = timezone or host_zone()
        self._has_agents = any(isinstance(tool, AgentTool) for tool in self._services.registry.tools)

    async def request(self, text: str, principal: Principal, options: TaskOptions) -> Accepted:
        if not isinstance(text, str) or not text.strip():
            raise ReachError("The request is empty. Say what should be done.")
        await self._services.registry.refresh()
        started = self.started(text, principal, options)
        if (choice := options.get("tool_choice")) not in (None, "auto"):
            started.force_tool = self.tool_name(choice, principal)
        started.output = self._services.scrubber.json(schema_of(options.get("output"), "`output`"))
        started.data, is_redacted = self._scrubbed(options.get("data"))
        started.redacted |= is_redacted
        if name := options.get("agent"):
            agent = self._services.registry.get(self.tool_name(name, principal))
            if not isinstance(agent, AgentTool):
                raise ReachError(f'"{name}" is a tool, not an agent. Call it instead.')
            started = as_agent(started, agent, self._services.scrubber)
        self._deps.model(started.agent)  # refuse now what could never start
        return await self.accept(started, options, queued=True)

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        principal: Principal,
        options: TaskOptions,
        may_be_resent: bool = False,
    ) -> Accepted:
        """Each call is a task of its own, unless it has a key or `may_be_resent` by its protocol."""
        await self._services.registry.refresh()
        for name in options.keys() & {"data", "agent", "output", "tool_choice"}:
            raise ReachError(f"`{name}` is for a task with a model. A direct call has none, so leave it out.")
        if isinstance(arguments, str):
            raise ReachError("The arguments are text. Give them as an object, with a key for each.")
        found = self._services.registry.get(tool)
        if found is None:
            raise NotFound(self._services.registry.no_such_tool(tool, principal))
        kept, is_redacted = self._scrubbed(arguments)
        plan = (Call("c1", found.name, arguments=kept, redacted=is_redacted),)
        started = self.started(found.name, principal, options, plan)
        if not found.may_write:
            return await self.accept(started, options)
        if given_key := options.get("idempotency_key"):  # no re-send joins it, but its unknown outcome counts
            return await self.accept(started, options, call_key=self._stored_key(principal, given_key))

        def key_of(arguments: dict[str, Any]) -> str:
            call = Call("c1", found.name, arguments=arguments)
            return codec.digest([self._app, principal.id, session_key(started), started.dry_run, [call]])

        key, joins = key_of(kept), None
        if may_be_resent:
            opposites = [key_of(it) for it in switched(found, kept)]
            since = math.inf if found.repeats_harmlessly else started.at - RESEND_SECONDS
            joins = partial(first_sending, call_key=key, opposites=opposites, since=since)
        return await self.accept(started, options, call_key=key, joins=joins)

    def started(
        self, request: str, principal: Principal, options: TaskOptions, plan: Sequence[Call] | None = None
    ) -> TaskStarted:
        for name in options.keys() - TaskOptions.__annotations__.keys():
            raise TypeError(f'There is no option "{name}". {did_you_mean(name, TaskOptions.__annotations__)}')
        for name in ("session", "trigger", "idempotency_key"):
            if len(str(self.exact(options.get(name) or ""))) > MAX_NAME_CHARACTERS:
                raise ReachError(f"`{name}` is over {MAX_NAME_CHARACTERS} characters. Shorten it.")
        if (origin := options.get("origin", "user")) not in ("user", "automatic"):
            raise ReachError('`origin` is "user" or "automatic".')
        if (webhook := options.get("webhook")) is not None:
            self._check_webhook(str(webhook))
            if self._scrubbed(str(webhook))[1]:
                raise ReachError(
                    "`webhook` holds a credential, which cannot be stored. "
                    "Leave it out, and have the receiver check the delivery's signature."
                )
        request, is_redacted = self._scrubbed(request)
        started = TaskStarted(
            request,
            self._app,
            principal,
            origin,
            self._limits_for(options, len(plan or ())),
            session=options.get("session") or None,
            trigger=options.get("trigger"),
            plan=None if plan is None else tuple(plan),
            hops=options.get("hops", 0),
            dry_run=options.get("dry_run", False),
            outside_text=options.get("outside_text", False),
            webhook=options.get("webhook"),
            redacted=is_redacted,
            timezone=self._zone_for(options),
            at=self._services.store.clock(),
        )
        try:
            return codec.read_back(started)
        except (TypeError, ValueError) as error:
            raise ReachError(f"A part of the request has the wrong type. {error}") from None

    def plain(self, value: Any) -> Any:
        """A caller's value as JSON that can be stored."""
        return self._scrubbed(value)[0]

    def exact(self, value: Any) -> Any:
        """As `plain`, for a value that will be acted on, and so must not be altered."""
        kept, is_redacted = self._scrubbed(value)
        if is_redacted:
            raise ReachError(
                "This holds a credential, which cannot be stored, so nothing was done. Leave it out."
            )
        return kept

    def _scrubbed(self, value: Any) -> tuple[Any, bool]:
        """With whether a credential was taken out."""
        try:
            encoded = codec.encode(value)
            if len(encoded) > MAX_REQUEST_BYTES:
                raise ReachError("The request is over 8 MB. Pass large data as a file or a handle.")
            given = codec.decode(codec.check_nesting(encoded))
            kept = self._services.scrubber.json(given)
            return kept, kept is not given
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise ReachError(f"The request cannot be stored as JSON: {error}") from None

    def tool_name(self, name: str, principal: Principal) -> str:
        registry = self._services.registry
        tool = registry.get(name)
        if tool is None or not (tool.enabled and principal.may_use(tool.roles)):
            raise NotFound(registry.no_such_tool(name, principal))
        return tool.name

    async def accept(
        self,
        started: TaskStarted,
        options: TaskOptions,
        *,
        queued: bool = False,
        call_key: str | None = None,
        joins: Joins | None = None,
    ) -> Accepted:
        # Shielded: a caller that goes away must not leave a stored task that nobody drives.
        return await asyncio.shield(self._accept(started, options, queued, call_key, joins))

    async def _accept(
        self,
        started: TaskStarted,
        options: TaskOptions,
        queued: bool,
        call_key: str | None,
        joins: Joins | None,
    ) -> Accepted:
        task_id, store, queued = (
            secrets.token_hex(8),
            self._services.store,
            queued and self._worker.is_serving,
        )
        given_key = options.get("idempotency_key")
        key = self._stored_key(started.principal, given_key) if given_key else None

        if self._has_agents and not started.session:
            started.scope = task_id
        if started.plan:
            unpinned = TaskState(task_id, started)
            started.plan = tuple(self._pinned(unpinned, call) for call in started.plan)

        first_tool = self._services.registry.get(started.plan[0].tool) if started.plan else None

        def earlier(tx: Transaction) -> str | None:
            if joins:
                return joins(tx)
            return _with_key(tx, key, started) if key else None

        def create(tx: Transaction) -> str:
            if found := earlier(tx):
                return found
            if first_tool and (reason := why_full(tx, store, self._app, first_tool.queue)):
                raise Busy(reason)
            journal.create(tx, task_id, started, self._dispatcher.name if at_once else None, key, call_key)
            return task_id

        if key and (found := await store.db.read(earlier)):  # answered even when the queue is full
            return Accepted(found, False)
        at_once, stored = not queued or self._worker.admit(task_id), None
        self._services.callers.remember(task_id, started)  # a worker may hear of the commit before we do
        try:
            stored = await store.db.write(create, lock=(call_key if joins else key) or task_id)
        except StoreReplaced:  # so it was not stored
            raise
        except StoreError:
            self._dispatcher.drop(task_id)
            raise
        finally:
            if stored != task_id:
                self._services.callers.forget(task_id)
            if queued and stored != task_id:
                self._worker.withdraw(task_id)
        if stored == task_id:
            state = TaskState(task_id, started)
            if at_once:
                self._dispatcher.drive(state, 1, output_check(options.get("output")))
            store.announce(state, [started])
        return Accepted(stored, stored == task_id)

    async def task_with_key(self, principal: Principal, key: str) -> str | None:
        return await self._services.store.db.read(
            lambda tx: listing.task_with_key(tx, self._stored_key(principal, key))
        )

    def _stored_key(self, principal: Principal, key: str) -> str:
        return codec.digest([self._app, principal.id, key])

    def _zone_for(self, options: TaskOptions) -> str | None:
        try:
            return checked_zone(name) if (name := options.get("timezone")) else self._timezone
        except ValueError as error:
            raise ReachError(f"`timezone`: {error}") from None

    def _limits_for(self, options: TaskOptions, planned_calls: int) -> Limits:
        given: dict[str, Any] = {
            name: value for name, value in options.items() if name in Limits.__struct_fields__
        }
        for name, value in given.items():
            if not ((type(value) is int and 0 < value < 2**53) or (name == "max_tokens" and value is None)):
                raise ReachError(f"`{name}` must be a whole number above 0.")
        if planned_calls:  # the caller wrote these, so the cap need only bound their retries
            given.setdefault("max_calls", max(self._limits.max_calls, planned_calls * (1 + DEFAULT_RETRIES)))
        return msgspec.structs.replace(self._limits, **given) if given else self._limits

    def _pinned(self, state: TaskState, call: Call) -> Call:
        return call if call.undoes else written_for(self._services.registry.get(call.tool, state), call)


def output_check(output: Any) -> OutputCheck | None:
    if hasattr(output, "model_validate_json"):
        return lambda value: output.model_validate_json(codec.encode(value))
    return None


def _with_key(tx: Transaction, key: str, started: TaskStarted) -> str | None:
    task_id = listing.task_with_key(tx, key)
    with suppress(NotFound):  # pruned, and still not to be run again
        if task_id and _asked(journal.first_event(tx, task_id)) != _asked(started):
            raise KeyReused(
                f"This idempotency key was used for a different request (task {task_id}). Use a new one."
            )
    return task_id


def _asked(started: TaskStarted) -> object:
    return (
        started.request,
        started.session,
        started.dry_run,
        started.data,
        started.agent,
        started.output,
        started.force_tool,
        started.webhook,
        [(c.tool, c.arguments) for c in started.plan or ()],
    )
