"""Carrying a task on together with its children, through their timers."""

import asyncio

from agentreach.core.clock import seconds_left
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import open_waits
from agentreach.dispatch.dispatcher import Dispatcher
from agentreach.dispatch.waits import Settler
from agentreach.store.store import Store


class TreeRunner:
    def __init__(self, store: Store, dispatcher: Dispatcher, settler: Settler) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._settler = settler

    async def wait(self, task_id: str) -> TaskTree:
        """The task and its descendants, once it has ended or something waits for more than time."""
        while True:
            tree = await self._store.with_descendants(await self.advance(task_id))
            waits = open_waits(tree)
            needs_more_than_time = any(wait.kind != "timer" for wait in waits)
            if needs_more_than_time or not tree.root.is_open or self._dispatcher.is_closing:
                return tree
            await self._sleep(tree, min((wait.deadline or 0 for wait in waits), default=0))

    async def advance(self, task_id: str) -> TaskState:
        """Run whatever can run now, in the task and below it."""
        while True:
            state = await self._dispatcher.wait(task_id)
            if state.status == "waiting":
                state = await self._settler.expire(state)
            awaited = (it for it in state.calls.values() if not it.outcome or it.outcome.code == "cancelled")
            if children := [call.child for call in awaited if call.child]:
                await asyncio.gather(*map(self.advance, children))
                state = await self._store.load(task_id)
            if state.status != "running" or self._dispatcher.is_closing:
                return state

    async def _sleep(self, tree: TaskTree, deadline: float) -> None:
        """Until the deadline, or until someone else has changed one of the tasks or the clock."""
        longest = deadline - self._store.clock()
        while left := seconds_left(deadline, self._store.clock(), longest):
            if self._dispatcher.is_closing or await self._store.until_moved(tree, left):
                return
