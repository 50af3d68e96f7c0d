"""Hosted calls: those of another framework's agent, whose own loop asks the model.

Each is a task of one call. It makes an attempt only while its agent is making the call, in that process.
Anywhere else it waits for the agent, so a worker or `reach approve` settles its waits and runs nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentreach import tool_loader
from agentreach.api.app import App, Who
from agentreach.core import codec
from agentreach.core.errors import NotFound
from agentreach.core.events import HOSTED, OPEN, Call, Host, TaskStarted, WaitSettled
from agentreach.core.inputs import scrub_input
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.waits import is_for_host
from agentreach.dispatch.intake import TaskOptions
from agentreach.execution.explain import try_call
from agentreach.i18n import phrase
from agentreach.registry.hosted import contract_of
from agentreach.registry.registry import written_for
from agentreach.registry.task_tools import Pending
from agentreach.results import references
from agentreach.store import cache, journal, listing
from agentreach.store.database import Transaction
from agentreach.toolkit.tools import Tool

MAX_SAID_CHARACTERS = 20_000
NOTE_SECONDS = 30 * 86400


@dataclass(frozen=True)
class HostedCall:
    agent: str  # tells apart the agents of one conversation
    tool: Tool | str  # the agent's own, or the name of one of the app's
    arguments: Mapping[str, Any]
    principal: Who
    session: str
    turn: str  # names the model's reply, and is the same when the framework resumes it
    call_id: str  # the model's, which may be empty or repeated
    said: Sequence[str]  # the user's messages, oldest first

    @property
    def name(self) -> str:
        return self.tool if isinstance(self.tool, str) else self.tool.name


async def accept(app: App, call: HostedCall) -> TaskState:
    """The call's task: the one that it had before a resume, an open one of the same write, or a new one."""
    tool, started = await _prepared(app, call)
    assert started.host is not None
    with app.runtime.registry.loans.lending(started.host, tool):
        accepted = await app.runtime.intake.accept(
            started,
            {"idempotency_key": started.host.key},
            call_key=_call_key(app, call),
            joins=partial(_earlier, app, call, tool.may_write),
            awaited=True,
        )
        if accepted.is_new:
            return await app.runtime.dispatcher.wait(accepted.task_id)
    state = await app.runtime.store.load(accepted.task_id)
    if state.started.host and state.started.host.key != started.host.key:
        await keep(app, started.host.key, state.id)
    return state


async def find(app: App, call: HostedCall, or_identical: bool = False) -> TaskState | None:
    """The task that the call has already or, with `or_identical`, that it would join."""
    task_id = await app.runtime.store.db.read(partial(_earlier, app, call, or_identical))
    return await app.runtime.store.load(task_id) if task_id else None


async def would_wait(app: App, call: HostedCall) -> bool:
    """Whether policy wants an approval for a new call. Nothing runs and nothing is recorded."""
    tool, started = await _prepared(app, call)
    assert started.host is not None
    with app.runtime.registry.loans.lending(started.host, tool):
        trial = await try_call(app.runtime.pipeline, TaskState("explained", started), "c1")
    return trial.verdict.decision in ("confirm", "approve")


@contextmanager
def attending(app: App, task: TaskState, call: HostedCall) -> Iterator[None]:
    """In this block the task may run here, with this call's handler and the caller's context variables."""
    assert task.started.host is not None
    app.runtime.services.callers.remember(task.id, task.started)
    try:
        with app.runtime.registry.loans.lending(task.started.host, _tool(app, call)):
            yield
    finally:
        app.runtime.services.callers.forget(task.id)


async def advance(app: App, task_id: str) -> TaskTree:
    """End the task's wait for its agent, if it has one, and go on until it ends or waits again."""

    def resume(state: TaskState) -> list[WaitSettled]:
        waits = filter(is_for_host, state.waits.values())
        return [WaitSettled(wait.id, "ended", state.started.principal.id) for wait in waits]

    await app.runtime.store.amend(task_id, resume)
    return await app.runtime.trees.wait(task_id)


def mentions_handle(arguments: Any) -> bool:
    return bool(references.mentioned(str(arguments)))


def waiting_for_host(tool: str) -> Pending:
    """For a handler to return, so that its call stays open until the agent makes it again."""
    return Pending("child", phrase("call.awaits_host", tool=tool))


async def recall(app: App, name: str) -> Any:
    """What `keep` has stored under this name, or None."""
    return await app.runtime.store.db.read(partial(_recall, app, name))


async def keep(app: App, name: str, value: Any, only_if_new: bool = False, synced: bool = True) -> bool:
    """A small note on a conversation, for any process, for 30 days. Returns whether it was stored."""
    key = _note_key(app, name)

    def put(tx: Transaction) -> bool:
        if only_if_new and _recall(app, name, tx) is not None:
            return False
        cache.put(tx, key, "", codec.encode(value), app.clock(), NOTE_SECONDS)
        return True

    return await app.runtime.store.db.write(put, lock=key, synced=synced)


def _recall(app: App, name: str, tx: Transaction) -> Any:
    row = cache.find(tx, _note_key(app, name))
    return codec.decode(row["body"]) if row else None


def _note_key(app: App, name: str) -> str:
    return codec.digest([app.settings.app, HOSTED, name])


def _tool(app: App, call: HostedCall) -> Tool:
    if isinstance(call.tool, Tool):
        return tool_loader.described_safely([call.tool], app.scrubber)[0]
    if (found := app.runtime.registry.get(call.tool)) is None:
        raise NotFound(app.runtime.registry.no_such_tool(call.tool, app.principal(call.principal)))
    return found


async def _prepared(app: App, call: HostedCall) -> tuple[Tool, TaskStarted]:
    await app.runtime.registry.refresh()
    tool = _tool(app, call)
    arguments, is_redacted = scrub_input(call.arguments, app.scrubber)
    plan = [written_for(tool, Call("c1", tool.name, arguments=arguments, redacted=is_redacted))]
    *earlier, request = [_storable(app, text) for text in call.said] or [tool.name]
    options: TaskOptions = {"session": call.session}
    started = app.runtime.intake.started(request, app.principal(call.principal), options, plan)
    started.host = Host(
        key=_key(app, call),
        turn=call.turn,
        said="\n".join(earlier)[-MAX_SAID_CHARACTERS:],
        contract=contract_of(tool) if isinstance(call.tool, Tool) else None,
        reconciles=tool.reconcile is not None,
    )
    return tool, started


def _storable(app: App, text: str) -> str:
    scrubbed = app.scrubber.text(text.encode(errors="replace").decode().replace("\0", ""))
    return codec.clip(scrubbed, MAX_SAID_CHARACTERS)


def _call_key(app: App, call: HostedCall) -> str:
    """The same for identical calls of one agent in one conversation."""
    return HOSTED + _digest(app, call, call.agent)


def _key(app: App, call: HostedCall) -> str:
    return _digest(app, call, call.turn, call.call_id)


def _digest(app: App, call: HostedCall, *more: str) -> str:
    who = [app.settings.app, *app.principal(call.principal).namespace, call.session]
    return codec.digest([*who, call.name, scrub_input(call.arguments, app.scrubber)[0], *more])


def _earlier(app: App, call: HostedCall, or_identical: bool, tx: Transaction) -> str | None:
    key = _key(app, call)
    stored_key = app.runtime.intake.stored_key(app.principal(call.principal), key)
    own: str | None = listing.task_with_key(tx, stored_key) or _recall(app, key, tx)
    if own or not or_identical:
        return own
    # A model that asks again for a write which waits, or may have happened, means that same write.
    same = listing.latest_identical_call(tx, _call_key(app, call))
    if same is None or same["status"] not in OPEN:
        return None
    host = journal.first_event(tx, same["id"]).host
    return str(same["id"]) if host and host.turn != call.turn else None
