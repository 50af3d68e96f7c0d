"""SQL over stored results."""

import asyncio
from typing import Annotated

from pydantic import Field

from agentreach.builtins.uploads import as_table
from agentreach.core.errors import NotFound, ToolError
from agentreach.execution.threads import start_thread
from agentreach.registry.task_tools import TaskContext, TaskTool, always, task_tool
from agentreach.results import references
from agentreach.results.reading import Results, StoredResult
from agentreach.toolkit.table import Table

SECONDS = 60
_AT_ONCE = 4  # each may take two gigabytes


def query_tool(results: Results) -> TaskTool:
    async def find(context: TaskContext, handle: str) -> StoredResult | str:
        state = context.writer.state
        if handle == references.PREVIOUS:
            before = state.calls[context.call_id].before()
            handle = (before.handle if before else next(reversed(state.handles), None)) or handle
        try:
            task_id, call = await results.call_with(state, handle)
            result = await results.of_call(task_id, call)
            if call.intent or result.stored.kind != "file":  # only an upload is the requester's to read
                return result
            return await asyncio.wrap_future(
                start_thread(lambda: as_table(result, context, context.scrubber))
            )
        except (NotFound, ToolError) as error:  # which matters only if the query uses it as a table
            return str(error)

    @task_tool(
        always,
        gives_handle=True,
        timeout=SECONDS,
        concurrency=_AT_ONCE,
        receipt={"en": "Worked on earlier results: {result}", "zh": "已对前面的结果做计算：{result}"},
    )
    async def query_result(sql: Annotated[str, Field(max_length=100_000)], context: TaskContext) -> Table:
        """Run DuckDB SQL on results: FROM r1, or FROM r1.items."""
        from agentreach.results.query import run_query
        from agentreach.results.query_names import mentions

        handles = {mention.handle for mention in mentions(sql)}
        found = {handle: await find(context, handle) for handle in handles}
        zone = context.writer.state.started.timezone or "UTC"
        return await asyncio.wrap_future(
            start_thread(lambda: run_query(results.engines, sql, found, zone, context.stopped))
        )

    return query_result
