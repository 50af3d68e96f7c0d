"""Tools with which the model widens or lines up its own work."""

from typing import Annotated, Any

from pydantic import Field

from agentreach.core.codec import clip
from agentreach.core.errors import ToolError
from agentreach.core.events import Call, CallsAdded, ToolsFound
from agentreach.core.sequences import parse_steps
from agentreach.registry.names import wire_name
from agentreach.registry.registry import Registry, written_for
from agentreach.registry.task_tools import FIND_TOOLS, TaskContext, TaskTool, always, as_tool_error, task_tool
from agentreach.routing.finder import ToolFinder

_STEP = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": ["call_tool"]},
        "tool_name": {"type": "string"},
        "parameters": {"type": "object"},
    },
    "required": ["tool_name", "parameters"],
}
_NAMED_CALL = {
    "type": "object",
    # Gemini leaves an object empty unless its schema allows further fields.
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
    "required": ["name"],
}


@task_tool(always, parameters=_NAMED_CALL)
async def reach_call_tool(**_: Any) -> None:
    """Call a found tool, or one of these:"""
    # `agent.model_turn` has turned each well-formed call into one of the tool that it names.
    example = '{"name": "wait", "arguments": {"seconds": 5}}'
    raise ToolError(f"Give another tool's name and its arguments, as in {example}.", code="param_error")


def search_tool(registry: Registry, finder: ToolFinder) -> TaskTool:
    @task_tool(
        lambda state: FIND_TOOLS in state.offered,
        result_policy="decision",
        timeout=600,
        receipt={"en": "Looked for a tool: “{query}”", "zh": "已查找工具：“{query}”"},
    )
    async def find_tools(query: Annotated[str, Field(min_length=1)], context: TaskContext) -> Any:
        """Search for more tools, when none that you have fits. Say in a few words what it must do."""
        found = (await finder.explain(query, context.principal)).tools
        if not any(it.fits for it in found):
            return "No tool fits. Search once more in other words, or say that it cannot be done."
        state = context.writer.state
        usable = registry.usable(context.principal)
        names = registry.with_prerequisites(it.name for it in found)
        tools = [usable[name] for name in names if name in usable]
        if state.started.plan is not None:
            return {it.name: {"description": it.description, "parameters": it.parameters} for it in tools}
        if any(tool.name not in state.offered for tool in tools):
            context.writer.record(ToolsFound(tuple(tool.name for tool in tools), context.call_id))
        return {wire_name(tool.name): clip(tool.description, 160) for tool in tools}

    return find_tools


def sequence_tool(registry: Registry, offered: bool) -> TaskTool:
    parameters = {
        "type": "object",
        "properties": {"steps": {"type": "array", "items": _STEP}},
        "required": ["steps"],
    }

    @task_tool(lambda state: offered, parameters=parameters)
    async def run_sequence(steps: list[Any], context: TaskContext) -> None:
        """Run calls in order, when none needs your look at the result before it.

        "$REF_TO_PREV" as a parameter is the previous step's result. Stops at the first failure.
        """
        state = context.writer.state
        calls = []
        if any(call.part_of is state.calls[context.call_id] for call in state.calls.values()):
            return  # a crash came between adding the steps and our own outcome
        with as_tool_error("param_error"):
            parsed = parse_steps(steps)
        for offset, step in enumerate(parsed):
            tool = registry.get(step.tool_name, state)
            if tool is None or tool.name == "run_sequence":  # refused whole, while nothing has run
                raise ToolError(registry.no_such_tool(step.tool_name, context.principal), code="unknown_tool")
            calls.append(
                written_for(
                    tool, Call(state.next_call_id(offset), "", arguments=step.parameters, chained=True)
                )
            )
        context.writer.record(CallsAdded(context.call_id, tuple(calls)))

    return run_sequence
