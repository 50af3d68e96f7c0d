"""Which tools the model is shown. Within a task the list only grows, at its end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agentreach.agent.finding import MOST_UNROUTED, ToolFinder
from agentreach.context.history import History
from agentreach.core.state import TaskState
from agentreach.models.base import ToolSpec
from agentreach.policy.policy import barred
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry
from agentreach.toolkit.tools import Tool


async def first_tools(
    registry: Registry, finder: ToolFinder, state: TaskState, history: History
) -> list[str]:
    started = state.started
    usable = registry.usable(started.principal)
    if started.tools is not None:
        return [name for name in started.tools if name in usable]
    if len(usable) <= (finder.settings.max_listed_tools or 40):
        return list(usable)
    if state.offered:  # resumed: it has its tools, and find_tools
        return []
    ranked = await finder.find(started.request, started.principal)
    found = [tool.name for tool in ranked]
    # A follow-up such as "and for March?" says too little to route by.
    used = [name for task in history.tasks[-2:] for name in sorted(task.succeeded_tools)][:MOST_UNROUTED]
    wanted = [name for name in (started.force_tool, *found, *used) if name in usable]
    return registry.with_prerequisites(filter(None, wanted))


def builtins_now_of_use(registry: Registry, state: TaskState) -> list[str]:
    return [
        tool.name
        for tool in registry.builtins
        if tool.name not in state.offered and (tool.reads_results or tool.is_of_use(state))
    ]


def specs(registry: Registry, state: TaskState) -> Sequence[ToolSpec]:
    tools = (registry.get(name, state) for name in state.offered)
    return tuple(_spec_of(tool) for tool in tools if tool and not barred(tool, state))


@lru_cache(maxsize=1024)
def _spec_of(tool: Tool) -> ToolSpec:
    name = wire_name(tool.name)
    description = tool.description if name == tool.name else f"{tool.name}: {tool.description}"
    if tool.requires:
        description += f"\nCall {' and '.join(map(wire_name, tool.requires))} first."
    # We refuse unknown fields whether or not every request says so.
    parameters = {k: v for k, v in tool.parameters.items() if (k, v) != ("additionalProperties", False)}
    for field, schema in parameters.get("properties", {}).items():
        if field not in parameters.get("required", ()):
            parameters["properties"] = parameters["properties"] | {field: _without_null(schema)}
    return ToolSpec(name, description, parameters)


def _without_null(schema: Any) -> Any:
    """Leaving the field out says the same as null. The default stays, or small models fill the field in."""
    match schema:
        case {"anyOf": [dict(real), {"type": "null"}], "default": None, **rest}:
            return real | rest | {"default": None}
    return schema
