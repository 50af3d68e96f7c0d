"""Gathers what the model was told and what it did, and checks its text against that."""

import asyncio
import codecs
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from agentreach.context.history import History, load_history
from agentreach.context.prompt import today
from agentreach.core.calls import CallState
from agentreach.core.errors import NotFound
from agentreach.core.state import TaskState
from agentreach.execution.invocation import Services
from agentreach.grounding.check import check_message
from agentreach.grounding.record import Record
from agentreach.grounding.verdict import CheckResult
from agentreach.registry.task_tools import TaskTool
from agentreach.results.reading import StoredResult

MAX_CHARACTERS_ON_THE_LOOP = 2000  # a longer text is checked in a thread

Check = Callable[[str, Record], CheckResult]


@dataclass(slots=True)
class Checker:
    services: Services
    state: TaskState
    history: History
    given: Sequence[str]  # the instructions and the memories

    async def check_message(self, text: str) -> CheckResult:
        """An agent's brief is another model's words, so its message is held to the task that began it all."""
        store = self.services.store
        state = self.state
        root = state if state.root == state.id else await store.load(state.root)
        if root is state or root.started.plan is not None:
            return await self.run(check_message, text)
        _, *others = await store.with_descendants(root)
        children = [*(task for task in others if task.id != state.id), state]
        return await self._run(
            check_message, text, self._record(root, await load_history(store, root), children)
        )

    async def run(self, check: Check, text: str) -> CheckResult:
        _, *children = await self.services.store.with_descendants(self.state)
        return await self._run(check, text, self._record(self.state, self.history, children))

    async def _run(self, check: Check, text: str, record: Record) -> CheckResult:
        is_short = len(text) <= MAX_CHARACTERS_ON_THE_LOOP
        verdict = check(text, record) if is_short else await asyncio.to_thread(check, text, record)
        if verdict.unverified and (unseen := await self._unseen(record)):
            return await asyncio.to_thread(check, text, replace(record, unseen=unseen))
        return verdict

    def _record(self, task: TaskState, history: History, children: Sequence[TaskState]) -> Record:
        state = self.state
        digest, tasks = history.visible(task)
        used = [call.tool for task in (*tasks, *children) for call in task.calls.values()]
        offered = [*state.offered, *(name for names in state.found.values() for name in names)]
        tools = filter(None, (self.services.registry.get(name, state) for name in {*used, *offered}))
        writers = {
            tool.name: tool.description
            for tool in tools
            if tool.writes and (tool.name in used or not isinstance(tool, TaskTool))
        }
        given = [*self.given, state.started.principal.id, *(today(task.started) for task in tasks)]
        for started in (task.started for task in tasks):
            given += [message.content for message in started.history]
            given += filter(
                None, [started.added_instructions, started.principal.name, started.principal.email]
            )
        return Record(tasks, children, given, writers, digest)

    async def _unseen(self, record: Record) -> dict[str, Callable[[], Iterator[str]]]:
        unseen: dict[str, Callable[[], Iterator[str]]] = {}
        for task in reversed([*record.tasks, *record.children]):
            for call in task.calls.values():
                if call.handle and _was_summarised(call):
                    with suppress(NotFound):
                        result = await self.services.results.of_call(task.id, call)
                        unseen[call.handle] = partial(_text_of, result)
        return unseen


def _was_summarised(call: CallState) -> bool:
    """A write's large result is left out, since it may echo the arguments."""
    is_data = call.stored is not None and call.stored.kind != "file" and not call.child
    is_echo = call.writes and call.stored is not None and call.stored.kind != "table"
    return is_data and not is_echo and call.outcome is not None and call.outcome.data is None


def _text_of(result: StoredResult) -> Iterator[str]:
    return codecs.iterdecode(result.chunks(), "utf-8")
