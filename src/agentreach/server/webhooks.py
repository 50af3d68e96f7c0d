"""Completion webhooks, signed per Standard Webhooks and delivered at least once.

A delivery is stored before its task is acknowledged. Any serving process may send it: each attempt
is claimed in the store first, for longer than the attempt can take.
"""

import asyncio
import base64
import hashlib
import hmac
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import bindparam, select

from agentreach.core import codec
from agentreach.core.errors import ConfigError, NotFound, ReachError, ToolError
from agentreach.core.events import OPEN, Event, TaskEnded
from agentreach.core.state import TaskState
from agentreach.core.views import task_view, timestamp
from agentreach.runtime import Runtime
from agentreach.server.settings import WebhookSettings, signing_key
from agentreach.store import journal
from agentreach.store.database import Query, Transaction
from agentreach.store.documents import Documents
from agentreach.store.schema import documents, tasks

if TYPE_CHECKING:
    import aiohttp

log = logging.getLogger("agentreach")

SWEEP_SECONDS = 5.0  # how soon we notice a retry that is due, or a task that ended in another process
RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000, 36_000)
_TIMEOUT_SECONDS = 15
_SENDERS = 32
_KIND = "webhook"

_OF_ENDED_TASKS = Query(
    select(documents.c.key)
    .join(tasks, tasks.c.id == documents.c.key)
    .where(documents.c.app == bindparam("app"), documents.c.kind == _KIND, documents.c.owner == "pending")
    .where(*(tasks.c.status != status for status in OPEN))
)


class Delivery(Struct, frozen=True):
    """Its document is keyed by the task's id, and owned by "pending" or "done". The journal has the URL."""

    status: Literal["pending", "delivered", "failed"] = "pending"
    attempts: int = 0
    last_error: str | None = None
    due_at: float = 0


class Webhooks:
    def __init__(self, runtime: Runtime, settings: WebhookSettings | None) -> None:
        self._store, self._app, self._settings = runtime.store, runtime.settings.app, settings
        self._documents = Documents(self._app, _KIND, Delivery)
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()
        if settings:
            from agentreach.connectors.http.hosts import Hosts

            runtime.scrubber.learn(settings.secret.get_secret_value().removeprefix("whsec_"))
            self._key = signing_key(settings.secret)
            try:
                self._hosts = Hosts(settings.hosts, secret=True)
            except ValueError as error:
                raise ConfigError(f"server.webhooks: {error}") from None

    def check(self, url: str) -> None:
        if self._settings is None:
            raise ReachError("Webhooks are off. Set `hosts` and `secret` under [server.webhooks].")
        try:
            self._hosts.admit(url)
        except ToolError:
            raise ReachError(
                f"`webhook` must be a full URL, with no user name, at one of: {self._hosts}. "
                "`hosts` under [server.webhooks] lists them."
            ) from None

    async def expect(self, task_id: str) -> None:
        """Also for a repeated request, whose first try may have crashed before it got here."""

        def put(tx: Transaction) -> bool:
            if not journal.first_event(tx, task_id).webhook or self._find(tx, task_id):
                return False
            self._documents.put(tx, task_id, Delivery(), "pending")
            return journal.head(tx, task_id)["status"] not in OPEN

        with suppress(NotFound):  # a repeat of a task that is pruned
            if await self._store.db.write(put):
                self._enqueue(task_id)

    async def delivery(self, task_id: str) -> Delivery | None:
        return await self._store.db.read(lambda tx: self._find(tx, task_id))

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        if self._settings is None:
            yield
            return
        import aiohttp

        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
            jobs = [self._sweep_for_ever(), *(self._send_for_ever(session) for _ in range(_SENDERS))]
            running = [asyncio.create_task(job) for job in jobs]
            self._store.watchers.append(self._on_commit)
            try:
                yield
            finally:
                self._store.watchers.remove(self._on_commit)
                for job in running:
                    job.cancel()
                await asyncio.wait(running)

    def _find(self, tx: Transaction, task_id: str) -> Delivery | None:
        return self._documents.get(tx, task_id, "pending") or self._documents.get(tx, task_id, "done")

    def _due(self, tx: Transaction, task_id: str) -> Delivery | None:
        delivery = self._documents.get(tx, task_id, "pending")
        return delivery if delivery and delivery.due_at <= self._store.clock() else None

    def _on_commit(self, state: TaskState, new: Sequence[Event]) -> None:
        if state.started.webhook and any(isinstance(event, TaskEnded) for event in new):
            self._enqueue(state.id)

    def _enqueue(self, task_id: str) -> None:
        if task_id not in self._queued:
            self._queued.add(task_id)
            self._queue.put_nowait(task_id)

    async def _sweep_for_ever(self) -> None:
        def due(tx: Transaction) -> list[str]:
            return [row[0] for row in tx.all(_OF_ENDED_TASKS, app=self._app) if self._due(tx, row[0])]

        while True:
            with suppress(ReachError):  # a failing store shows in the tasks' own errors
                for task_id in await self._store.db.scan(due):
                    self._enqueue(task_id)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _send_for_ever(self, session: "aiohttp.ClientSession") -> None:
        while True:
            self._queued.discard(task_id := await self._queue.get())
            try:
                await self._attempt(session, task_id)
            except Exception:  # the claim lapses, and the sweep brings it back
                log.exception("The webhook of task %s could not be tried.", task_id)

    async def _attempt(self, session: "aiohttp.ClientSession", task_id: str) -> None:
        def claim(tx: Transaction) -> Delivery | None:
            if delivery := self._due(tx, task_id):
                lapses_at = self._store.clock() + _TIMEOUT_SECONDS + 5
                delivery = replace(delivery, attempts=delivery.attempts + 1, due_at=lapses_at)
                self._documents.put(tx, task_id, delivery, "pending")
            return delivery

        def record(tx: Transaction) -> None:
            self._documents.delete(tx, task_id, "pending")
            self._documents.put(tx, task_id, after, "pending" if after.status == "pending" else "done")

        if claimed := await self._store.db.write(claim):
            after = await self._tried(session, task_id, claimed)
            await self._store.db.write(record)
            if after.status == "failed":
                log.warning("Gave up the webhook of task %s: %s", task_id, after.last_error)

    async def _tried(self, session: "aiohttp.ClientSession", task_id: str, delivery: Delivery) -> Delivery:
        import aiohttp

        try:
            status = await self._post(session, await self._store.load(task_id))
            if 200 <= status < 300:
                return replace(delivery, status="delivered", last_error=None)
            error, is_final = f"The receiver answered {status}.", status == 410
        except (aiohttp.ClientError, TimeoutError, ValueError) as failure:
            error, is_final = f"No answer: {type(failure).__name__}.", False
        except ToolError:
            error, is_final = "Its host is no longer among `hosts`.", False
        except NotFound:
            error, is_final = "The task was pruned.", True
        if is_final or delivery.attempts > len(RETRY_SECONDS):
            return replace(delivery, status="failed", last_error=error)
        return replace(
            delivery, last_error=error, due_at=self._store.clock() + RETRY_SECONDS[delivery.attempts - 1]
        )

    async def _post(self, session: "aiohttp.ClientSession", state: TaskState) -> int:
        url = self._hosts.admit(state.started.webhook or "")
        task = task_view(*await self._store.with_descendants(state)).to_json()
        body = codec.encode({"type": "task.ended", "timestamp": timestamp(state.updated_at), "data": task})
        message_id, now = f"msg_{state.id}", str(int(time.time()))
        signature = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": now,
            "webhook-signature": "v1," + base64.b64encode(signature).decode(),
        }
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            return response.status
