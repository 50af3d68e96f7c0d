"""The protocol's methods."""

import logging
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from agentreach import api
from agentreach.api.types import StoreError
from agentreach.core.errors import Busy, NotFound, ReachError
from agentreach.core.events import OPEN
from agentreach.core.task_tree import TaskTree
from agentreach.server.a2a import views
from agentreach.server.a2a.history import history
from agentreach.server.a2a.request import A2aRequest
from agentreach.server.a2a.views import ENDED, INLINE_BYTES, State
from agentreach.server.paging import cursor_of, place_of
from agentreach.server.responses import Refusal, retry_after

log = logging.getLogger("agentreach")

_AT_REST = {*ENDED.values(), State.TASK_STATE_INPUT_REQUIRED, State.TASK_STATE_AUTH_REQUIRED}
_STATUSES = {state: status for status, state in ENDED.items()}
_USUAL_PAGE_SIZE = 50


class Handler(RequestHandler):
    def __init__(self, request: A2aRequest) -> None:
        self._request = request
        self._reach = request.reach

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: object) -> types.Task:
        with self._translating():
            tree = await self._received(params)
            if not params.configuration.return_immediately and views.state_of(tree) not in _AT_REST:
                changes = self._request.changes(tree, self._request.request.is_disconnected)
                async for tree in changes:
                    if views.state_of(tree) in _AT_REST:
                        break
            return await self._task(tree, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: object
    ) -> AsyncGenerator[Event]:
        with self._translating():
            tree = await self._received(params)
            yield await self._task(tree, params.configuration)
            async for event in self._updates(tree, until=_AT_REST):
                yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: object
    ) -> AsyncGenerator[Event]:
        with self._translating():
            tree = await self._request.tree(params.id)
            if not tree.root.is_open:
                raise errors.UnsupportedOperationError("This task has ended. Get it instead.")
            yield await self._task(tree)
            async for event in self._updates(tree, until=ENDED.values()):
                yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: object) -> types.Task:
        with self._translating():
            return await self._task(await self._request.tree(params.id), params)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: object) -> types.Task:
        with self._translating():
            await self._request.tree(params.id)
            task = await self._reach.cancel(params.id, principal=self._request.principal)
            if task.status in ("success", "failed"):
                raise errors.TaskNotCancelableError(f"This task had ended, as {task.status}.")
            return await self._task(await self._request.tree(params.id))

    async def on_list_tasks(self, params: types.ListTasksRequest, context: object) -> types.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else _USUAL_PAGE_SIZE
        validate_page_size(size)
        with self._translating():
            places, total = await self._find(params, size + 1)
            tasks = [await self._task(await self._request.tree(it), params, 0) for _, it in places[:size]]
        token = cursor_of(places[size - 1]) if len(places) > size else ""
        return types.ListTasksResponse(tasks=tasks, next_page_token=token, page_size=size, total_size=total)

    async def on_get_extended_agent_card(self, params: object, context: object) -> types.AgentCard:
        return self._request.card()

    async def _no_push(self, params: object, context: object) -> NoReturn:
        raise errors.PushNotificationNotSupportedError("There are none. Subscribe to the task, or poll it.")

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _find(
        self, wanted: types.ListTasksRequest, limit: int
    ) -> tuple[list[api.task_lists.Position], int]:
        since = None
        if wanted.HasField("status_timestamp_after"):
            # Timestamps are shown rounded to a microsecond, and a task must match its own.
            since = wanted.status_timestamp_after.ToMicroseconds() / 1e6 - 1e-6
        ended = _STATUSES.get(wanted.status)
        wants_open = wanted.status and not ended  # only their waits tell open tasks apart
        return await api.task_lists.find_own_roots(
            self._reach,
            self._request.principal,
            session=wanted.context_id,
            statuses=OPEN if wants_open else [ended] if ended else [],
            changed_after=since,
            waits_fit=(lambda kinds: views.open_state(kinds) == wanted.status) if wants_open else None,
            before=place_of(wanted.page_token, api.task_lists.Position),
            limit=limit,
        )

    async def _received(self, params: types.SendMessageRequest) -> TaskTree:
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            await self._no_push(params, None)
        return await self._request.tree(await self._request.receive(params.message))

    async def _task(self, tree: TaskTree, wanted: Any = None, room: int = INLINE_BYTES) -> types.Task:
        validate_history_length(wanted)
        task = types.Task(
            id=tree.root.id,
            context_id=views.context_of(tree.root),
            status=views.status_of(tree),
            artifacts=await self._artifacts(tree, room),
            history=await history(self._reach, tree),
            metadata=views.metadata_of(tree),
        )
        return apply_history_length(task, wanted)

    async def _artifacts(self, tree: TaskTree, room: int = INLINE_BYTES) -> list[types.Artifact]:
        return await views.artifacts_of(self._reach, tree, self._request.base_url, room)

    async def _updates(self, first: TaskTree, until: Collection[State]) -> AsyncGenerator[Event]:
        """The answer comes whole, since the text that a model streams has yet to be checked."""
        if views.state_of(first) in until:
            return
        ids: dict[str, Any] = {"task_id": first.root.id, "context_id": views.context_of(first.root)}
        shown = views.status_of(first)
        async for tree in self._request.changes(first):
            status = views.status_of(tree)
            if (status.state, status.message.parts) == (shown.state, shown.message.parts):
                continue
            for artifact in await self._artifacts(tree):
                yield types.TaskArtifactUpdateEvent(**ids, artifact=artifact, last_chunk=True)
            metadata = views.metadata_of(tree) if status.state in _AT_REST else None
            yield types.TaskStatusUpdateEvent(**ids, status=(shown := status), metadata=metadata)
            if status.state in until:
                return

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Our errors as the protocol's. The SDK would tell the caller the text of any other."""
        try:
            yield
        except errors.A2AError:
            raise
        except NotFound as error:
            raise errors.TaskNotFoundError(str(error)) from None
        except Busy as error:
            raise Refusal(429, "busy", str(error), retry_after(1)) from None
        except Exception as error:
            if isinstance(error, ReachError) and not isinstance(error, StoreError):
                raise errors.InvalidParamsError(str(error)) from None
            log.error("An A2A request failed:\n%s", self._reach.scrubber.trace(error))
            raise errors.InternalError("The server failed. Its log has the cause.") from None
