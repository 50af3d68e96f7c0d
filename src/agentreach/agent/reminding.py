"""Noticing that the model has answered while an action that the request orders is still untried."""

import re
from collections.abc import Iterable, Sequence

from agentreach.agent.grounding.orders import find_orders
from agentreach.core.state import TaskState
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import TaskTool
from agentreach.toolkit.tools import Tool

_ASKS_OR_DECLINES = re.compile(
    r"(?i)[?？]|\b(?:not|no|cannot|unable|already|instead)\b|n['’]t|[不未没]|无法|无需|已经"
)


def reminder(registry: Registry, family: Sequence[TaskState], answer: str) -> str | None:
    """What to tell a model that has stopped early. None if it may have had a reason to."""
    state = family[0]
    orders = [] if state.started.outside_text else list(find_orders(state.started.request))
    if not orders or _ASKS_OR_DECLINES.search(answer):
        return None
    calls = [call for task in family for call in task.calls.values()]
    if not all(call.outcome and call.succeeded and call.outcome.source != "person" for call in calls):
        return None
    from agentreach.agent.grounding.actions import could_do, is_made_for

    def writers(names: Iterable[str]) -> list[Tool]:
        tools = (registry.get(name, state) for name in dict.fromkeys(names))
        return [tool for tool in tools if tool and tool.writes]

    used = writers(call.tool for call in calls)
    offered = [tool.name for tool in writers(state.offered) if not isinstance(tool, TaskTool)]
    for clause, kind in orders:
        fitting = [name for name in offered if is_made_for(name, kind)]
        if fitting and not any(could_do(tool.name, tool.description, kind) for tool in used):
            name = wire_name(fitting[0]) if len(fitting) == 1 else "the tool for it"
            return f"This is not done yet: {clause}. Call {name} now, unless there is a reason not to."
    return None
