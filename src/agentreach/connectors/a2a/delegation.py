"""Handing a request to a remote agent, and following the task that it becomes."""

import asyncio
import hashlib
import time
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from a2a import types
from a2a.helpers import get_data_parts, get_message_text, get_text_parts, new_data_part
from pydantic import Field

from agentreach import File, ToolContext, ToolError, UnknownOutcome
from agentreach.connectors.a2a.remote import Remote
from agentreach.connectors.common import excerpt, packed, received_name
from agentreach.i18n import joined, phrase
from agentreach.net.a2a import portable

_UNFINISHED = "It is not done yet. check_agent_task waits for it. Do not send the request again."
_NEXT_MOVES = {
    "input_required": "To answer, call ask_agent with the answer as message, and with this task_id.",
    "auth_required": "It is not done: a person must act on the agent's side. Then use check_agent_task.",
    "submitted": _UNFINISHED,
    "working": _UNFINISHED,
}
_MAX_PAUSE_SECONDS = 2
_SEARCHED_TASKS = 20


class Delegation:
    def __init__(self, remote: Remote, wait_seconds: float) -> None:
        self._remote = remote
        self._wait_seconds = wait_seconds
        # Hashed, since the URL may hold a key.
        self._notebook = f"a2a {hashlib.sha256(remote.card_url.encode()).hexdigest()[:16]}"

    async def ask_agent(
        self,
        message: Annotated[str, Field(min_length=1)],
        context: ToolContext,
        data: dict[str, Any] | list[Any] | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
    ) -> Any:
        """Hand a request to the agent.

        Args:
            message: The whole request, or the answer to its question. It sees nothing of this conversation.
            data: JSON to go with it, or a handle such as $r1.
            task_id: Only to answer its question: the task_id that came with the question.
            context_id: Only to follow up on an earlier result: that result's context_id.
        """
        asking = await self._get(task_id, context) if task_id else None
        sent = types.Message(
            message_id=context.idempotency_key,
            role=types.Role.ROLE_USER,
            parts=[types.Part(text=message), *([] if data is None else [new_data_part(portable(data))])],
            task_id=task_id,
            context_id=asking.context_id if asking else context_id,
        )
        # Its task's id comes back at once, so a connection that breaks during the work loses nothing.
        soon = types.SendMessageConfiguration(return_immediately=True)
        async with self._remote.client(context.credential, writes=context.writes) as client:
            request = types.SendMessageRequest(message=sent, configuration=soon)
            [reply] = [reply async for reply in client.send_message(request)]
        if reply.HasField("message"):
            status = types.TaskStatus(state=types.TaskState.TASK_STATE_COMPLETED, message=reply.message)
            return result_of(types.Task(context_id=reply.message.context_id, status=status), context)
        await self._note(context, reply.task)
        # The reply to an answer may still show the question, if the agent has yet to take it up.
        answered = asking and state_of(asking) == "input_required" and not _holds(asking, context)
        task = await self._followed(reply.task, context, asking.status if asking and answered else None)
        _raise_for_failure(task, context.writes)
        return result_of(task, context)

    async def check_agent_task(self, context: ToolContext, task_id: str | None = None) -> Any:
        """Get another agent's answer to an earlier request, if it was unfinished or its result held none.
        Not for a new request.

        Args:
            task_id: From the earlier result. Without it, the latest request.
        """
        if not (task_id := task_id or self._noted(context)[1]):
            raise ToolError(phrase("a2a.no_task_id"), code="param_error")
        return result_of(await self._followed(await self._get(task_id, context), context), context)

    async def reconcile(
        self, context: ToolContext, task_id: str | None = None, context_id: str | None = None
    ) -> bool | None:
        """A message that is not found may still be on its way, so absence proves nothing."""
        message_id, noted_task = self._noted(context)
        if message_id == context.idempotency_key:
            task: types.Task | None = await self._get(noted_task, context)
        else:
            task = await self._task_with_our_message(context, task_id, context_id)
        if task is None or state_of(task) in ("failed", "canceled"):
            return None
        await self._note(context, task)
        return state_of(task) != "rejected"

    async def _task_with_our_message(
        self, context: ToolContext, task_id: str | None, context_id: str | None
    ) -> types.Task | None:
        if task_id:
            tasks = [await self._get(task_id, context)]
        else:
            latest = types.ListTasksRequest(context_id=context_id, page_size=_SEARCHED_TASKS)
            async with self._remote.client(context.credential) as client:
                tasks = list((await client.list_tasks(latest)).tasks)
        return next((task for task in tasks if _holds(task, context)), None)

    async def _followed(
        self, task: types.Task, context: ToolContext, stale: types.TaskStatus | None = None
    ) -> types.Task:
        """The task once it rests, or as it was last seen when our time is up."""
        deadline = time.monotonic() + self._wait_seconds
        pause = 0.02
        with suppress(TimeoutError):
            while state_of(task) in ("submitted", "working") or task.status == stale:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await asyncio.sleep(pause := min(pause * 2, _MAX_PAUSE_SECONDS))
                    with suppress(ToolError):  # it has the request, so this must not say "nothing happened"
                        task = await self._get(task.id, context)
        return task

    async def _get(self, task_id: str, context: ToolContext) -> types.Task:
        async with self._remote.client(context.credential) as client:
            return await client.get_task(types.GetTaskRequest(id=task_id))

    async def _note(self, context: ToolContext, task: types.Task) -> None:
        await context.note(self._notebook, f"{context.idempotency_key}\n{task.id}")

    def _noted(self, context: ToolContext) -> tuple[str, str]:
        """The latest message that the agent took from this task, and its own task's id."""
        message_id, _, task_id = context.notes.get(self._notebook, "").partition("\n")
        return message_id, task_id


def _holds(task: types.Task, context: ToolContext) -> bool:
    return any(message.message_id == context.idempotency_key for message in task.history)


def _raise_for_failure(task: types.Task, writes: bool) -> None:
    if (state := state_of(task)) in ("failed", "canceled", "rejected"):
        said = excerpt(get_message_text(task.status.message), 800)
        message = joined([phrase(f"a2a.ended.{state}", id=task.id), said])
        if writes and state != "rejected":
            raise UnknownOutcome(phrase("a2a.may_have_worked", problem=message))
        raise ToolError(message, code=f"agent_{state}")


def state_of(task: types.Task) -> str:
    name: str = types.TaskState.Name(task.status.state)
    return name.removeprefix("TASK_STATE_").lower()


def result_of(task: types.Task, context: ToolContext) -> dict[str, Any] | File:
    state = state_of(task)
    groups = [*(it.parts for it in task.artifacts), task.status.message.parts]
    parts = [part for group in groups for part in group]
    data = get_data_parts(parts)
    standing = {
        "state": state,
        "next": _NEXT_MOVES.get(state),
        "task_id": task.id,
        "context_id": task.context_id,
    }
    content: dict[str, Any] = {
        # An artifact that was streamed has a part for each piece of its text.
        "text": "\n".join(filter(None, ("".join(get_text_parts(group)) for group in groups))),
        "data": data[0] if len(data) == 1 else data,
        "links": [part.url for part in parts if part.HasField("url")],  # fetching is another tool's business
    }
    files = [(received_name(it.filename, it.media_type), it.raw) for it in parts if it.HasField("raw")]
    if not files:
        return _filled(standing | content)
    content = _filled(content)
    text = content.get("text", "") if content.keys() <= {"text"} else msgspec.json.encode(content).decode()
    file = packed(files, text, context.scratch() / f".a2a-{context.call_id}")
    file.facts = _filled(standing) | (file.facts or {})
    return file


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [])}
