"""Trying a tool: a real call to any of its versions, after the calls that it requires."""

from collections.abc import Mapping
from typing import Any

from agentreach.api import tasks
from agentreach.api.app import App
from agentreach.core.errors import ReachError
from agentreach.core.events import Call
from agentreach.core.inputs import to_unaltered_json
from agentreach.core.principal import ADMIN, Principal
from agentreach.core.state import TaskState
from agentreach.dispatch.intake import Accepted, TaskOptions
from agentreach.execution.explain import try_call
from agentreach.i18n import joined, phrase
from agentreach.policy import access
from agentreach.registry.registry import written_for
from agentreach.registry.versions import ToolVersions
from agentreach.toolkit.tools import Tool

_CALL_KEY = "trial"


async def steps(app: App, name: str, version: str | None, principal: Principal) -> list[Tool]:
    """What a trial calls, in order. The last is the tool itself."""
    registry = app.runtime.registry
    await registry.refresh()

    def usable(name: str) -> ToolVersions:
        return registry.versions_of(app.runtime.intake.tool_name(name, principal))

    managed = usable(name)
    if version and version != managed.rollout.stable:
        access.require_role(principal, ADMIN, phrase("purpose.try_version"))
    tool = managed.version(version)
    return [*(usable(it).stable for it in registry.with_prerequisites(tool.requires)), tool]


async def accept(
    app: App, name: str, version: str | None, arguments: Mapping[str, Mapping[str, Any]], options: TaskOptions
) -> Accepted:
    """`arguments` are by tool. Wrong ones are refused before anything runs."""
    principal = tasks.requester(app, options)
    intake = app.runtime.intake
    tools = await steps(app, name, version, principal)
    if unknown := arguments.keys() - {name, *(tool.name for tool in tools)}:
        raise ReachError(phrase("registry.not_required", tool=name, other=min(unknown)[:100]))
    plan: list[Call] = []
    for tool in tools:
        given = to_unaltered_json(arguments.get(name if tool is tools[-1] else tool.name, {}), app.scrubber)
        alone = [written_for(tool, Call("c1", "", arguments=given))]
        state = TaskState("tried", intake.started(tool.name, principal, options, alone))
        verdict = (await try_call(app.runtime.pipeline, state, "c1")).verdict
        if verdict.rule == "param_error":
            raise ReachError(joined([tool.name if len(tools) > 1 else "", verdict.reason], ": "))
        plan.append(written_for(tool, Call(f"c{len(plan) + 1}", "", arguments=given, chained=bool(plan))))
    started = intake.started(" → ".join(tool.name for tool in tools), principal, options, plan)
    # With a call key, a write whose outcome is unknown is remembered, as that of a direct call is.
    call_key = _CALL_KEY if any(tool.may_write for tool in tools) else None
    return await intake.accept(started, options, call_key=call_key)
