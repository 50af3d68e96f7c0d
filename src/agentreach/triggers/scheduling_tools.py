"""Tools with which the model keeps schedules for its user."""

from typing import Any

from agentreach.core.errors import ToolError
from agentreach.core.state import TaskState
from agentreach.registry.task_tools import TaskContext, TaskTool, as_tool_error, task_tool
from agentreach.triggers.schedules import Schedules


def scheduling_tools(schedules: Schedules) -> list[TaskTool]:
    def is_of_use(state: TaskState) -> bool:
        return state.started.origin == "user" and state.started.tools is None

    def timing_of(task: str, cron: str, at: str, timezone: str, context: TaskContext) -> dict[str, Any]:
        timezone = timezone or context.writer.state.started.timezone or ""  # the one that the model was told
        return {"task": task, "cron": cron or None, "at": at or None, "timezone": timezone}

    async def preview(task: str, cron: str, at: str, timezone: str, context: TaskContext) -> dict[str, Any]:
        with as_tool_error():
            return {"next_runs": schedules.preview(**timing_of(task, cron, at, timezone, context))}

    synopsis = "create_schedule(name, task, cron or at: ISO time): run a request later"

    @task_tool(is_of_use, risk="L2", preview=preview, synopsis=synopsis)
    async def create_schedule(
        name: str, task: str, context: TaskContext, cron: str = "", at: str = "", timezone: str = ""
    ) -> Any:
        """Run a request later: on a cron (0 9 * * *) or once at a time, in a timezone (Asia/Shanghai)."""
        if context.writer.state.started.tools is not None:  # the scheduled task would have every tool
            raise ToolError("An agent cannot make schedules.")
        with as_tool_error():
            made = await schedules.create(
                name, principal=context.principal, **timing_of(task, cron, at, timezone, context)
            )
        return {"name": made.name, "next_runs": made.next_runs}

    @task_tool(is_of_use, synopsis="list_schedules()")
    async def list_schedules(context: TaskContext) -> Any:
        """List the user's schedules."""
        found = await schedules.list(principal=context.principal)
        return [
            {"name": schedule.name, "next_run": schedule.next_runs[:1]} | schedule.timing
            for schedule in found
        ]

    @task_tool(is_of_use, risk="L2", synopsis="delete_schedule(name)")
    async def delete_schedule(name: str, context: TaskContext) -> None:
        """Delete a schedule."""
        with as_tool_error():
            await schedules.delete(name, principal=context.principal)

    return [create_schedule, list_schedules, delete_schedule]
