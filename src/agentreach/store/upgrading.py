"""Index rows that a store written by 0.1.0 lacks."""

from sqlalchemy import bindparam, select

from agentreach.core.events import CallStarted
from agentreach.store import journal, sessions
from agentreach.store.database import Query, Transaction
from agentreach.store.schema import calls, session_calls, tasks
from agentreach.store.store import Store

_is_indexed = select(session_calls.c.task_id).where(
    session_calls.c.task_id == tasks.c.id, session_calls.c.call_id.startswith("direct ")
)
_has_unknown = select(calls.c.task).where(calls.c.task == tasks.c.number, calls.c.status == "unknown")
_direct = select(tasks.c.id).where(
    tasks.c.app == bindparam("app"),
    tasks.c.call_key.is_not(None),
    tasks.c.session.is_(None) | (tasks.c.session == tasks.c.id),
    ~_is_indexed.exists(),
)
_UNINDEXED = [
    Query(_direct.where(tasks.c.status == "waiting", _has_unknown.exists())),
    Query(_direct.where(tasks.c.status == "running", tasks.c.owner.is_not(None))),
]


async def index_doubtful_calls(store: Store, app: str) -> None:
    """So that a direct write outside a session, whose outcome is unknown, holds back an identical one."""

    def doubtful(tx: Transaction) -> list[tuple[str, CallStarted]]:
        task_ids = [row[0] for query in _UNINDEXED for row in tx.all(query, app=app)]
        return [
            (state.id, call.intent)
            for state in journal.load_readable(tx, task_ids)
            for call in state.calls.values()
            if call.intent and call.may_have_happened
        ]

    def index(tx: Transaction) -> None:
        for task_id, _ in doubtful(tx):
            journal.head(tx, task_id)  # locked, so that none ends before it is read again
        for task_id, intent in doubtful(tx):
            sessions.index_direct(tx, journal.head(tx, task_id), intent)

    if await store.db.read(doubtful):
        await store.db.write(index)
