"""Notifications that reach every node, by LISTEN and NOTIFY.

It is sent after its commit and not in it, since PostgreSQL lets only one notifying transaction commit at
a time.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import sql
from sqlalchemy import bindparam, func, select

from agentreach.core import codec
from agentreach.store.database import Query, StoreError, Transaction
from agentreach.store.postgres.server import Server
from agentreach.store.pubsub import PubSub

_NOTIFY = Query(select(func.pg_notify(bindparam("channel"), bindparam("payload"))))
_MAX_BYTES = 7900  # in one notification
_GATHERING_SECONDS = 0.02  # after sending, so that a busy node sends few


class PostgresPubSub(PubSub):
    poll_seconds = 2

    def __init__(
        self, server: Server, channel: str, read: Callable[[Callable[[Transaction], None]], Awaitable[None]]
    ) -> None:
        super().__init__()
        self._server = server
        self._channel = channel
        self._read = read
        self._sender = secrets.token_hex(4)
        self._unsent: list[bytes] = []
        self._sending: asyncio.Task[None] | None = None
        self._listening = asyncio.create_task(self._listen())

    def publish(self, topic: str, item: Any = None) -> None:
        super().publish(topic, item)
        self._unsent.append(codec.encode([topic, item]))
        if not self._listening.done():
            self._sending = self._sending or asyncio.create_task(self._send())

    async def close(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening, *filter(None, [self._sending])])

    async def _send(self) -> None:
        while self._unsent:
            payloads = list(_payloads(self._unsent))
            self._unsent = []

            def notify(tx: Transaction, payloads: list[str] = payloads) -> None:
                for payload in payloads:
                    tx.all(_NOTIFY, channel=self._channel, payload=self._sender + payload)

            with suppress(StoreError):
                await self._read(notify)
            await asyncio.sleep(0 if self._listening.done() else _GATHERING_SECONDS)
        self._sending = None

    async def _listen(self) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(self._server.conninfo) as connection:
                    await self._server.configure(connection)
                    await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._channel)))
                    async for notice in connection.notifies():
                        if not notice.payload.startswith(self._sender):
                            for topic, item in codec.decode(notice.payload[len(self._sender) :].encode()):
                                super().publish(topic, item)
            await asyncio.sleep(0.5)


def _payloads(items: list[bytes]) -> Iterator[str]:
    gathered: list[bytes] = []
    size = 0
    for item in (item for item in items if len(item) < _MAX_BYTES):
        if size + len(item) > _MAX_BYTES:
            yield f"[{b','.join(gathered).decode()}]"
            gathered = []
            size = 0
        gathered.append(item)
        size += len(item) + 1
    yield f"[{b','.join(gathered).decode()}]"
