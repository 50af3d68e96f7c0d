"""Undoing a call is a call of the same tool, held to the same policy, that runs its `undo` hook."""

from dataclasses import replace
from functools import lru_cache

from agentreach.execution.invocation import Invocation, Proceed, StageResult, signature_of
from agentreach.execution.stages.placeholders import refuse_scrubbed_result
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.tools import Tool


@lru_cache(maxsize=1024)
def undoing(tool: Tool) -> Tool:
    """Without what was promised of the handler alone."""
    unset = dict.fromkeys(("returns", "fallback", "reconcile", "summarise", "callback_seconds"))
    hooks = {"preview": tool.undo_preview, "affects": _as_many if tool.undo_preview else tool.affects}
    return replace(tool, idempotent=False, requires=(), **unset, **hooks)  # type: ignore[arg-type]


def _as_many(context: ToolContext) -> int:
    """As the write changed. Its own `affects` would count what a second such write would change."""
    return context.records


async def swap_in_undo(invocation: Invocation, proceed: Proceed) -> StageResult:
    undoes = invocation.call.call.undoes
    hook = invocation.tool.undo
    services = invocation.services
    if undoes and hook:
        task_id, call_id = undoes
        original = (await services.store.load(task_id)).calls[call_id]
        if (signature := signature_of(hook)).takes_any or "result" in signature.names:
            refuse_scrubbed_result(original)
        result = (
            (await services.results.of_call(task_id, original)).as_argument() if original.stored else None
        )
        invocation.arguments.values["result"] = result
        invocation.undone = invocation.tool.signature
        invocation.tool = replace(invocation.tool, handler=hook)
    return await proceed(invocation)
