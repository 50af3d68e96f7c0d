"""What nodes share: queues, holds and the cache, and on PostgreSQL their signs of life and their files."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

from agentreach.store.schema import Name, Number

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("tasks", Column("queue", Name, nullable=False, server_default="default"))
    op.create_table("numbering", Column("last", Number, nullable=False))
    op.execute("INSERT INTO numbering SELECT coalesce(max(number), 0) FROM tasks")
    op.create_table(
        "holds",
        Column("name", Name, primary_key=True),
        Column("key", Name, primary_key=True),
        Column("node", Name),
        Column("until", Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cache",
        Column("key", Name, primary_key=True),
        Column("task_id", Name, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("cache_by_expiry", "cache", ["expires_at"])
    if op.get_bind().dialect.name == "postgresql":
        _for_postgresql()


def _for_postgresql() -> None:
    op.create_table(
        "nodes", Column("name", Name, primary_key=True), Column("seen_at", Double, nullable=False)
    )
    op.create_table(
        "writers",
        Column("name", Name, primary_key=True),
        Column("mark", Text, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "chunks",
        Column("task_id", Name, primary_key=True),
        Column("name", Name, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
