"""Tools that turn to a person: for a missing fact, for a right, or to keep what they prefer."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Annotated, Any

from pydantic import Field

from agentreach.context.memory import Memories
from agentreach.core.events import AccessGranted, ToolsFound
from agentreach.core.state import TaskState
from agentreach.registry.registry import Registry
from agentreach.registry.task_tools import (
    Pending,
    TaskContext,
    TaskTool,
    as_tool_error,
    task_tool,
)
from agentreach.store import sessions
from agentreach.toolkit.tools import Tool


@task_tool(
    lambda state: state.started.origin == "user",
    gives_handle=True,
    receipt={
        "en": ["Asked “{question}”, and was told “{result}”"],
        "zh": ["已询问“{question}”，得到的回答是“{result}”"],
    },
)
async def ask_user(question: Annotated[str, Field(min_length=1, max_length=2000)]) -> Any:
    """Ask the user for a missing fact."""
    return Pending("input", question)


def access_tool(registry: Registry) -> TaskTool:
    def closed_to(state: TaskState) -> Iterable[Tool]:
        return registry.closed(state.started.principal) if state.started.tools is None else ()

    def meant(tool: str, context: TaskContext) -> Tool:
        """The model has never seen the tool, so it may only describe it. The approver sees our match."""
        return max(closed_to(context.writer.state), key=lambda candidate: _likeness(tool, candidate))

    async def preview(tool: str, context: TaskContext) -> dict[str, Any]:
        found = meant(tool, context)
        return {
            "grants": found.name,
            "risk": found.risk,
            "description": found.description,
            "for": "this task only",
        }

    @task_tool(
        lambda state: any(closed_to(state)),
        risk="L1",
        idempotent=True,
        confirm_repeats=False,
        needs_approver=True,
        preview=preview,
        affects=lambda: 0,
        receipt={"en": "Got access to {tool} for this task", "zh": "已获准在本任务中使用 {tool}"},
    )
    async def request_access(
        tool: Annotated[str, Field(max_length=200)], reason: str, context: TaskContext
    ) -> str:
        """Ask an approver for a tool that you lack, for this task. Name it, or say what it must do."""
        name = meant(tool, context).name
        context.writer.record(AccessGranted(name))
        context.writer.record(ToolsFound((name,), context.call_id))
        return f"You may now use {name}."

    return request_access


def memory_tools(memories: Memories) -> list[TaskTool]:
    def is_of_use(state: TaskState) -> bool:
        return state.started.origin == "user"

    @task_tool(
        is_of_use,
        risk="L1",
        idempotent=True,
        synopsis="remember(fact): a lasting preference",
        receipt={"en": "Remembered “{fact}”", "zh": "已记住“{fact}”"},
    )
    async def remember(fact: Annotated[str, Field(max_length=500)], context: TaskContext) -> str:
        """Save a lasting need or preference of the user for later tasks. Not for this task's data."""
        state = context.writer.state
        marked = await context.writer.store.db.read(lambda tx: sessions.has_read_outside_text(tx, state))
        with as_tool_error():
            return f"Saved as {(await memories.add(context.principal.id, fact, outside_text=marked)).id}."

    @task_tool(
        is_of_use,
        risk="L1",
        idempotent=True,
        synopsis="forget(memory_id)",
        receipt={"en": "Forgot a remembered fact", "zh": "已删除一条记忆"},
    )
    async def forget(memory_id: Annotated[str, Field(min_length=1)], context: TaskContext) -> str:
        """Delete a remembered fact, by the id in its brackets."""
        with as_tool_error():
            await memories.erase(context.principal.id, memory_id.strip("[]") or memory_id)
        return "Forgotten."

    return [remember, forget]


def _likeness(wanted: str, tool: Tool) -> float:
    wanted = wanted.casefold()
    by_name = SequenceMatcher(None, wanted, tool.name.casefold()).ratio()
    pairs = {wanted[start : start + 2] for start in range(len(wanted) - 1)}
    in_description = sum(pair in tool.description.casefold() for pair in pairs) / (len(pairs) or 1)
    return 2 if by_name == 1 else max(by_name, 0.9 * in_description)
