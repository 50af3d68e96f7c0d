"""The tables that only PostgreSQL needs. Procrastinate's own stand beside them."""

from sqlalchemy import Column, Double, Integer, LargeBinary, MetaData, Table, Text, cast, extract, func

from agentreach.store.schema import Name, tasks

metadata = MetaData()

for index in tasks.indexes:
    index.dialect_options["postgresql"]["where"] = index.dialect_options["sqlite"]["where"]

# By the server's clock, so that the nodes' clocks need not agree on who is alive.
now = cast(extract("epoch", func.clock_timestamp()), Double)

nodes = Table(
    "nodes", metadata, Column("name", Name, primary_key=True), Column("seen_at", Double, nullable=False)
)

# The mark of each writer's last commit. See database.py.
writers = Table(
    "writers",
    metadata,
    Column("name", Name, primary_key=True),
    Column("mark", Text, nullable=False),
    Column("at", Double, nullable=False),
)

# The files of large results.
chunks = Table(
    "chunks",
    metadata,
    Column("task_id", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)
