"""The tables. `events` is the truth about tasks; those from `waits` to `task_totals` index it."""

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

from agentreach.core.events import DEFAULT_QUEUE

metadata = MetaData()

Name = Text().with_variant(Text(collation="C"), "postgresql")  # sorts the same in both databases
Number = BigInteger().with_variant(Integer(), "sqlite")  # 64 bits in both


def _where(condition: str) -> dict[str, Any]:
    """postgres/schema.py gives PostgreSQL the same. Naming its dialect here would load it, for every user."""
    return {"sqlite_where": text(condition)}


tasks = Table(
    "tasks",
    metadata,
    Column("number", Number, primary_key=True, autoincrement=False),  # has no gaps, so a missing task shows
    Column("id", Name, nullable=False, unique=True),
    Column("app", Name, nullable=False),
    Column("principal", Name, nullable=False),
    Column("origin", Name, nullable=False),
    Column("session", Name),
    Column("root", Name, nullable=False),  # the task at the top of its tree
    Column("parent", Name),
    Column("request", Name, nullable=False),  # its start, for lists
    Column("status", Name, nullable=False),
    Column("owner", Name),
    Column("epoch", Integer, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("head", Text, nullable=False),  # the hash of the last event
    Column("idempotency_key", Name),
    Column("call_key", Name),  # the same for identical direct calls
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("pruned_at", Double),
    Column("queue", Name, nullable=False, server_default=DEFAULT_QUEUE),  # whose workers may take it
    Index("tasks_by_status", "app", "status", "number"),
    Index("tasks_by_principal", "principal", "number"),
    Index("tasks_by_session", "session", "number", **_where("session IS NOT NULL")),
    Index("tasks_by_parent", "parent", **_where("parent IS NOT NULL")),
    Index("tasks_by_key", "idempotency_key", unique=True, **_where("idempotency_key IS NOT NULL")),
    Index("tasks_by_call", "call_key", "number", **_where("call_key IS NOT NULL")),
)

# One row. A sequence would leave gaps, and would not give numbers in the order of their commits.
numbering = Table("numbering", metadata, Column("last", Number, nullable=False))

events = Table(
    "events",
    metadata,
    Column("task_id", Name, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("body", Text, nullable=False),
    Column("hash", Text, nullable=False),  # of the hash before it and the body
)

# Open waits only.
waits = Table(
    "waits",
    metadata,
    Column("id", Name, primary_key=True),
    Column("app", Name, nullable=False),
    Column("principal", Name, nullable=False),
    Column("kind", Name, nullable=False),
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
    Column("task_id", Name, primary_key=True),
    Column("call_id", Name, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

# What the tasks of a session, or of a tree, must know of each other's calls.
session_calls = Table(
    "session_calls",
    metadata,
    Column("task_id", Name, primary_key=True),
    Column("call_id", Name, primary_key=True),
    Column("session", Name, nullable=False),
    Column("handle", Integer),
    Column("tool", Name, nullable=False),
    Column("succeeded", Boolean, nullable=False),
    Column("risk", Name, nullable=False),
    Column("outside_text", Boolean, nullable=False),
    Column("unsettled_effect", Name),  # of a write that has no certain outcome
    Column("root", Name),
    Column("effect", Name),
    Column("records", Number),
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
    Column("task", Number, primary_key=True),  # its number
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
    Column("diverted", Boolean, nullable=False),  # the call went on to a fallback, which has its own row
    Column("doubt", Name),  # why routing may have picked wrongly before this call served
    Column("instead_of", Name),
    Index("calls_by_tool", "tool", "task"),
    sqlite_with_rowid=False,
)

task_totals = Table(
    "task_totals",
    metadata,
    Column("app", Name, primary_key=True),
    Column("at", Double, primary_key=True),  # when it began
    Column("task", Number, primary_key=True),
    Column("principal", Name, nullable=False),
    Column("status", Name, nullable=False),
    Column("seconds", Double, nullable=False),  # without its waits
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Small things kept by name, such as grants, API keys and memories. See documents.py.
documents = Table(
    "documents",
    metadata,
    Column("app", Name, primary_key=True),
    Column("kind", Name, primary_key=True),
    Column("owner", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("body", Text, nullable=False),
)

# See leases.py.
holds = Table(
    "holds",
    metadata,
    Column("name", Name, primary_key=True),
    Column("key", Name, primary_key=True),
    Column("node", Name),
    Column("until", Double),
    sqlite_with_rowid=False,
)

# The results of reads that may be given again.
cache = Table(
    "cache",
    metadata,
    Column("key", Name, primary_key=True),
    Column("task_id", Name, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("cache_by_expiry", "expires_at"),
)
