"""The `sql` connector: read-only queries."""

import asyncio
from collections.abc import Generator
from operator import length_hint
from typing import Any

from pydantic import Field, PositiveInt, PrivateAttr, TypeAdapter

from agentreach import ConfigError, ConfigPath, Connector, Table, Tool, ToolContext, ToolError, tool
from agentreach.connectors.common import MB, with_notes
from agentreach.connectors.sql.database import BadQuery, Database
from agentreach.connectors.sql.schema import advise, describe
from agentreach.connectors.sql.sqlite import SQLite

MAX_SQL_CHARACTERS = 100_000
MAX_RESULT_CHARACTERS = 500 * MB


class SqlConnector(Connector):
    url: str = Field(repr=False)
    notes: str = ""  # for the model: what the data is, its units and codes
    max_rows: PositiveInt = 2_000_000

    _database: Database = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        match self.url.partition(":///"):
            case "sqlite", _, path if path not in ("", ":memory:"):
                self._database = SQLite(TypeAdapter(ConfigPath).validate_python(path, context=context))
            case _:
                raise ValueError('url must name a SQLite file, as in "sqlite:///shop.db"')

    async def open(self) -> list[Tool]:
        try:
            tables = describe(await asyncio.to_thread(self._database.schema), self._database.schema_query)
        except (ToolError, BadQuery):  # each call and `check` report it; other connectors should still start
            tables = f"To see the tables: {self._database.schema_query}"
        purpose = "Answer questions from a database, without any way to change it."
        # The timeout covers storing a million rows. A query that outlasts it would do so again.
        query = tool(self.run_sql_query, purpose=purpose, category="sql", risk="L0", timeout=60, retries=0)
        return [with_notes(query, self.notes, f"Dialect: {self._database.dialect}", tables)]

    async def check(self) -> str:
        try:
            schema = await asyncio.to_thread(self._database.schema)
        except (ToolError, BadQuery) as error:
            raise ConfigError(str(error)) from None
        return f"tables and views: {len(schema)}, read-only"

    def run_sql_query(self, sql: str, context: ToolContext) -> Table:
        """Look up, count or total records in the database. 查询数据库、统计、明细、报表。
        It cannot change data. For an export, select all the rows wanted, with no LIMIT.

        Args:
            sql: One SELECT statement.
        """
        if len(sql) > MAX_SQL_CHARACTERS:
            raise ToolError(f"sql is over {MAX_SQL_CHARACTERS:,} characters. Shorten it.", code="too_large")
        stream = self._stream(sql, context)
        return Table(stream, columns=next(stream))

    def _stream(self, sql: str, context: ToolContext) -> Generator[Any]:
        """The column names, then the rows. Once started, it frees the connection however it ends."""
        try:
            with self._database.select(sql, context.stopped) as (names, rows):
                yield (columns := distinct(names))
                characters, max_rows = 0, self.max_rows
                for count, row in enumerate(rows, 1):
                    characters += sum(map(length_hint, row))
                    if count > max_rows or characters > MAX_RESULT_CHARACTERS:
                        raise self._too_large()
                    yield dict(zip(columns, row, strict=True))
        except BadQuery as error:
            advice = advise(self._database.schema(), sql, str(error), self._database.schema_query)
            message = f"{error}. Correct the query. Dialect: {self._database.dialect}\n{advice}"
            raise ToolError(message, code="sql_error") from None

    def _too_large(self) -> ToolError:
        return ToolError(
            f"The result is over {self.max_rows:,} rows or {MAX_RESULT_CHARACTERS // MB} MB. "
            "Narrow it with WHERE or GROUP BY, and check that each JOIN has a condition.",
            code="too_large",
        )


def distinct(names: list[str]) -> list[str]:
    """`id, id` becomes `id, id_2`, so that no column hides another in a row."""
    given = set(names)
    columns: dict[str, None] = {}
    for name in names:
        column, number = name, 1
        while column in columns or (number > 1 and column in given):
            number += 1
            column = f"{name}_{number}"
        columns[column] = None
    return list(columns)
