"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

from agentreach.store.schema import Name, Number

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tasks",
        Column("number", Number, primary_key=True, autoincrement=False),
        Column("id", Name, nullable=False, unique=True),
        Column("app", Name, nullable=False),
        Column("principal", Name, nullable=False),
        Column("origin", Name, nullable=False),
        Column("session", Name),
        Column("root", Name, nullable=False),
        Column("parent", Name),
        Column("request", Name, nullable=False),
        Column("status", Name, nullable=False),
        Column("owner", Name),
        Column("epoch", Integer, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("head", Text, nullable=False),
        Column("idempotency_key", Name),
        Column("call_key", Name),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("pruned_at", Double),
    )
    _index_where_set("tasks_by_call", ["call_key", "number"])
    _index_where_set("tasks_by_key", ["idempotency_key"], unique=True)
    _index_where_set("tasks_by_parent", ["parent"])
    op.create_index("tasks_by_principal", "tasks", ["principal", "number"])
    _index_where_set("tasks_by_session", ["session", "number"])
    op.create_index("tasks_by_status", "tasks", ["app", "status", "number"])
    op.create_table(
        "events",
        Column("task_id", Name, primary_key=True),
        Column("seq", Integer, primary_key=True),
        Column("body", Text, nullable=False),
        Column("hash", Text, nullable=False),
    )
    op.create_table(
        "waits",
        Column("id", Name, primary_key=True),
        Column("app", Name, nullable=False),
        Column("principal", Name, nullable=False),
        Column("kind", Name, nullable=False),
        Column("opened_at", Double, nullable=False),
        Column("deadline", Double),
        Column("body", Text, nullable=False),
    )
    op.create_index("waits_by_age", "waits", ["app", "opened_at"])
    op.create_index("waits_by_deadline", "waits", ["app", "deadline"])
    op.create_table(
        "results",
        Column("task_id", Name, primary_key=True),
        Column("call_id", Name, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "session_calls",
        Column("task_id", Name, primary_key=True),
        Column("call_id", Name, primary_key=True),
        Column("session", Name, nullable=False),
        Column("handle", Integer),
        Column("tool", Name, nullable=False),
        Column("succeeded", Boolean, nullable=False),
        Column("risk", Name, nullable=False),
        Column("outside_text", Boolean, nullable=False),
        Column("unsettled_effect", Name),
        Column("root", Name),
        Column("effect", Name),
        Column("records", Number),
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
        Column("task", Number, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("app", Name, nullable=False),
        Column("principal", Name, nullable=False),
        Column("tool", Name, nullable=False),
        Column("contract", Name, nullable=False),
        Column("risk", Name),
        Column("status", Name, nullable=False),
        Column("code", Name),
        Column("at", Double, nullable=False),
        Column("seconds", Double),
        Column("diverted", Boolean, nullable=False),
        Column("doubt", Name),
        Column("instead_of", Name),
        sqlite_with_rowid=False,
    )
    op.create_index("calls_by_tool", "calls", ["tool", "task"])
    op.create_table(
        "task_totals",
        Column("app", Name, primary_key=True),
        Column("at", Double, primary_key=True),
        Column("task", Number, primary_key=True),
        Column("principal", Name, nullable=False),
        Column("status", Name, nullable=False),
        Column("seconds", Double, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "documents",
        Column("app", Name, primary_key=True),
        Column("kind", Name, primary_key=True),
        Column("owner", Name, primary_key=True),
        Column("key", Name, primary_key=True),
        Column("body", Text, nullable=False),
    )


def _index_where_set(name: str, columns: list[str], unique: bool = False) -> None:
    where = text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, "tasks", columns, unique=unique, sqlite_where=where, postgresql_where=where)
