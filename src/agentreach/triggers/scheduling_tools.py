"""Tools with which the model keeps schedules for its user."""

import re
from typing import Any

from agentreach.core.errors import ToolError
from agentreach.core.state import TaskState
from agentreach.registry.task_tools import TaskContext, TaskTool, as_tool_error, request_mentions, task_tool
from agentreach.triggers.schedules import Schedules

_ABOUT_SCHEDULES = re.compile(
    r"\b(schedul\w+|every|each (day|week|month|morning)|daily|weekly|monthly|hourly|tomorrow)\b"
    r"|\b(remind|cron)|每[天日周月年晚隔个]|每小时|定时|定期|明天|下周|提醒",
    re.IGNORECASE,
)


def scheduling_tools(schedules: Schedules) -> list[TaskTool]:
    asks_for_it = request_mentions(_ABOUT_SCHEDULES)

    def is_of_use(state: TaskState) -> bool:
        return state.started.origin == "user" and state.started.tools is None and asks_for_it(state)

    def timing_of(task: str, cron: str, at: str, timezone: str) -> dict[str, Any]:
        return {"task": task, "cron": cron or None, "at": at or None, "timezone": timezone}

    async def preview(task: str, cron: str, at: str, timezone: str) -> dict[str, Any]:
        with as_tool_error():
            return {"next_runs": schedules.preview(**timing_of(task, cron, at, timezone))}

    @task_tool(is_of_use, risk="L2", preview=preview)
    async def create_schedule(
        name: str, task: str, context: TaskContext, cron: str = "", at: str = "", timezone: str = ""
    ) -> Any:
        """Run a request later: on a cron (0 9 * * *) or once at a time, in a timezone (Asia/Shanghai)."""
        if context.ledger.state.started.tools is not None:  # the scheduled task would have every tool
            raise ToolError("An agent cannot make schedules.")
        with as_tool_error():
            made = await schedules.create(
                name, principal=context.principal, **timing_of(task, cron, at, timezone)
            )
        return {"name": made.name, "next_runs": made.next_runs}

    @task_tool(is_of_use)
    async def list_schedules(context: TaskContext) -> Any:
        """List the user's schedules."""
        found = await schedules.list(principal=context.principal)
        return [
            {"name": schedule.name, "next_run": schedule.next_runs[:1]} | schedule.timing
            for schedule in found
        ]

    @task_tool(is_of_use, risk="L2")
    async def delete_schedule(name: str, context: TaskContext) -> None:
        """Delete a schedule."""
        with as_tool_error():
            await schedules.delete(name, principal=context.principal)

    return [create_schedule, list_schedules, delete_schedule]
