"""Tools that hold a task until later, without holding a worker."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import Field

from agentreach.core.errors import ToolError
from agentreach.core.views import timestamp
from agentreach.i18n import phrase
from agentreach.registry.task_tools import Pending, TaskContext, always, task_tool

MAX_SECONDS = 366 * 86400


@task_tool(
    always,
    synopsis="wait(seconds or until: ISO time)",
    receipt={
        "en": ["Waited until {until}", "Waited {seconds} s"],
        "zh": ["已等待至 {until}", "已等待 {seconds} 秒"],
    },
)
async def wait(context: TaskContext, seconds: Annotated[float, Field(ge=0)] = 0, until: str = "") -> Any:
    """Pause for some seconds, or until a time such as 2027-03-01T09:00+08:00."""
    now = context.writer.store.clock()
    try:
        deadline = max(now, _moment(until, context.writer.state.started.timezone)) if until else now + seconds
    except (ValueError, OverflowError):
        raise ToolError(phrase("timer.bad_until"), code="param_error") from None
    if bool(until) == bool(seconds) or deadline > now + MAX_SECONDS:
        raise ToolError(phrase("timer.give_one"), code="param_error")
    return Pending("timer", phrase("wait.for_a_time", time=timestamp(deadline)), deadline)


def _moment(text: str, zone: str | None) -> float:
    """A time without an offset is in the task's zone, which is the one that the model was told."""
    time = datetime.fromisoformat(text)
    return (time.replace(tzinfo=ZoneInfo(zone)) if zone and not time.tzinfo else time).timestamp()


@task_tool(lambda state: False, gives_handle=True, outside_text=True)
async def wait_for_callback(seconds: float, context: TaskContext) -> Any:
    """Added after each call of a tool that has `callback_seconds`."""
    job = context.writer.state.calls[context.call_id].before()
    if job is None or job.callback != context.call_id:
        raise ToolError("This is called for you, after a tool that starts an outside job.")
    return Pending(
        "callback", phrase("wait.for_a_job", tool=job.tool), context.writer.store.clock() + seconds
    )


@task_tool(lambda state: False, gives_handle=True, outside_text=True)
async def read_input(context: TaskContext) -> Any:
    """The data that came with the task, such as an event's."""
    return context.writer.state.started.data
