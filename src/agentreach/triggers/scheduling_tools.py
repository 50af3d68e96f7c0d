"""Tools with which the model keeps schedules for its user."""

from typing import Any

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ToolError
from agentreach.core.principal import APPROVER
from agentreach.core.state import TaskState
from agentreach.i18n import phrase
from agentreach.registry.task_tools import TaskContext, TaskTool, as_tool_error, task_tool
from agentreach.triggers.needs import Needs, without_wording
from agentreach.triggers.schedules import Schedules

_ADDED = ("writes", "until", "sequence", "parameters", "agent", "missed", "overlap")
_TEXT = {"type": "string"}
_OBJECT = {"type": "object"}
_PARAMETERS = {
    "type": "object",
    "properties": dict.fromkeys(("name", "task", "cron", "at", "timezone", *_ADDED), _TEXT)
    | {"writes": _OBJECT, "parameters": _OBJECT},
    "required": ["name"],
}
# Approvals that wait in a store are bound to this form, and their calls still mean the same.
_FIRST_PARAMETERS = {
    "type": "object",
    "properties": dict.fromkeys(("name", "task", "cron", "at", "timezone"), _TEXT),
    "required": ["name", "task"],
}


def scheduling_tools(schedules: Schedules) -> list[TaskTool]:
    def is_of_use(state: TaskState) -> bool:
        return state.started.origin == "user" and state.started.tools is None

    def timing_of(arguments: dict[str, Any], context: TaskContext) -> dict[str, Any]:
        told = {"timezone": context.writer.state.started.timezone or ""}  # the zone that the model was told
        return told | {
            key: it for key, it in arguments.items() if it and key not in ("name", "writes", "until")
        }

    async def needs_of(arguments: dict[str, Any], context: TaskContext) -> Needs:
        state = context.writer.state
        if state.started.tools is not None:  # the scheduled task would have every tool
            raise ToolError(phrase("schedule.not_by_agent"))
        writes = arguments.get("writes")
        if writes and state.started.plan is None:
            writes = without_wording(writes)
        with as_tool_error():
            timing = timing_of(arguments, context)
            needs = await schedules.needs(
                arguments["name"], context.principal, timing, writes, arguments.get("until") or None
            )
        # What a person was shown stands, unless they edit the grants. An approval of 0.1.0 showed none.
        asked = state.calls[context.call_id].asked
        if asked and all(asked.arguments.get(key) == arguments.get(key) for key in ("writes", "until")):
            shown = asked.preview if isinstance(asked.preview, dict) else {}
            grants = {"next_runs": [], "grants": shown.get("grants", [])}
            return msgspec.structs.replace(needs, grants=msgspec.convert(grants, Needs).grants)
        return needs

    async def preview(context: TaskContext, **arguments: Any) -> dict[str, Any]:
        return {key: it for key, it in codec.as_json(await needs_of(arguments, context)).items() if it}

    async def makes_grants(context: TaskContext, **arguments: Any) -> bool:
        return bool((await needs_of(arguments, context)).grants)

    @task_tool(
        is_of_use,
        risk="L2",
        parameters=_PARAMETERS,
        hashed_parameters=_FIRST_PARAMETERS,
        preview=preview,
        makes_grants=makes_grants,
        receipt={"en": "Created the schedule “{name}”", "zh": "已创建定时任务“{name}”"},
        synopsis="create_schedule(name, task, cron or at: ISO time, writes: {tool:{to:…}})",
    )
    async def create_schedule(context: TaskContext, **arguments: Any) -> Any:
        """Run a request later: on a cron (0 9 * * *) or once at a time, in a timezone (Asia/Shanghai).

        `writes` names each tool that a run must write with, and its fixed arguments, such as the recipient.
        """
        needs = await needs_of(arguments, context)
        state = context.writer.state
        call = state.calls[context.call_id]
        approvers = call.approvers(APPROVER)
        if needs.grants and not approvers:
            raise ToolError(phrase("policy.makes_grants"))
        with as_tool_error():
            made = await schedules.create(
                arguments["name"],
                context.principal,
                timing_of(arguments, context),
                needs.grants,
                granted_by=", ".join(approvers),
                by_model=call.approval is None and (state.started.plan is None or state.started.by_model),
                deps=state.started.deps,
            )
        result: dict[str, Any] = {"name": made.name, "next_runs": made.next_runs}
        if needs.grants:
            return result | {"granted": [it.tool for it in needs.grants], "until": needs.grants[0].until}
        return result | {"note": "It has no grants, so each write of a run waits for an approver."}

    @task_tool(is_of_use, synopsis="list_schedules()")
    async def list_schedules(context: TaskContext) -> Any:
        """List the user's schedules."""
        return [
            {"name": it.name, "next_run": it.next_runs[:1]}
            | ({"held": it.held} if it.held else {})
            | it.timing
            for it in await schedules.list(principal=context.principal)
        ]

    @task_tool(
        is_of_use,
        risk="L2",
        synopsis="delete_schedule(name)",
        receipt={"en": "Deleted the schedule “{name}”", "zh": "已删除定时任务“{name}”"},
    )
    async def delete_schedule(name: str, context: TaskContext) -> None:
        """Delete a schedule."""
        with as_tool_error():
            await schedules.delete(name, principal=context.principal)

    return [create_schedule, list_schedules, delete_schedule]
