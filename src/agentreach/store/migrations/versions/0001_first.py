"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tasks",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("app", Text, nullable=False),
        Column("principal", Text, nullable=False),
        Column("origin", Text, nullable=False),
        Column("session", Text),
        Column("root", Text, nullable=False),
        Column("parent", Text),
        Column("request", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("owner", Text),
        Column("epoch", Integer, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("head", Text, nullable=False),
        Column("idempotency_key", Text),
        Column("call_key", Text),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("pruned_at", Double),
        sqlite_autoincrement=True,
    )
    _index_where_set("tasks_by_call", ["call_key", "number"])
    _index_where_set("tasks_by_key", ["idempotency_key"], unique=True)
    _index_where_set("tasks_by_parent", ["parent"])
    op.create_index("tasks_by_principal", "tasks", ["principal", "number"])
    _index_where_set("tasks_by_session", ["session", "number"])
    op.create_index("tasks_by_status", "tasks", ["app", "status", "number"])
    op.create_table(
        "events",
        Column("task_id", Text, primary_key=True),
        Column("seq", Integer, primary_key=True),
        Column("body", Text, nullable=False),
        Column("hash", Text, nullable=False),
    )
    op.create_table(
        "waits",
        Column("id", Text, primary_key=True),
        Column("app", Text, nullable=False),
        Column("principal", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("opened_at", Double, nullable=False),
        Column("deadline", Double),
        Column("body", Text, nullable=False),
    )
    op.create_index("waits_by_age", "waits", ["app", "opened_at"])
    op.create_index("waits_by_deadline", "waits", ["app", "deadline"])
    op.create_table(
        "results",
        Column("task_id", Text, primary_key=True),
        Column("call_id", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "session_calls",
        Column("task_id", Text, primary_key=True),
        Column("call_id", Text, primary_key=True),
        Column("session", Text, nullable=False),
        Column("handle", Integer),
        Column("tool", Text, nullable=False),
        Column("succeeded", Boolean, nullable=False),
        Column("risk", Text, nullable=False),
        Column("outside_text", Boolean, nullable=False),
        Column("unsettled_effect", Text),
        Column("root", Text),
        Column("effect", Text),
        Column("records", Integer),
        Column("started_at", Double, nullable=False),
    )
    op.create_index("session_calls_by_effect", "session_calls", ["session", "unsettled_effect"])
    op.create_index("session_calls_by_handle", "session_calls", ["session", "handle"])
    op.create_index("session_calls_by_risk", "session_calls", ["session", "risk", "started_at"])
    op.create_index("session_calls_by_root", "session_calls", ["root"])
    op.create_index("session_calls_by_text", "session_calls", ["session", "outside_text"])
    op.create_index("session_calls_by_tool", "session_calls", ["session", "tool"])
    op.create_table(
        "calls",
        Column("task", Integer, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("app", Text, nullable=False),
        Column("principal", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("contract", Text, nullable=False),
        Column("risk", Text),
        Column("status", Text, nullable=False),
        Column("code", Text),
        Column("at", Double, nullable=False),
        Column("seconds", Double),
        Column("diverted", Boolean, nullable=False),
        Column("doubt", Text),
        Column("instead_of", Text),
        sqlite_with_rowid=False,
    )
    op.create_index("calls_by_tool", "calls", ["tool", "task"])
    op.create_table(
        "task_totals",
        Column("app", Text, primary_key=True),
        Column("at", Double, primary_key=True),
        Column("task", Integer, primary_key=True),
        Column("principal", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "documents",
        Column("app", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("body", Text, nullable=False),
    )


def _index_where_set(name: str, columns: list[str], unique: bool = False) -> None:
    where = text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, "tasks", columns, unique=unique, sqlite_where=where, postgresql_where=where)
