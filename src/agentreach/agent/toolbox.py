"""Which tools the model is shown. Within a task the list only grows, at its end."""

from collections.abc import Iterator, Sequence

from agentreach.agent.finding import MOST_UNROUTED, ToolFinder
from agentreach.context.history import History
from agentreach.core.state import TaskState
from agentreach.models.base import ToolSpec
from agentreach.policy.policy import barred
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry


async def first_tools(
    registry: Registry, finder: ToolFinder, state: TaskState, history: History
) -> list[str]:
    started = state.started
    usable = registry.usable(started.principal)
    if started.tools is not None:
        return [name for name in started.tools if name in usable]
    if len(usable) <= MOST_UNROUTED:
        return list(usable)
    if state.offered:  # resumed: it has its tools, and find_tools
        return []
    found = [tool.name for tool in await finder.find(started.request, started.principal)]
    # A follow-up such as "and for March?" says too little to route by.
    used = [name for task in history.tasks[-2:] for name in sorted(task.succeeded_tools)][:MOST_UNROUTED]
    wanted = [name for name in (started.force_tool, *found, *used) if name in usable]
    return registry.with_prerequisites(filter(None, wanted))


def builtins_now_of_use(registry: Registry, state: TaskState) -> list[str]:
    return [
        tool.name for tool in registry.builtins if tool.name not in state.offered and tool.is_of_use(state)
    ]


def specs(registry: Registry, state: TaskState) -> Sequence[ToolSpec]:
    return tuple(_specs(registry, state))


def _specs(registry: Registry, state: TaskState) -> Iterator[ToolSpec]:
    for name in state.offered:
        tool = registry.get(name, state)
        if tool and not barred(tool, state):
            safe = wire_name(name)
            description = tool.description if safe == name else f"{name}: {tool.description}"
            if tool.requires:
                description += f"\nCall {' and '.join(map(wire_name, tool.requires))} first."
            # We refuse unknown fields whether or not every request says so.
            parameters = {
                k: v for k, v in tool.parameters.items() if (k, v) != ("additionalProperties", False)
            }
            yield ToolSpec(safe, description, parameters)
