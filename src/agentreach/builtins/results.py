"""Tools for looking into stored results."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from agentreach.core.errors import NotFound
from agentreach.core.views import one_line
from agentreach.registry.task_tools import TaskContext, TaskTool, always, as_tool_error, task_tool
from agentreach.results import references
from agentreach.results.paging import page_of
from agentreach.results.reading import Results

_LISTED = 20


def result_tools(results: Results) -> list[TaskTool]:
    @task_tool(
        always,
        result_policy="decision",
        timeout=30,
        receipt={"en": "Read more of an earlier result", "zh": "已继续读取前面的结果"},
    )
    async def fetch_more(
        handle: str,
        context: TaskContext,
        offset: Annotated[int, Field(ge=0)] = 0,
        limit: Annotated[int, Field(ge=1)] = 5000,
        find: str = "",
    ) -> Any:
        """Page or search a summarised result, such as $r1."""
        reference = references.parse("$" + handle.strip().removeprefix("$")) or references.Reference(handle)
        state = context.writer.state
        if reference.handle == references.PREVIOUS:
            reference = reference._replace(handle=next(reversed(state.handles), reference.handle))
        with as_tool_error("unknown_handle"):
            result = await results.find(state, reference.handle)
        return await asyncio.to_thread(page_of, result, reference, offset, limit, find)

    @task_tool(lambda state: False, result_policy="decision")  # the digest of history tells of it
    async def list_results(context: TaskContext, first: Annotated[int, Field(ge=1)] = 1) -> Any:
        """List twenty earlier results from number `first` on, each with the call that gave it."""
        lines = {}
        for number in range(first, first + _LISTED):
            with suppress(NotFound):
                _, call = await results.call_with(context.writer.state, f"$r{number}")
                lines[call.handle] = one_line(call, 40)
        return lines

    return [fetch_more, list_results]
