"""The `sql` connector: read-only queries, and changes where they are switched on."""

import asyncio
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import PlainValidator, PositiveInt, PrivateAttr, model_validator

from agentreach import ConfigError, Connector, Table, Tool, ToolContext, ToolError, extras, tool
from agentreach.connectors.common import MB, with_notes
from agentreach.connectors.sql.address import Address, parse_address
from agentreach.connectors.sql.database import BadQuery, Schema, SqlDatabase, Write, stopping_after
from agentreach.connectors.sql.schema import advise, describe

if TYPE_CHECKING:
    from agentreach.connectors.sql.changes import Change

MAX_SQL_CHARACTERS = 100_000
MAX_RESULT_CHARACTERS = 500 * MB
LOOK_SECONDS = 9  # for the schema, a count or a preview: just inside the time that a hook has

Url = Annotated[Address, PlainValidator(parse_address)]


class SqlConnector(Connector):
    url: Url
    """The database, as `sqlite:///shop.db`, `postgresql://…` or `mysql://…`."""
    notes: str = ""
    """Shown to the model: what the schema does not say, such as units and codes."""
    max_rows: PositiveInt = 2_000_000
    """The maximum number of rows in a result."""
    allow_changes: bool = False
    """Whether to add the tool `submit_db_change`."""
    change_url: Url | None = None
    """The URL to use for changes, so that the account in `url` can be read-only."""

    _reader: SqlDatabase = PrivateAttr()
    _writer: SqlDatabase = PrivateAttr()

    @model_validator(mode="after")
    def _changes_are_meant(self) -> Self:
        if self.change_url is not None and not self.allow_changes:
            raise ValueError("change_url needs allow_changes = true")
        return self

    async def open(self) -> list[Tool]:
        extras.require("sql", "The sql connector")
        self._reader = self.url.open()
        self._writer = self._reader if self.change_url is None else self.change_url.open()
        try:
            tables = describe(await asyncio.to_thread(_schema, self._reader), self._reader.schema_query)
        except (ToolError, BadQuery):  # each call and `check` report it; other connectors should still start
            tables = f"To see the tables: {self._reader.schema_query}"
        notes = [self.notes, f"Dialect: {self._reader.dialect}", tables]
        purpose = "Answer questions from a database, without any way to change it."
        # The timeout covers storing a million rows. A query that outlasts it would do so again.
        query = tool(self.run_sql_query, purpose=purpose, category="sql", risk="L0", timeout=60, retries=0)
        if not self.allow_changes:
            return [with_notes(query, *notes)]
        change = tool(
            self.submit_db_change,
            purpose="Change rows of a database, once a person has seen which.",
            category="sql",
            risk="L2",
            affects=self._count,
            preview=self._preview,
        )
        return [
            with_notes(query, "To change data, use submit_db_change.", *notes),
            with_notes(change, *notes),
        ]

    async def check(self) -> str:
        try:
            return await asyncio.to_thread(self._inspect)
        except (ToolError, BadQuery) as error:
            raise ConfigError(str(error)) from None

    def _inspect(self) -> str:
        found = f"tables and views: {len(_schema(self._reader))}, "
        found += "changes allowed" if self.allow_changes else "read-only"
        if self.change_url is not None:
            _schema(self._writer)
        with stopping_after(LOOK_SECONDS) as stopped:
            statements = self._reader.safer_account(stopped)
        if not statements:
            return found
        keep = ", and keep this one in change_url" if self.allow_changes else ""
        return "\n".join(
            [f"{found}. The account can write. For url, make one that cannot{keep}:", *statements]
        )

    def run_sql_query(self, sql: str, context: ToolContext) -> Table:
        """Look up, count or total records in the database. 用于查询数据库、统计、明细、报表。
        Let SQL do the arithmetic, with COUNT(*) and SUM().
        It cannot change data. For an export, select all the rows wanted, with no LIMIT.

        Args:
            sql: One SELECT statement.
        """
        stream = self._stream(sql, context)
        return Table(stream, columns=next(stream))

    def submit_db_change(self, sql: str, context: ToolContext) -> dict[str, int]:
        """Insert, update or delete rows in the database. 修改、更新、标记、新增、删除数据库记录。
        Use it when records must be added, changed, marked or removed. A person first sees the rows.
        Not for reading (use run_sql_query), nor for creating or altering tables.

        Args:
            sql: A single INSERT, UPDATE or DELETE on one table, with a WHERE that picks just the rows meant.
        """
        with self._change(sql, context.stopped) as change:
            self._writer.write(Write(sql, change.table, context.records, context.stopped))
        return {"rows_changed": context.records}

    def _count(self, sql: str) -> int:
        with stopping_after(LOOK_SECONDS) as stopped, self._change(sql, stopped) as change:
            return change.count()

    def _preview(self, sql: str) -> dict[str, Any]:
        with stopping_after(LOOK_SECONDS) as stopped, self._change(sql, stopped) as change:
            return change.preview()

    @contextmanager
    def _change(self, sql: str, stopped: threading.Event) -> Iterator["Change"]:
        from agentreach.connectors.sql.changes import Change  # its SQL parser is slow to import

        with _advising(self._writer, sql):
            yield Change(self._writer, sql, stopped)

    def _stream(self, sql: str, context: ToolContext) -> Generator[Any]:
        """The column names, then the rows. Once started, it frees the connection however it ends."""
        with _advising(self._reader, sql), self._reader.select(sql, context.stopped) as (names, rows):
            yield (columns := Table.distinct(names))
            characters = 0
            max_rows = self.max_rows
            for count, row in enumerate(rows, 1):
                characters += sum(map(length_hint, row))
                if count > max_rows or characters > MAX_RESULT_CHARACTERS:
                    raise self._too_large()
                yield dict(zip(columns, row, strict=True))

    def _too_large(self) -> ToolError:
        return ToolError(
            f"The result is over {self.max_rows:,} rows or {MAX_RESULT_CHARACTERS // MB} MB. "
            "Narrow it with WHERE or GROUP BY, and check that each JOIN has a condition.",
            code="too_large",
        )


def _schema(database: SqlDatabase) -> Schema:
    with stopping_after(LOOK_SECONDS) as stopped:
        return database.schema(stopped)


@contextmanager
def _advising(database: SqlDatabase, sql: str) -> Iterator[None]:
    """Checks a statement's size, and adds the tables it needs to the news that it is wrong."""
    if len(sql) > MAX_SQL_CHARACTERS:
        raise ToolError(f"sql is over {MAX_SQL_CHARACTERS:,} characters. Shorten it.", code="too_large")
    if "\0" in sql:  # a driver might end the statement there, before its WHERE
        raise ToolError("sql holds a null character. Remove it.", code="sql_error")
    try:
        yield
    except BadQuery as error:
        advice = advise(_schema(database), sql, error, database.schema_query)
        message = f"{error}. Correct the query. Dialect: {database.dialect}\n{advice}"
        raise ToolError(message, code="sql_error") from None
