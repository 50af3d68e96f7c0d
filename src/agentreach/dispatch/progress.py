"""A task's progress as it happens: its journal, and between the entries the answer's text."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from agentreach.agent.model_turn import OnText
from agentreach.core.events import Event, ModelReplied, TaskEnded
from agentreach.core.progress import Progress, progress_of
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.store import journal
from agentreach.store.store import Store

# The journal has grown to this length; or a piece of text; or None, which takes the text back.
Update = int | str | None


_TEXT = "text"  # the topic. Its items are a task's id, and text, None, or True when the reply is stored
_MAX_CHARACTERS = 1000  # in an item


class ProgressFeed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.always_stream = False  # a server's listeners come after the model is asked
        self._listeners: dict[str, list[asyncio.Queue[Update]]] = defaultdict(list)
        self._text: dict[str, list[str]] = {}  # of replies in the making
        store.watchers.append(self._on_commit)
        store.pubsub.listen(_TEXT, self._on_news)

    def listener(self, task_id: str) -> OnText | None:
        if task_id in self._text:  # from a worker that has died
            self._on_text(task_id, None)
        return partial(self._on_text, task_id) if self.always_stream or task_id in self._listeners else None

    async def follow(
        self, task_id: str, after: int = 0, until: Callable[[TaskState], bool] = lambda state: False
    ) -> AsyncIterator[Progress]:
        """All after event number `after`, with no gap and no repeat, until the task ends.

        `until` can end it sooner: by being true while the task waits, or by raising.
        """
        state = TaskState(task_id, (await self._store.db.read(partial(journal.first_event, task_id=task_id))))
        poll_seconds = self._store.pubsub.poll_seconds
        with self._listening(task_id) as updates:
            text_so_far = "".join(self._text.get(task_id, ()))
            length = None
            unseen = await self._read(state)
            if after < 1:
                yield Progress(1, "task_started", state.started.at, {"task": state.started.request})
            while True:
                # Stop at the last notified event, or the end of a reply would overtake its text.
                for event in unseen if length is None else unseen[: max(0, length - state.seq)]:
                    state.apply(event)
                    has_ended = isinstance(event, TaskEnded)
                    tree = await self._store.with_descendants(state) if has_ended else TaskTree(state)
                    if state.seq > after and (progress := progress_of(tree, event)):
                        yield progress
                if not state.is_open or (until(state) and state.status == "waiting"):
                    return
                if text_so_far:
                    yield self._text_progress(text_so_far)
                text_so_far = ""
                length = None
                with suppress(TimeoutError):  # the task may be in another process
                    while not isinstance(item := await asyncio.wait_for(updates.get(), poll_seconds), int):
                        yield self._text_progress(item)
                    length = item
                unseen = await self._read(state)

    async def _read(self, state: TaskState) -> list[Event]:
        return await self._store.db.read(partial(journal.read, task_id=state.id, after=state.seq))

    def _text_progress(self, text: str | None) -> Progress:
        kind, data = ("text_reset", {}) if text is None else ("text", {"text": text})
        return Progress(None, kind, self._store.clock(), data)

    @contextmanager
    def _listening(self, task_id: str) -> Iterator["asyncio.Queue[Update]"]:
        updates: asyncio.Queue[Update] = asyncio.Queue()
        self._listeners[task_id].append(updates)
        try:
            with self._store.pubsub.listening(task_id, updates.put_nowait):
                yield updates
        finally:
            self._listeners[task_id].remove(updates)
            if not self._listeners[task_id]:
                del self._listeners[task_id]

    def _on_text(self, task_id: str, text: str | None) -> None:
        if text is None:
            self._store.pubsub.publish(_TEXT, [task_id, None])
            return
        for start in range(0, len(text), _MAX_CHARACTERS):
            self._store.pubsub.publish(_TEXT, [task_id, text[start : start + _MAX_CHARACTERS]])

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if state.id in self._text and any(isinstance(event, ModelReplied | TaskEnded) for event in new):
            self._store.pubsub.publish(_TEXT, [state.id, True])

    def _on_news(self, item: list[Any]) -> None:
        task_id, text = item
        if isinstance(text, str):
            self._text.setdefault(task_id, []).append(text)
        else:
            self._text.pop(task_id, None)
        if text is not True:
            for updates in self._listeners.get(task_id, ()):
                updates.put_nowait(text)
