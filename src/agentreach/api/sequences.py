"""Lists of calls that run with no model. Each principal keeps its own."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from agentreach.api import tasks
from agentreach.api.app import App, Who
from agentreach.core.principal import OPERATOR
from agentreach.core.views import Task
from agentreach.dispatch.intake import Accepted, TaskOptions
from agentreach.dispatch.sequences import SavedSequence


async def accept(
    app: App, sequence: Sequence[Any] | str, parameters: Mapping[str, Any], options: TaskOptions
) -> Accepted:
    return await app.runtime.sequences.start(sequence, parameters, tasks.requester(app, options), options)


async def run(
    app: App,
    sequence: Sequence[Any] | str,
    parameters: Mapping[str, Any] | None = None,
    **options: Unpack[TaskOptions],
) -> Task:
    """Run a list of steps, or a saved sequence by its name, with no model."""
    return await tasks.outcome(app, await accept(app, sequence, parameters or {}, options))


async def save(
    app: App,
    task_id: str,
    name: str,
    parameters: Mapping[str, Any] | None = None,
    *,
    principal: Who = OPERATOR,
) -> SavedSequence:
    """Keep a finished task's calls. `parameters` names the values in them that may vary."""
    state = await tasks.load_to_control(app, task_id, principal, "save")
    return await app.runtime.sequences.save(state, name, parameters or {}, app.principal(principal))


async def find(app: App, *, principal: Who = OPERATOR) -> list[SavedSequence]:
    return await app.runtime.sequences.all(app.principal(principal))


async def get(app: App, name: str, *, principal: Who = OPERATOR) -> SavedSequence:
    return await app.runtime.sequences.get(name, app.principal(principal))


async def delete(app: App, name: str, *, principal: Who = OPERATOR) -> None:
    await app.runtime.sequences.delete(name, app.principal(principal))
