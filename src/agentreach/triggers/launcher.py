"""Starting a trigger's task, once for each cause."""

from dataclasses import dataclass
from typing import Any

from agentreach.core.codec import digest
from agentreach.core.principal import OPERATOR, Principal
from agentreach.dispatch.intake import Accepted, Intake, TaskOptions
from agentreach.dispatch.sequences import Sequences
from agentreach.triggers.definitions import Timing, TriggerTask


@dataclass(frozen=True, slots=True)
class Actor:
    """As whom a trigger's tasks run."""

    trigger: str  # the name that grants go by
    principal: Principal
    author: Principal = OPERATOR  # whose saved sequences it may name
    by_model: bool = False  # a model wrote the request, and nobody confirmed it
    deps: Any = None


@dataclass(frozen=True, slots=True)
class Launcher:
    intake: Intake
    sequences: Sequences

    async def check(self, work: TriggerTask, author: Principal) -> None:
        """Refuse now what could never start."""
        if work.sequence:
            await self.sequences.get(work.sequence, author)
        elif work.agent:
            self.intake.tool_name(work.agent, author)

    async def launch(
        self, work: TriggerTask, actor: Actor, cause: object, data: Any = None, hops: int = 0
    ) -> Accepted:
        key = digest(["trigger", actor.trigger, cause])
        # Even if the work has been edited since.
        if task_id := await self.intake.task_with_key(actor.principal, key):
            return Accepted(task_id, False)
        options: TaskOptions = {
            "origin": "automatic",
            "trigger": actor.trigger,
            "idempotency_key": key,
            "hops": hops,
            "deps": actor.deps,
            "timezone": work.timezone if isinstance(work, Timing) else None,
        }
        if work.sequence:
            return await self.sequences.start(
                work.sequence, work.parameters, actor.principal, options, actor.author
            )
        return await self.intake.request(
            work.task or "",
            actor.principal,
            options | {"agent": work.agent, "data": data, "by_model": actor.by_model},
        )
