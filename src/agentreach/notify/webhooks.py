"""Completion webhooks, signed per Standard Webhooks.

Each attempt takes a lease in the outbox first, for longer than the attempt can last.
"""

import asyncio
import base64
import hashlib
import hmac
import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.clock import seconds_left
from agentreach.core.errors import ConfigError, NotFound, ReachError, ToolError
from agentreach.core.events import Event, TaskEnded
from agentreach.core.masking import Scrubber
from agentreach.core.state import TaskState
from agentreach.core.views import task_view, timestamp
from agentreach.dispatch.background import BackgroundJobs
from agentreach.notify.sender import RETRY_SECONDS, Sender
from agentreach.notify.settings import WebhookSettings, signing_key
from agentreach.store.database import Transaction
from agentreach.store.outbox import Delivery, Outbox
from agentreach.store.store import Store

if TYPE_CHECKING:
    import aiohttp

log = logging.getLogger("agentreach")

MAX_IN_FLIGHT = 32
_TIMEOUT_SECONDS = 15
_LEASE_SECONDS = _TIMEOUT_SECONDS + 5
_CLOSING_SECONDS = 5


class Webhooks(Sender):
    def __init__(self, store: Store, app: str, scrubber: Scrubber) -> None:
        super().__init__(store)
        self._scrubber = scrubber
        self._outbox = Outbox(app)
        self._is_configured = self._has_started = False
        self._job = BackgroundJobs({"Sending webhooks": self.run}, scrubber)
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)

    def configure(self, settings: WebhookSettings) -> None:
        from agentreach.net.hosts import Hosts

        self._scrubber.learn(settings.secret.get_secret_value().removeprefix("whsec_"))
        self._key = signing_key(settings.secret)
        try:
            self._hosts = Hosts(settings.hosts, secret=True)
        except ValueError as error:
            raise ConfigError(f"server.webhooks: {error}") from None
        self._is_configured = True

    def check(self, url: str) -> None:
        """Refuse now what could never be sent."""
        if not self._is_configured:
            raise ReachError("Webhooks are off. Set `hosts` and `secret` under [server.webhooks].")
        try:
            self._hosts.admit(url)
        except ToolError:
            raise ReachError(
                f"`webhook` must be a full URL, with no user name, at one of: {self._hosts}. "
                "`hosts` under [server.webhooks] lists them."
            ) from None

    async def delivery(self, task_id: str) -> Delivery | None:
        return await self._store.db.read(lambda tx: self._outbox.find(tx, task_id))

    def is_news(self, state: TaskState, event: Event) -> bool:
        return isinstance(event, TaskEnded) and state.started.webhook is not None

    def wake(self) -> None:
        """Also starts sending, since a program that only runs a task may be the only one on its store."""
        if self._is_configured:
            self._has_started = True
            self._job.start()
            super().wake()

    async def send_due(self) -> None:
        """In the background, so that a slow receiver does not hold up the others."""
        for task_id, delivery in (await self._store.db.scan(self._outbox.pending)).items():
            if self._is_due(delivery) and task_id not in self._attempts:
                self._attempts[task_id] = asyncio.create_task(self._attempt_in_turn(task_id))

    async def close(self) -> None:
        """What is due gets a moment to go out. The rest stays in the outbox."""
        if not self._has_started:
            return
        self._is_configured = False  # so that nothing wakes us again
        await self._job.stop()
        try:
            await self.send_due()
        except ReachError as error:
            log.error("Webhooks are left for the next start: %s", error)
        if attempts := list(self._attempts.values()):
            for late in (await asyncio.wait(attempts, timeout=_CLOSING_SECONDS))[1]:
                late.cancel()
            await asyncio.wait(attempts)
        if "_session" in self.__dict__:
            await self._session.close()

    @cached_property
    def _session(self) -> "aiohttp.ClientSession":
        import aiohttp

        from agentreach.net.sessions import open_session

        return open_session(aiohttp.ClientTimeout(_TIMEOUT_SECONDS))

    def _is_due(self, delivery: Delivery) -> bool:
        longest = max([_LEASE_SECONDS, *RETRY_SECONDS[: delivery.attempts]])
        return delivery.status == "pending" and not seconds_left(
            delivery.due_at, self._store.clock(), longest
        )

    async def _attempt_in_turn(self, task_id: str) -> None:
        try:
            async with self._slots:
                await self._attempt(task_id)
        except Exception:  # the lease lapses, and the next look brings it back
            log.exception("The webhook of task %s could not be tried.", task_id)
        finally:
            del self._attempts[task_id]

    async def _attempt(self, task_id: str) -> None:
        def lease(tx: Transaction) -> Delivery | None:
            delivery = self._outbox.find(tx, task_id)
            if delivery is None or not self._is_due(delivery):
                return None
            lapses_at = self._store.clock() + _LEASE_SECONDS
            delivery = replace(delivery, attempts=delivery.attempts + 1, due_at=lapses_at)
            self._outbox.put(tx, task_id, delivery)
            return delivery

        if leased := await self._store.db.write(lease):
            after = await self._tried(task_id, leased)
            await self._store.db.write(lambda tx: self._outbox.put(tx, task_id, after))
            if after.status == "failed":
                log.warning("Gave up the webhook of task %s: %s", task_id, after.last_error)

    async def _tried(self, task_id: str, delivery: Delivery) -> Delivery:
        import aiohttp

        is_final = False
        try:
            status = await self._post(await self._store.load(task_id))
            if 200 <= status < 300:
                return replace(delivery, status="delivered", last_error=None)
            error = f"The receiver answered {status}."
            is_final = status == 410
        except (aiohttp.ClientError, TimeoutError, ValueError) as failure:
            error = f"No answer: {type(failure).__name__}."
        except ToolError:
            error = "Its host is not among `hosts`."
        except NotFound:
            error = "The task was pruned."
            is_final = True
        if is_final or delivery.attempts > len(RETRY_SECONDS):
            return replace(delivery, status="failed", last_error=error)
        return replace(
            delivery, last_error=error, due_at=self._store.clock() + RETRY_SECONDS[delivery.attempts - 1]
        )

    async def _post(self, state: TaskState) -> int:
        url = self._hosts.admit(state.started.webhook or "")
        task = task_view(*await self._store.with_descendants(state)).to_json()
        body = codec.encode({"type": "task.ended", "timestamp": timestamp(state.updated_at), "data": task})
        message_id = f"msg_{state.id}"
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{message_id}.{now}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": now,
            "webhook-signature": "v1," + base64.b64encode(signature).decode(),
        }
        async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            return response.status
