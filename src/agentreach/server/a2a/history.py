"""A task's messages, as its journal has them."""

from contextlib import suppress
from typing import Any

import msgspec
from a2a import types
from msgspec import Struct

from agentreach import api
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import calls_in_order
from agentreach.reach import Reach
from agentreach.server.a2a.views import message_of, parts_of

_PREFIX = "a2a:"


class GivenAnswer(Struct, frozen=True, omit_defaults=True):
    """What settles a question. With its id in the journal, a repeat of it cannot answer the next one."""

    message_id: str
    answer: str = ""
    data: Any = None


def key_of(message_id: str) -> str:
    """Its idempotency key, and the name of the context that it opens: a repeat must get the same one."""
    return _PREFIX + message_id


async def answers(reach: Reach, tree: TaskTree) -> list[tuple[str, GivenAnswer]]:
    """Each question that was answered, with its answer."""
    found = []
    for task, call in calls_in_order(tree):
        if call.tool == "ask_user" and call.succeeded and call.intent:
            value = (await api.results.of_call(reach, task, call)).value()
            answer = GivenAnswer(f"{task.id}-{call.id}", data=value)  # from another interface
            with suppress(msgspec.ValidationError):
                answer = msgspec.convert(value, GivenAnswer)
            found.append((call.intent.arguments["question"], answer))
    return found


async def history(reach: Reach, tree: TaskTree) -> list[types.Message]:
    root = tree.root
    user = types.Role.ROLE_USER
    messages = [message_of(root, await _request_id(reach, root), parts_of(root.started.request), user)]
    for question, answer in await answers(reach, tree):
        messages += [
            message_of(root, f"{answer.message_id}-question", parts_of(question)),
            message_of(root, answer.message_id, parts_of(answer.answer) + parts_of(answer.data), user),
        ]
    return messages


async def _request_id(reach: Reach, task: TaskState) -> str:
    """The journal keeps a hash of the id. Only the message that opened a context can be told from it."""
    opener = (task.started.session or "").removeprefix(_PREFIX)
    is_first = await api.tasks.id_with_key(reach, key_of(opener), task.started.principal) == task.id
    return opener if is_first else task.id
