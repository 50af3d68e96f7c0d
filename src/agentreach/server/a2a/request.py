"""What one caller may do over A2A. It sees its own tasks alone, whatever its roles."""

import mimetypes
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from a2a import types
from a2a.helpers import get_data_parts, get_message_text
from a2a.utils.errors import ContentTypeNotSupportedError, UnsupportedOperationError
from fastapi import Request

from agentreach import api
from agentreach.api.types import TaskOptions, Upload
from agentreach.core import codec
from agentreach.core.errors import AlreadySettled, ReachError, did_you_mean
from agentreach.core.principal import Principal
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import open_waits
from agentreach.server.a2a import cards
from agentreach.server.a2a.history import GivenAnswer, answers, key_of
from agentreach.server.a2a.views import context_of, status_text
from agentreach.server.auth import bearer_token, caller_of
from agentreach.server.dependencies import service_of
from agentreach.server.guard import base_url
from agentreach.server.responses import Refusal
from agentreach.toolkit.agents import AgentTool

_MAX_ID_CHARACTERS = 200
_ONLY_FILES = "See the attached files."


def _name_of(part: types.Part) -> str:
    return part.filename or f"file{mimetypes.guess_extension(part.media_type) or ''}"


class A2aRequest:
    def __init__(self, request: Request, tools: api.tools.Toolset) -> None:
        self.request = request
        self._service = service_of(request)
        self.reach = self._service.reach
        self.base_url = base_url(request.scope, self._service)
        self.principal = caller_of(request).principal
        self._tools = tools.usable(self.principal)
        name = request.path_params.get("agent")
        self._agent = None if name is None else self._agent_named(name)

    def card(self) -> types.AgentCard:
        if self._agent:
            return cards.agent_card(self.base_url, self._agent)
        return cards.app_card(self.base_url, self._tools)

    async def tree(self, task_id: str) -> TaskTree:
        state = await api.tasks.load(self.reach, task_id, Principal(self.principal.id))
        return await api.tasks.tree(self.reach, state)

    async def receive(self, message: types.Message) -> str:
        """The id of the task that has the message, now or from before."""
        if len(message.message_id) > _MAX_ID_CHARACTERS:
            raise ReachError(f"`messageId` is over {_MAX_ID_CHARACTERS} characters. Use a UUID.")
        if any(part.HasField("url") for part in message.parts):
            raise ContentTypeNotSupportedError("A file is not fetched from a URL. Send its bytes in `raw`.")
        files = [(_name_of(part), part.raw) for part in message.parts if part.HasField("raw")]
        if files and message.task_id:
            raise ContentTypeNotSupportedError("An answer takes no files. Send them without `taskId`.")
        text = get_message_text(message).strip()
        data = get_data_parts(message.parts)
        given = data[0] if len(data) == 1 else data or None
        if not (text or files) and given is None:
            raise ReachError("The message is empty. Give it a text, a data or a file part.")
        if message.task_id:
            await self._answer(message, GivenAnswer(message.message_id, text, given))
            return str(message.task_id)
        return await self._start(message, text, given, files)

    async def changes(
        self, tree: TaskTree, is_gone: Callable[[], Awaitable[bool]] | None = None
    ) -> AsyncIterator[TaskTree]:
        """The tree after each change, until it ends, the caller leaves or the server stops."""
        token = bearer_token(self.request.headers)
        with suppress(Refusal):
            while tree.root.is_open and not (is_gone and await is_gone()):
                has_moved = await api.tasks.until_changed(self.reach, tree, seconds=0.5)
                self._service.check_running()
                if has_moved:
                    await self._service.authenticator.caller(token)  # a stream must not outlive its token
                    yield (tree := await self.tree(tree.root.id))

    async def _start(self, message: types.Message, text: str, data: Any, files: Sequence[Upload]) -> str:
        options: TaskOptions = {
            "principal": self.principal,
            "session": message.context_id or key_of(message.message_id),
            "idempotency_key": key_of(message.message_id),
            "agent": self._agent.name if self._agent else None,
            "data": data if text else None,
            "files": files,
        }
        request = text or (_ONLY_FILES if data is None else codec.to_text(data))
        return (await api.tasks.accept(self.reach, request, options)).task_id

    async def _answer(self, message: types.Message, answer: GivenAnswer) -> None:
        """The one kind of wait that A2A settles is a question."""
        tree = await self.tree(message.task_id)
        if message.context_id not in ("", context_of(tree.root)):
            raise ReachError("That task is in another context. Correct `contextId`, or leave it out.")
        if await self._has_taken(tree, answer):
            return
        question = next((wait for wait in open_waits(tree) if wait.kind == "input"), None)
        if question is None:
            raise UnsupportedOperationError(
                f"This task asks no question, so the message changed nothing. {status_text(tree)} "
                "For a new request in its context, send `contextId` without `taskId`."
            )
        try:
            await self.reach.settle(question.id, "answer", answer, principal=self.principal)
        except AlreadySettled:
            if not await self._has_taken(await self.tree(message.task_id), answer):
                raise

    async def _has_taken(self, tree: TaskTree, answer: GivenAnswer) -> bool:
        return any(given.message_id == answer.message_id for _, given in await answers(self.reach, tree))

    def _agent_named(self, name: str) -> AgentTool:
        agents = {it.name: it for it in self._tools if isinstance(it, AgentTool)}
        if name not in agents:
            raise Refusal(
                404, "not_found", f'No agent "{codec.clip(name, 100)}". {did_you_mean(name, agents)}'
            )
        return agents[name]
