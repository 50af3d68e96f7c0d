"""The tables. `events` is the truth about tasks; the others, but for `documents`, index it."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


tasks = Table(
    "tasks",
    metadata,
    Column("number", Integer, primary_key=True),  # has no gaps, so a missing task shows
    Column("id", Text, nullable=False, unique=True),
    Column("app", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("session", Text),
    Column("root", Text, nullable=False),  # the task at the top of its family
    Column("parent", Text),
    Column("request", Text, nullable=False),  # its start, for lists
    Column("status", Text, nullable=False),
    Column("owner", Text),
    Column("epoch", Integer, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("head", Text, nullable=False),  # the hash of the last event
    Column("idempotency_key", Text),
    Column("call_key", Text),  # the same for identical direct calls
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("pruned_at", Double),
    Index("tasks_by_status", "app", "status", "number"),
    Index("tasks_by_principal", "principal", "number"),
    Index("tasks_by_session", "session", "number", **_where("session IS NOT NULL")),
    Index("tasks_by_parent", "parent", **_where("parent IS NOT NULL")),
    Index("tasks_by_key", "idempotency_key", unique=True, **_where("idempotency_key IS NOT NULL")),
    Index("tasks_by_call", "call_key", "number", **_where("call_key IS NOT NULL")),
    sqlite_autoincrement=True,
)

events = Table(
    "events",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("body", Text, nullable=False),
    Column("hash", Text, nullable=False),  # of the hash before it and the body
)

# Open waits only.
waits = Table(
    "waits",
    metadata,
    Column("id", Text, primary_key=True),
    Column("app", Text, nullable=False),
    Column("principal", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("deadline", Double),
    Column("body", Text, nullable=False),
    Index("waits_by_age", "app", "opened_at"),
    Index("waits_by_deadline", "app", "deadline"),
)

# Results that are too large for their event and too small for a file.
results = Table(
    "results",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("call_id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

# What the tasks of a session, or of a family, must know of each other's calls.
session_calls = Table(
    "session_calls",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("call_id", Text, primary_key=True),
    Column("session", Text, nullable=False),
    Column("handle", Integer),
    Column("tool", Text, nullable=False),
    Column("succeeded", Boolean, nullable=False),
    Column("risk", Text, nullable=False),
    Column("outside_text", Boolean, nullable=False),
    Column("unsettled_effect", Text),  # of a write that has no certain outcome
    Column("root", Text),
    Column("effect", Text),
    Column("records", Integer),
    Column("started_at", Double, nullable=False),
    Index("session_calls_by_handle", "session", "handle"),
    Index("session_calls_by_risk", "session", "risk", "started_at"),
    Index("session_calls_by_root", "root"),
    Index("session_calls_by_tool", "session", "tool"),
    Index("session_calls_by_text", "session", "outside_text"),
    Index("session_calls_by_effect", "session", "unsettled_effect"),
)

# For reports. See overview.py.
calls = Table(
    "calls",
    metadata,
    Column("task", Integer, primary_key=True),  # its number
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
    Column("diverted", Boolean, nullable=False),  # the call went on to a fallback, which has its own row
    Column("doubt", Text),  # why routing may have picked wrongly before this call served
    Column("instead_of", Text),
    Index("calls_by_tool", "tool", "task"),
    sqlite_with_rowid=False,
)

task_totals = Table(
    "task_totals",
    metadata,
    Column("app", Text, primary_key=True),
    Column("at", Double, primary_key=True),  # when it began
    Column("task", Integer, primary_key=True),
    Column("principal", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("seconds", Double, nullable=False),  # without its waits
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Small things kept by name, such as grants, API keys and memories. See documents.py.
documents = Table(
    "documents",
    metadata,
    Column("app", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("body", Text, nullable=False),
)
