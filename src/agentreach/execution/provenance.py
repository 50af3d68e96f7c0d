"""Who said what in a session: the requester's own words, and the results that its tasks saw."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.state import TaskState
from agentreach.core.views import readable
from agentreach.execution.invocation import Services
from agentreach.grounding.record import leaves
from agentreach.policy.addresses import Address, Text, normalised
from agentreach.registry.task_tools import TaskTool
from agentreach.results import references
from agentreach.results.reading import StoredResult
from agentreach.store import journal, sessions
from agentreach.text import waits as words
from agentreach.toolkit.tools import Tool

MAX_NEEDLES = 200  # for more addresses than this, reading every row is quicker than looking for each first


def as_words(value: Any) -> str:
    return "\n".join(codec.as_text(leaf) for _, leaf in leaves(value) if leaf is not None)


@dataclass
class Source:
    """What one call brought into the session."""

    call: CallState
    tool: Tool | None
    result: StoredResult | None

    @property
    def is_outside_text(self) -> bool:
        return self.call.intent.outside_text if self.call.intent else True  # an upload has no intent

    @property
    def is_copy(self) -> bool:
        """Whether it only retells what the session has already, as a query of results or an agent does."""
        return not self.is_outside_text and bool(self.call.child or isinstance(self.tool, TaskTool))

    @property
    def is_first_hand(self) -> bool:
        """Whether it came from a system, and not from a model or from other results."""
        return self.is_outside_text or not (self.is_copy or references.mentioned(str(self.call.arguments)))

    @cached_property
    def asked(self) -> Text:
        return Text(as_words(readable(self.call.arguments)))

    def find(self, wanted: Sequence[Address]) -> dict[Address, str]:
        """Those that it holds, each with its place in words. Blocks. An echo of an argument is left out."""
        missing = {address for address in wanted if not self.asked.holds(address)}
        found = {}
        needles = [address.needle for address in missing] if len(missing) <= MAX_NEEDLES else [""]
        names = [address for address in missing if address.kind == "name"]
        for row, written in self.passages(needles) if missing else ():
            text = Text(written)
            for address in [*(missing & text.mentions), *filter(text.holds, missing.intersection(names))]:
                missing.remove(address)
                found[address] = words.place(self._name, row, 0 if row else self._line(text, address))
            if not missing:
                break
        return found

    def passages(self, needles: Sequence[str] = ("",)) -> Iterator[tuple[int, str]]:
        """The rows of a table, from 1, or else all of it as row 0. A row without a needle is skipped."""
        if self.result is None:
            yield 0, self.call.outcome.message if self.call.outcome else ""
        elif self.result.stored.kind != "table":
            yield 0, as_words(self.result.value())
        else:
            before = 0
            for chunk in self.result.chunks():
                whole = normalised(chunk.decode())
                if present := [needle for needle in needles if needle in whole]:
                    lines = zip(chunk.split(b"\n"), whole.split("\n"), strict=True)
                    for number, (line, plain) in enumerate(lines, before + 1):
                        if line and any(needle in plain for needle in present):
                            yield number, as_words(codec.decode(line))
                before += chunk.count(b"\n")

    def _line(self, text: Text, address: Address) -> int:
        lines = text.written.splitlines() if self.result and self.result.stored.kind == "text" else []
        holding = (number for number, line in enumerate(lines, 1) if Text(line).holds(address))
        return next(holding, 0) if len(lines) > 1 else 0

    @property
    def _name(self) -> str:
        arguments = self.call.intent.arguments if self.call.intent else self.result and self.result.data
        given = dict(leaves(arguments))
        named = (given[key] for key in ("file", "path", "url") if isinstance(given.get(key), str))
        return next(filter(None, named), None) or words.result_of(self.call.tool, self.call.handle)


class Provenance:
    """It loads only what it is asked about, and most calls are settled by their own task's request."""

    def __init__(self, services: Services, state: TaskState) -> None:
        self._services = services
        self._state = state
        self._tree: list[TaskState] | None = None
        self._earlier: list[TaskState] | None = None
        self._sources: list[Source] | None = None

    async def not_named(self, addresses: Sequence[Address]) -> list[Address]:
        """Those that stand neither in the requester's own words nor in the config's instructions."""
        left = list(addresses)
        for load in (self._own_tree, self._earlier_trees):
            if left:
                left = await asyncio.to_thread(self._without_named, left, await load())
        return left

    async def own_words(self) -> Text:
        return Text("\n".join(self._said_in(await self.tasks())))

    async def tasks(self) -> list[TaskState]:
        return [*await self._earlier_trees(), *await self._own_tree()]

    async def sources(self) -> list[Source]:
        """Oldest first."""
        if self._sources is None:
            self._sources = [
                await self._source(task, call)
                for task in await self.tasks()
                for call in (*task.uploads, *(it for it in task.calls.values() if it.intent and it.outcome))
            ]
        return self._sources

    async def places(self, addresses: Sequence[Address]) -> list[str]:
        """Where each came from, in words. It is empty for one that the session never saw."""
        sources = sorted(await self.sources(), key=lambda source: not source.is_first_hand)
        found: dict[Address, str] = {}
        for source in sources:
            found |= await asyncio.to_thread(source.find, [it for it in addresses if it not in found])
        hearsay = [(place, Text(text)) for place, text in await self._hearsay()]
        return [
            found.get(address) or next((place for place, text in hearsay if text.holds(address)), "")
            for address in addresses
        ]

    def _without_named(self, addresses: list[Address], tasks: list[TaskState]) -> list[Address]:
        said = Text("\n".join(self._said_in(tasks)))
        left = [address for address in addresses if not said.names(address)]
        for task in tasks:
            for call in task.calls.values():
                # "Send it to Ann instead" names Ann, and so does an edit. "Not to Bob!" does not name Bob.
                if call.asked and (settled := task.settled.get(call.asked.id)) and settled.value:
                    reason = Text(as_words(settled.value))
                    refused = Text(as_words([call.asked.arguments, call.asked.preview]))
                    left = [it for it in left if refused.holds(it) or not reason.names(it)]
        return left

    def _said_in(self, tasks: list[TaskState]) -> Iterator[str]:
        yield self._services.instructions
        for task in tasks:
            started = task.started
            yield started.instructions or ""
            yield started.principal.email or ""  # "send it to me" names it
            if not (started.parent or started.outside_text or started.by_model):
                yield _request_of(task)
            for settled in task.settled.values():
                if settled.decision == "continue":
                    yield as_words(settled.value)
            for call in task.calls.values():
                if call.tool == "ask_user" and call.outcome and call.succeeded:
                    yield as_words(call.outcome.data)

    async def _hearsay(self) -> list[tuple[str, str]]:
        """Words that the model was given, but that are not the requester's own."""
        found = []
        for task in await self.tasks():
            if task.started.parent or task.started.by_model:
                found.append((words.in_a_models_text(), _request_of(task)))
            elif task.started.outside_text:
                found.append((words.in_an_outside_request(), _request_of(task)))
        memories = await self._services.remembered(self._state.started.principal.id)
        return [*((words.in_a_memory(), text) for text in memories), *found]

    async def _source(self, task: TaskState, call: CallState) -> Source:
        result = None
        with suppress(NotFound):
            result = await self._services.results.of_call(task.id, call)
        return Source(call, self._services.registry.get(call.tool, task) if call.intent else None, result)

    async def _own_tree(self) -> list[TaskState]:
        if self._tree is None:
            state = self._state
            store = self._services.store
            root = state if state.root == state.id else await store.load(state.root)
            self._tree = [state if it.id == state.id else it for it in await store.with_descendants(root)]
        return self._tree

    async def _earlier_trees(self) -> list[TaskState]:
        if self._earlier is None:
            store = self._services.store
            root = (await self._own_tree())[0]
            self._earlier = []
            if root.started.session and (session := root.session_key):
                roots = await store.db.scan(
                    lambda tx: journal.load_readable(
                        tx, sessions.ended_tasks(tx, session, sessions.MAX_HISTORY_TASKS)
                    )
                )
                self._earlier = [task for it in roots for task in await store.with_descendants(it)]
        return self._earlier


def _request_of(task: TaskState) -> str:
    if task.started.host:  # a model wrote its call
        return f"{task.started.host.said}\n{task.started.request}"
    plan = task.started.plan
    return task.started.request if plan is None else as_words([readable(call.arguments) for call in plan])
