"""What waits in each queue, and which nodes work on it."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select, update

from agentreach.store import leases
from agentreach.store.database import Query, Transaction
from agentreach.store.nodes import Nodes
from agentreach.store.schema import tasks

DEFAULT_QUEUE_SIZE = 10_000

_running = (tasks.c.app == bindparam("app")) & (tasks.c.status == "running")

_LENGTH = Query(
    select(func.count()).where(
        _running,
        tasks.c.queue == bindparam("queue"),
        tasks.c.owner.is_(None) | (tasks.c.owner == bindparam("node")),
    )
)
_JOIN = Query(update(tasks).where(tasks.c.id == bindparam("task_id")), "queue")
_BY_OWNER = Query(
    select(tasks.c.queue, tasks.c.owner, func.count(), func.min(tasks.c.updated_at))
    .where(_running)
    .group_by(tasks.c.queue, tasks.c.owner)
)


@dataclass(slots=True)
class Backlog:
    """The tasks of a queue that could run, and that no living node has."""

    tasks: int
    since: float


def length(tx: Transaction, app: str, queue: str, node: str) -> int:
    """With the tasks that this node, which does not work on the queue, is about to release to it."""
    return int(tx.scalar(_LENGTH, app=app, queue=queue, node=node))


def join(tx: Transaction, task_id: str, queue: str) -> None:
    tx.run(_JOIN, task_id=task_id, queue=queue)


def backlogs(tx: Transaction, app: str, nodes: Nodes) -> dict[str, Backlog]:
    found: dict[str, Backlog] = {}
    for queue, owner, count, since in tx.all(_BY_OWNER, app=app):
        if owner is None or nodes.life(tx, owner) != "alive":
            backlog = found.setdefault(queue, Backlog(0, since))
            backlog.tasks += count
            backlog.since = min(backlog.since, since)
    return found


def workers(tx: Transaction, app: str, queue: str, nodes: Nodes) -> list[str]:
    return [node for node in leases.holders(tx, _workers_of(app, queue)) if nodes.life(tx, node) == "alive"]


def enlist(tx: Transaction, app: str, queues: Iterable[str], nodes: Nodes) -> None:
    """Say that this node works on the queues, and strike off those that are gone."""
    for name in (_workers_of(app, queue) for queue in queues):
        for node in leases.holders(tx, name):
            if nodes.life(tx, node) == "gone":
                leases.drop(tx, name, node)
        leases.put(tx, name, nodes.own, node=nodes.own)


def _workers_of(app: str, queue: str) -> str:
    return f"workers of {queue} in {app}"
