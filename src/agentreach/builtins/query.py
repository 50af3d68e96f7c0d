"""SQL over stored results."""

from agentreach.registry.task_tools import TaskTool, task_tool
from agentreach.results.reading import Results


def query_tool(results: Results) -> TaskTool:
    @task_tool(lambda state: False, gives_handle=True, enabled=False)
    async def query_result(sql: str) -> None:
        """SQL over results."""

    return query_result
