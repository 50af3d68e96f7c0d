"""A task of ours in A2A's words."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from a2a import types
from a2a.helpers import new_data_part

from agentreach import api
from agentreach.core import codec
from agentreach.core.errors import NotFound
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import calls_in_order, moment, open_waits, task_view
from agentreach.core.waits import batches
from agentreach.net.a2a import portable
from agentreach.reach import Reach
from agentreach.text import waits as wait_words
from agentreach.text.formats import media_type

State = types.TaskState

INLINE_BYTES = 4 * 1024**2  # of all of a task's files; the rest go as links
ENDED = {
    "success": State.TASK_STATE_COMPLETED,
    "failed": State.TASK_STATE_FAILED,
    "cancelled": State.TASK_STATE_CANCELED,
}


def context_of(task: TaskState) -> str:
    return task.started.session or task.id


def state_of(tree: TaskTree) -> State:
    return ENDED.get(tree.root.status) or open_state({wait.kind for wait in open_waits(tree)})


def open_state(wait_kinds: Collection[str]) -> State:
    if "input" in wait_kinds:
        return State.TASK_STATE_INPUT_REQUIRED
    needs_a_person = any(kind in wait_words.FOR_A_PERSON for kind in wait_kinds)
    return State.TASK_STATE_AUTH_REQUIRED if needs_a_person else State.TASK_STATE_WORKING


def status_of(tree: TaskTree) -> types.TaskStatus:
    root = tree.root
    text = status_text(tree)
    message = message_of(root, f"{root.id}-{sum(task.seq for task in tree)}", parts_of(text))
    return types.TaskStatus(
        state=state_of(tree), message=message if text else None, timestamp=moment(root.updated_at)
    )


def status_text(tree: TaskTree) -> str:
    calls = [call for _, call in calls_in_order(tree)]
    waits = open_waits(tree)
    if ended := tree.root.ended:
        doubts = [wait_words.in_doubt(call.tool) for call in calls if call.in_doubt]
        return " ".join(filter(None, [ended.message, *doubts]))
    if question := next((wait for wait in waits if wait.kind == "input"), None):
        return question.reason
    running = dict.fromkeys(f"Calling {call.tool}." for call in calls if call.running)
    return "\n".join([*map(wait_words.for_a_peer, batches(waits)), *running])


def metadata_of(tree: TaskTree) -> dict[str, Any]:
    task = task_view(*tree).to_json()
    fields = ("receipt", "sources", "unverified", "waits", "error")
    return {field: portable(codec.decode(codec.encode(task[field]))) for field in fields}


def message_of(
    task: TaskState, message_id: str, parts: list[types.Part], role: types.Role = types.Role.ROLE_AGENT
) -> types.Message:
    return types.Message(
        message_id=message_id, task_id=task.id, context_id=context_of(task), role=role, parts=parts
    )


def parts_of(value: Any) -> list[types.Part]:
    if value in (None, ""):
        return []
    return [types.Part(text=value) if isinstance(value, str) else new_data_part(portable(value))]


async def artifacts_of(reach: Reach, tree: TaskTree, base_url: str, room: int) -> list[types.Artifact]:
    """Of a task that has ended: its answer and its files, of which `room` bytes may go inline."""
    if not tree.root.ended:
        return []
    answer = parts_of(tree.root.ended.result)
    artifacts = [types.Artifact(artifact_id="answer", name="answer", parts=answer)] if answer else []
    for task, call in calls_in_order(tree):
        if not (call.stored and call.stored.kind == "file" and call.handle):
            continue
        name = call.stored.name
        handle = call.handle.removeprefix("$")
        url = f"{base_url}/agent/task/{task.id}/results/{handle}"
        part = types.Part(url=url, filename=name, media_type=media_type(name))
        if call.stored.size_bytes <= room:
            room -= call.stored.size_bytes
            with suppress(NotFound):  # a lost file must not hide the task; its link says what happened
                result = await api.results.of_call(reach, task, call)
                part.raw = await asyncio.to_thread(b"".join, result.chunks())
        artifacts.append(types.Artifact(artifact_id=handle, name=name, parts=[part]))
    return artifacts
