"""One `tools/call`: from the request to a direct call, and from its task to the reply.

A task outlives its request. When the client goes away the call runs on, and a re-send joins it.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from agentreach import api
from agentreach.api.types import Accepted, TaskOptions
from agentreach.core.errors import Conflict, NotFound, ReachError
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import open_waits, readable
from agentreach.core.waits import Wait, batches
from agentreach.reach import Reach
from agentreach.server.mcp import elicitation, files, replies
from agentreach.server.mcp.caller import McpCaller
from agentreach.server.mcp.catalogue import OWN_TOOLS, Catalogue, reach_call_tool, reach_get_result
from agentreach.server.mcp.replies import Replay
from agentreach.toolkit.tools import Tool

IDEMPOTENCY_KEY = "agentreach/idempotencyKey"  # in a request's `_meta`

Reply = types.CallToolResult | types.InputRequiredResult


class Exchange:
    def __init__(
        self, reach: Reach, catalogue: Catalogue, caller: McpCaller, context: ServerRequestContext[Any]
    ) -> None:
        self._reach = reach
        self._catalogue = catalogue
        self._caller = caller
        self._context = context
        self._meta: Mapping[str, Any] = context.meta or {}
        self._reported = 0  # how far into the journal progress has been passed on

    async def answer(self, params: types.CallToolRequestParams) -> Reply:
        await self._catalogue.tools.refresh()
        try:
            if params.request_state is not None:
                return await self._answered(params.request_state, params.input_responses or {})
            if params.name in OWN_TOOLS:
                return await self._own(OWN_TOOLS[params.name], params.arguments or {})
            if found := self._catalogue.find(params.name, self._caller.principal):
                return await self._call(found, params.arguments or {})
        except ReachError as error:
            code = "not_found" if isinstance(error, NotFound) else "request_failed"
            return replies.failure(code, self._reach.scrubber.text(str(error)))
        raise MCPError(types.INVALID_PARAMS, self._no_such_tool(params.name))

    async def _own(self, own: Tool, arguments: dict[str, Any]) -> Reply:
        arguments = own.arguments_schema.converted(arguments)
        if problems := own.arguments_schema.problems(arguments):
            return replies.failure("param_error", "; ".join(problems) + ". Correct this and call again.")
        if own is reach_call_tool:
            return await self._call(self._tool(arguments["name"]), arguments["arguments"])
        if own is reach_get_result:
            return await self._get_result(**own.defaults | arguments)
        return await self._repeat(arguments["ticket"])

    async def _call(self, tool: Tool, arguments: Mapping[str, Any], ticket: str | None = None) -> Reply:
        if not isinstance(key := self._meta.get(IDEMPOTENCY_KEY), str | None):
            raise ReachError(f"`{IDEMPOTENCY_KEY}` must be a string.")
        options: TaskOptions = {
            "principal": self._caller.principal,
            "session": self._caller.session,
            "idempotency_key": f"repeat {ticket}" if ticket else key,
            "by_model": True,
        }
        accepted = await api.tasks.accept_call(
            self._reach, tool.name, arguments, options, may_be_resent=True, awaited=True
        )
        replay: Replay = None if accepted.is_new else "same_key" if key and not ticket else "duplicate"
        return await self._conclude(await self._advance(accepted), replay)

    async def _repeat(self, ticket: str) -> Reply:
        state = await self._caller.own_task(self._reach, replies.task_of_ticket(ticket))
        if state.status != "success":
            raise Conflict(f"That call is {state.status}, and only one that succeeded can be repeated.")
        call = state.turns[0].calls[0].call
        return await self._call(self._tool(call.tool), readable(call.arguments) or {}, ticket)

    async def _get_result(self, task_id: str, wait_seconds: float) -> Reply:
        state = await self._caller.own_task(self._reach, task_id)
        deadline = time.monotonic() + wait_seconds
        tree = await self._advance(state)
        while tree.root.status == "waiting" and not self._question(tree) and time.monotonic() < deadline:
            await api.tasks.until_changed(self._reach, tree, deadline - time.monotonic())
            tree = await self._advance(state)
        return await self._conclude(tree, is_poll=True)

    async def _answered(self, request_state: str, answers: Mapping[str, Any]) -> Reply:
        """The call again, with the person's answer. A wait is settled once, so a state is used once."""
        task_id, *asked = request_state.split(" ")
        state = await self._caller.own_task(self._reach, task_id)
        answer = answers.get(elicitation.INPUT_KEY)
        may_ask = True
        for batch in self._confirmable(await api.tasks.tree(self._reach, state)):
            if [wait.id for wait in batch] == asked and isinstance(answer, types.ElicitResult):
                may_ask = await elicitation.settle(self._reach, batch, answer)
        replay: Replay = "same_key" if state.status == "success" else None
        return await self._conclude(await self._advance(state), replay, may_ask)

    async def _conclude(
        self, tree: TaskTree, replay: Replay = None, may_ask: bool = True, is_poll: bool = False
    ) -> Reply:
        version = self._context.protocol_version
        while may_ask and (question := self._question(tree)):
            batch, text = question
            if version in MODERN_PROTOCOL_VERSIONS:
                return elicitation.input_required(text, " ".join([tree.root.id, *(it.id for it in batch)]))
            may_ask = await elicitation.settle(self._reach, batch, await self._elicit(text))
            tree = await self._advance(tree.root)
            replay = None
        attached = await files.attachments(self._reach, tree.root, version)
        return replies.reply(tree, replay, attached, is_poll)

    def _confirmable(self, tree: TaskTree) -> list[list[Wait]]:
        return batches(wait for wait in open_waits(tree) if elicitation.is_theirs(wait, self._caller))

    def _question(self, tree: TaskTree) -> tuple[list[Wait], str] | None:
        for batch in self._confirmable(tree):
            if text := elicitation.question(batch, self._context):
                return batch, text
        return None

    async def _elicit(self, text: str) -> types.ElicitResult:
        try:
            return await self._context.session.elicit_form(text, elicitation.FORM, self._context.request_id)
        except (MCPError, ValueError):  # the client could not ask, or its answer makes no sense
            return types.ElicitResult(action="cancel")

    async def _advance(self, task: Accepted | TaskState) -> TaskTree:
        """Until the task ends or waits."""
        reporter = asyncio.create_task(self._report(task)) if "progress_token" in self._meta else None
        try:
            tree = await api.tasks.advance(self._reach, task)
            if reporter and tree.root.status != "running":
                await reporter  # no progress may follow the reply
        finally:
            if reporter:
                reporter.cancel()
        return tree

    async def _report(self, task: Accepted | TaskState) -> None:
        async for progress in api.tasks.follow(self._reach, task, self._reported, until=lambda _: True):
            if progress.id and progress.type in ("call_progressed", "attempt_failed"):
                self._reported = progress.id
                await self._context.session.report_progress(progress.id, None, progress.data["message"])

    def _tool(self, name: str) -> Tool:
        if found := self._catalogue.find(name, self._caller.principal):
            return found
        raise NotFound(self._no_such_tool(name))

    def _no_such_tool(self, name: str) -> str:
        return self._catalogue.tools.no_such_tool(name, self._caller.principal)
