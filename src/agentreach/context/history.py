"""The earlier tasks of a session, as far back as its last digest."""

from dataclasses import dataclass, field

from agentreach.core.events import Digest
from agentreach.core.state import TaskState
from agentreach.store import journal, sessions
from agentreach.store.database import Transaction
from agentreach.store.store import Store


@dataclass(slots=True)
class History:
    tasks: list[TaskState] = field(default_factory=list)  # oldest first

    def visible(self, state: TaskState) -> tuple[Digest | None, list[TaskState]]:
        """The newest digest, and the tasks from the one that made it up to `state`."""
        tasks = [*self.tasks, state]
        for position in reversed(range(len(tasks))):
            if digest := _digest_of(tasks[position]):
                return digest, tasks[position:]
        return None, tasks


async def load_history(store: Store, state: TaskState) -> History:
    if state.started.session is None:
        return History()

    def load(tx: Transaction) -> History:
        tasks: list[TaskState] = []
        for task_id in reversed(sessions.earlier_tasks(tx, state, sessions.MAX_HISTORY_TASKS)):
            tasks += journal.load_readable(tx, [task_id])
            if tasks and _digest_of(tasks[-1]):
                break
        return History(tasks[::-1])

    return await store.db.scan(load)


def _digest_of(state: TaskState) -> Digest | None:
    return state.compaction.digest if state.compaction else None
