"""Storing a direct call, unless it is one that we have had before."""

from collections.abc import Mapping
from typing import Any

from agentreach.core.codec import digest
from agentreach.core.events import Call
from agentreach.core.state import session_key
from agentreach.dispatch.intake import Accepted, TaskOptions
from agentreach.runtime import Runtime
from agentreach.server.gateway.visitor import Visitor
from agentreach.store import listing
from agentreach.store.retention import RESEND_SECONDS
from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import Tool


def may_write(tool: Tool) -> bool:
    """An agent is L0 to policy, which judges each of its task's calls instead."""
    return tool.writes or isinstance(tool, AgentTool)


async def accept(
    runtime: Runtime, visitor: Visitor, tool: Tool, arguments: Mapping[str, Any], key: str | None
) -> Accepted:
    intake, store = runtime.intake, runtime.store
    options: TaskOptions = {"session": visitor.session, "idempotency_key": key}
    if key or not isinstance(tool, AgentTool):
        return await intake.call(tool.name, arguments, visitor.principal, options, RESEND_SECONDS)
    plan = [Call("c1", tool.name, arguments=intake.plain(arguments))]
    started = intake.started(tool.name, visitor.principal, options, plan)
    call_key = digest([session_key(started), plan])
    earlier = await store.db.read(lambda tx: listing.latest_identical_call(tx, call_key))
    if earlier and earlier["updated_at"] > started.at - RESEND_SECONDS:
        return Accepted(earlier["id"], False)  # also if it failed, since it may have written first
    return await intake.accept(started, options, call_key=call_key, join_seconds=RESEND_SECONDS)
