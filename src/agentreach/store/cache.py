"""Results of reads, kept until they expire."""

from sqlalchemy import bindparam, delete, insert, select

from agentreach.store.database import Query, Row, Transaction
from agentreach.store.schema import cache

_has_key = cache.c.key == bindparam("key")
_FIND = Query(select(cache.c.task_id, cache.c.body, cache.c.expires_at).where(_has_key))
_DROP = Query(delete(cache).where(_has_key | (cache.c.expires_at <= bindparam("now"))))
_ADD = Query(insert(cache))


def find(tx: Transaction, key: str) -> Row | None:
    return tx.first(_FIND, key=key)


def put(tx: Transaction, key: str, task_id: str, body: bytes, now: float, seconds: float) -> None:
    """It also drops the entries that have expired."""
    tx.run(_DROP, key=key, now=now)
    tx.run(_ADD, key=key, task_id=task_id, expires_at=now + seconds, body=body)
