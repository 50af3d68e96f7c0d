"""A remote agent's task as one result."""

from typing import Any

import msgspec
from a2a import types
from a2a.helpers import get_data_parts, get_message_text, get_text_parts

from agentreach import File, ToolContext
from agentreach.connectors.common import excerpt
from agentreach.connectors.packing import file_name, packed

_UNFINISHED = "It is not done yet. check_agent_task waits for it. Do not send the request again."
_NEXT_MOVES = {
    "input_required": "To answer, call ask_agent with the answer as message, and with this task_id.",
    "auth_required": "It is not done: a person must act on the agent's side. Then use check_agent_task.",
    "submitted": _UNFINISHED,
    "working": _UNFINISHED,
}


def state_of(task: types.Task) -> str:
    name: str = types.TaskState.Name(task.status.state)
    return name.removeprefix("TASK_STATE_").lower()


def said_in(task: types.Task) -> str:
    return excerpt(get_message_text(task.status.message), 800)


def result_of(task: types.Task, context: ToolContext) -> dict[str, Any] | File:
    state, groups = state_of(task), [*(it.parts for it in task.artifacts), task.status.message.parts]
    parts = [part for group in groups for part in group]
    data = get_data_parts(parts)
    standing = {
        "state": state,
        "next": _NEXT_MOVES.get(state),
        "task_id": task.id,
        "context_id": task.context_id,
    }
    content = {
        # An artifact that was streamed has a part for each piece of its text.
        "text": "\n".join(filter(None, ("".join(get_text_parts(group)) for group in groups))),
        "data": data[0] if len(data) == 1 else data,
        "links": [part.url for part in parts if part.HasField("url")],  # fetching is another tool's business
    }
    if files := [part for part in parts if part.HasField("raw")]:
        return _with_files(files, _filled(standing), _filled(content), context)
    return _filled(standing | content)


def _with_files(
    files: list[types.Part], standing: dict[str, Any], content: dict[str, Any], context: ToolContext
) -> File:
    text = content.get("text", "") if content.keys() <= {"text"} else msgspec.json.encode(content).decode()
    named = [(file_name(part.filename, part.media_type), part.raw) for part in files]
    file = packed(named, text, context.scratch() / f".a2a-{context.call_id}")
    file.facts = standing | (file.facts or {})
    return file


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [])}
