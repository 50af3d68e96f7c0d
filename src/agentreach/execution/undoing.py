"""Undoing a call is a call of the same tool, held to the same policy, that runs its `undo` hook."""

from dataclasses import replace
from functools import lru_cache

from agentreach.execution.invocation import Invocation, Proceed, Step
from agentreach.toolkit.tools import Tool


@lru_cache(maxsize=1024)
def undoing(tool: Tool) -> Tool:
    """Without what was promised of the handler alone."""
    unset = dict.fromkeys(("returns", "fallback", "reconcile", "summarise", "preview"))
    return replace(tool, idempotent=False, requires=(), **unset)  # type: ignore[arg-type]


async def swap_in_undo(invocation: Invocation, proceed: Proceed) -> Step:
    undone, parent, hook = invocation.call.call.undoes, invocation.state.started.parent, invocation.tool.undo
    if undone and parent and hook:
        services = invocation.services
        original = (await services.store.load(parent)).calls[undone]
        result = (await services.results.of_call(parent, original)).as_argument() if original.stored else None
        invocation.arguments.values["result"] = result
        invocation.tool = replace(invocation.tool, handler=hook)
    return await proceed(invocation)
