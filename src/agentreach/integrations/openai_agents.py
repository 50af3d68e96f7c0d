"""The OpenAI Agents SDK: `agent = with_reach(agent, reach)`."""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from agentreach import extras

extras.require("openai-agents", "The OpenAI Agents adapter")

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelBehaviorError,
    RunContextWrapper,
)
from agents.tool import (
    ToolOriginType,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from agentreach import api
from agentreach.api.app import Who
from agentreach.api.hosted import HostedCall
from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.integrations.guard import Answer, Guard
from agentreach.integrations.handler import AsyncHandler, HandBack, Result, parsed
from agentreach.integrations.openai_turns import TurnHooks, call_in, with_unique_call_ids
from agentreach.reach import Reach

Context = RunContextWrapper[Any]
A = TypeVar("A", bound=Agent[Any])


def with_reach(
    agent: A,
    reach: Reach,
    *,
    principal: Who | Callable[[Context], Who] | None = None,
    session: str | Callable[[Context], str] | None = None,
    tools: Sequence[str] | None = None,
    vision: bool = True,
    **settings: Mapping[str, Any],
) -> A:
    """A copy of the agent, and of those it hands off to, whose tool calls pass through `reach`.

    Each setting of a tool is given by the tool's name, as in `risk={"list_orders": "L0"}`. `principal` and
    `session` may be functions of the `RunContextWrapper`. `tools` names those of `reach` to give the agent.
    """
    guard = Guard(reach, principal, session, tools, settings, vision)
    return _guarded(agent, guard, list(guard.listed), {})


def _guarded(agent: A, guard: Guard, ours: Sequence[str], copies: dict[int, Any]) -> A:
    if isinstance(agent.hooks, TurnHooks):  # it has settings of its own
        return agent
    if known := copies.get(id(agent)):
        return known  # type: ignore[no-any-return]
    own = {tool.name for tool in agent.tools}
    given = [
        _Calls(guard, agent.name, _listed(guard, name), is_own=False) for name in ours if name not in own
    ]
    guarded = agent.clone(
        tools=[*(_guarded_tool(guard, agent, it) for it in agent.tools), *(it.tool() for it in given)],
        hooks=TurnHooks(guard, agent.hooks),
    )
    copies[id(agent)] = guarded
    guarded.model = with_unique_call_ids(guard, agent.model)
    guarded.handoffs = [_guarded_handoff(it, guard, copies) for it in agent.handoffs]

    async def get_mcp_tools(run_context: Context) -> list[Any]:
        found = await type(guarded).get_mcp_tools(guarded, run_context)
        return [_guarded_tool(guard, agent, tool) for tool in found]

    guarded.get_mcp_tools = get_mcp_tools  # type: ignore[method-assign]
    return guarded  # type: ignore[return-value]


def _guarded_handoff(handoff: Any, guard: Guard, copies: dict[int, Any]) -> Any:
    """The next agent gets only those of our tools that read results."""
    guarded = partial(_guarded, guard=guard, ours=list(api.tools.IN_FULL), copies=copies)
    if not isinstance(handoff, Handoff):
        return guarded(handoff)

    async def on_invoke_handoff(context: Context, arguments: str) -> Any:
        return guarded(await handoff.on_invoke_handoff(context, arguments))

    changed = replace(handoff, on_invoke_handoff=on_invoke_handoff)
    # A saved run finds its agent by this reference, and must not find the one without us.
    if isinstance(target := handoff._agent_ref and handoff._agent_ref(), Agent):
        changed._agent_ref = weakref.ref(guarded(target))
    return changed


def _guarded_tool(guard: Guard, agent: Agent[Any], tool: Any) -> Any:
    """A hosted tool runs at the provider. An agent as a tool is a run of its own, with its own pauses."""
    if not isinstance(tool, FunctionTool):
        return tool
    origin = get_function_tool_origin(tool)
    if origin and origin.type is ToolOriginType.AGENT_AS_TOOL:
        return tool
    return _Calls(guard, agent.name, tool, is_own=True).tool()


def _listed(guard: Guard, name: str) -> FunctionTool:
    listed = guard.listed[name]
    return FunctionTool(name, listed.description, listed.parameters, _not_yet, strict_json_schema=False)


class _Calls:
    """Of one tool."""

    def __init__(self, guard: Guard, agent: str, original: FunctionTool, is_own: bool) -> None:
        self._guard = guard
        self._agent = agent
        self._original = original
        self._is_own = is_own
        # The SDK turns an exception into text for the model. We must see it: the write may have happened.
        self._raising = set_function_tool_failure_error_function(copy.copy(original), None)

    def tool(self) -> FunctionTool:
        tool = copy.copy(self._original)
        tool.on_invoke_tool = self._invoke
        tool.needs_approval = self._needs_approval
        tool.timeout_seconds = None  # the pipeline keeps it
        return tool

    async def _needs_approval(self, context: Context, arguments: dict[str, Any], call_id: str) -> bool:
        """The only point at which the SDK can pause, and it comes before the tool's input guardrails."""
        with AsyncHandler(self._original.name, _not_yet) as handler:
            call = await self._call(context, call_id, arguments, handler)
            if await self._guard.opened(partial(self._guard.needs_approval, call, handler)):
                return True
        own = self._original.needs_approval
        return own if isinstance(own, bool) else await own(context, arguments, call_id)

    async def _invoke(self, context: ToolContext[Any], text: str) -> Any:
        arguments = parsed(text.strip() or "{}")
        if not isinstance(arguments, dict):
            return "The arguments are not a JSON object. Correct this and call again."
        errors: list[Exception] = []

        async def invoke(allowed: dict[str, Any]) -> Result:
            try:
                given = text if allowed == arguments else codec.to_text(allowed)
                return _result(await self._raising.on_invoke_tool(context, given))
            except ModelBehaviorError as error:
                if isinstance(error.__cause__, ValueError):  # the arguments were refused
                    raise ToolError(str(error), code="param_error") from None
                raise
            except Exception as error:
                errors.append(error)
                raise

        is_approved = context.is_tool_approved(self._original.qualified_name, context.tool_call_id)
        with AsyncHandler(self._original.name, invoke) as handler:
            call = await self._call(context, context.tool_call_id, arguments, handler)
            answer = Answer("approve") if is_approved else None
            make = partial(self._guard.make, call, handler if self._is_own else None, answer)
            reply = await self._guard.opened(make)
        if errors and not (reply.succeeded or reply.wait or isinstance(errors[-1], ToolError)):
            return await self._as_the_sdk_would(context, errors[-1])
        if reply.images:
            images = (ToolOutputImage(image_url=it.data_url) for it in reply.images)
            return [ToolOutputText(text=reply.text), *images]
        return reply.result.native if reply.result and reply.is_whole else reply.text

    async def _as_the_sdk_would(self, context: ToolContext[Any], error: Exception) -> str:
        told = await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._original, context=context, error=error
        )
        if told is None:
            raise error
        return told

    async def _call(
        self, context: Context, call_id: str, arguments: dict[str, Any], handler: AsyncHandler
    ) -> HostedCall:
        tool = self._original
        call = await call_in(self._guard, context, self._agent, tool.name, call_id, arguments)
        if not self._is_own:
            return call
        own = self._guard.own_tool(
            tool.name, tool.description, tool.params_json_schema, handler, tool.timeout_seconds
        )
        return replace(call, tool=own)


async def _not_yet(*_: Any) -> Any:
    raise HandBack


def _result(native: Any) -> Result:
    """Images and files go to the model as they are, and the journal notes only that there were some."""

    def kept(item: Any) -> Any:
        if isinstance(item, ToolOutputImage | ToolOutputFileContent):
            return f"({item.type})"
        if isinstance(item, dict) and item.get("type") in ("image", "file") and "image_url" in item:
            return f"({item['type']})"
        return item.text if isinstance(item, ToolOutputText) else item

    return Result(native, list(map(kept, native)) if isinstance(native, list) else parsed(kept(native)))
