"""A task together with the tasks of the agents that work for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentreach.core.state import TaskState


@dataclass(frozen=True, slots=True)
class TaskTree:
    root: TaskState
    descendants: Sequence[TaskState] = ()  # parents before their children

    def __iter__(self) -> Iterator[TaskState]:
        return iter((self.root, *self.descendants))
