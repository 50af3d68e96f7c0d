"""The `sql` connector: read-only queries, and changes where they are switched on."""

import asyncio
from collections.abc import Generator
from contextlib import suppress
from itertools import islice
from operator import length_hint
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, PrivateAttr, model_validator

from agentreach import ConfigError, Connector, Table, Tool, ToolContext, ToolError, extras, tool
from agentreach.connectors.common import MB, with_notes
from agentreach.connectors.sql.access import NOBODY, Access, AccessSettings, by_dotted_name
from agentreach.connectors.sql.address import Address, parse_address
from agentreach.connectors.sql.calls import LOOK_SECONDS, advising, as_seen_by, schema_of
from agentreach.connectors.sql.change_tools import ChangeTools
from agentreach.connectors.sql.confinement import parts_of, plain
from agentreach.connectors.sql.database import BadQuery, Queryable, Schema, SqlDatabase, stopping_after
from agentreach.connectors.sql.schema import describe, describe_inserts
from agentreach.i18n import joined, phrase

MAX_RESULT_CHARACTERS = 500 * MB
MAX_TABLES_WITH_INSERTS = 30  # in the description; each takes a few queries at the start

Url = Annotated[Address, PlainValidator(parse_address)]
Columns = Annotated[dict[str, Annotated[list[str], Field(min_length=1)]], BeforeValidator(by_dotted_name)]
Masks = Annotated[dict[str, list[str]], BeforeValidator(by_dotted_name)]


class SqlConnector(Connector):
    url: Url
    """The database, as `sqlite:///shop.db`, `postgresql://…` or `mysql://…`."""
    notes: str = ""
    """Shown to the model: what the schema does not say, such as units and codes."""
    max_rows: PositiveInt = 2_000_000
    """The maximum number of rows in a result."""
    allow_changes: bool = False
    """Whether to add the tools `submit_db_change` and `write_db_rows`."""
    change_url: Url | None = None
    """The URL to use for changes, so that the account in `url` can be read-only."""
    tables: list[str] | None = None
    """The only tables and views that may be used. By default, all that the account can read."""
    columns: Columns = Field(default={})
    """For each table named here, the only columns that may be used."""
    masked: Masks = Field(default={})
    """For each `TABLE.COLUMN` named here, the roles that see its values. Everyone else gets `***`."""
    functions: list[str] = Field(default=[])
    """The database's own functions that may still be called when what is shown is restricted."""
    principal_setting: str | None = None
    """The PostgreSQL setting that is given the caller's id, such as `app.user`, or `role` for `SET ROLE`."""
    roles_setting: str | None = None
    """The PostgreSQL setting that is given the caller's roles as a JSON array, such as `app.roles`."""

    _reader: SqlDatabase = PrivateAttr()
    _writer: SqlDatabase = PrivateAttr()
    _access: AccessSettings = PrivateAttr()

    @model_validator(mode="after")
    def _changes_are_meant(self) -> Self:
        if self.change_url is not None and not self.allow_changes:
            raise ValueError("change_url needs allow_changes = true")
        return self

    @model_validator(mode="after")
    def _access_can_be_kept(self) -> Self:
        self._access = AccessSettings(
            self.tables, self.columns, self.masked, self.functions, self.principal_setting, self.roles_setting
        )
        self._access.check({it.engine for it in (self.url, self.change_url) if it is not None})
        return self

    async def open(self) -> list[Tool]:
        extras.require("sql", extras.connector("sql"))
        self._reader = self.url.open()
        self._writer = self._reader if self.change_url is None else self.change_url.open()
        schema_query = Access.schema_query if self._access.restricts else self._reader.schema_query
        try:
            schema = await asyncio.to_thread(self._shown_schema)
            tables = describe(schema, schema_query)
        except (ToolError, BadQuery):  # each call and `check` report it; other connectors should still start
            schema = {}
            tables = f"To see the tables: {schema_query}"
        notes = [self.notes, f"Dialect: {self._reader.dialect}", tables]
        purpose = "Answer questions from a database, without any way to change it."
        # The timeout covers storing a million rows. A query that outlasts it would do so again.
        query = tool(
            self.run_sql_query,
            purpose=purpose,
            receipt={"en": "Queried the database: {result}", "zh": "已查询数据库：{result}"},
            category="sql",
            risk="L0",
            destinations="local",
            timeout=60,
            retries=0,
            notes_unless_roles=self._access.notes_on_masks(),
        )
        if not self.allow_changes:
            return [with_notes(query, *notes)]
        change, write_rows = ChangeTools(self._writer, self._access).tools()
        return [
            with_notes(query, "To change data, use submit_db_change.", *notes),
            with_notes(change, *notes, await asyncio.to_thread(self._about_inserts, schema)),
            write_rows,
        ]

    async def check(self) -> str:
        try:
            return await asyncio.to_thread(self._inspect)
        except (ToolError, BadQuery) as error:
            raise ConfigError(str(error)) from None

    def _shown_schema(self) -> Schema:
        return self._shown(self._reader).schema() if self._access.restricts else schema_of(self._reader)

    def _about_inserts(self, schema: Schema) -> str:
        tables = {}
        with (
            suppress(ToolError, BadQuery),  # as for the schema
            stopping_after(LOOK_SECONDS) as stopped,
            self._writer.transaction(stopped, writes=False) as session,
        ):
            for table in islice(schema, MAX_TABLES_WITH_INSERTS):
                with suppress(ToolError, BadQuery):  # one that cannot be changed
                    columns = session.layout(parts_of(table)).columns
                    tables[table] = [columns[it] for it in map(plain, schema[table]) if it in columns]
        return describe_inserts(tables)

    def _shown(self, database: SqlDatabase) -> Access:
        with stopping_after(LOOK_SECONDS) as stopped:
            return Access(self._access, database.schema(stopped), database.catalog(stopped))

    def _inspect_access(self) -> str:
        left_out = self._shown(self._reader).left_out
        if self.change_url is not None:
            self._shown(self._writer)
        if self._access.passes_identity and self.principal_setting != "role":
            with stopping_after(LOOK_SECONDS) as stopped:
                for database in (self._reader, self._writer):
                    seen = as_seen_by(NOBODY, database, self._access, stopped)
                    with seen.select("SELECT 1", stopped):
                        pass
                if self.allow_changes:
                    with seen.transaction(stopped, writes=True):  # which makes the checks of a change
                        pass
        return phrase("sql.left_out", names=", ".join(left_out)) if left_out else ""

    def _inspect(self) -> str:
        left_out = self._inspect_access() if self._access.restricts else ""
        return joined([self._inspect_account(), left_out], "\n")

    def _inspect_account(self) -> str:
        found = f"tables and views: {len(self._shown_schema())}, "
        found += "changes allowed" if self.allow_changes else "read-only"
        if self.change_url is not None:
            schema_of(self._writer)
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
        A later call in the same turn can take its rows as $REF_TO_PREV.

        Args:
            sql: One SELECT statement.
        """
        stream = self._stream(sql, context)
        return Table(stream, columns=next(stream))

    def _stream(self, sql: str, context: ToolContext) -> Generator[Any]:
        """The column names, then the rows. Once started, it frees the connection however it ends."""
        database = as_seen_by(context.principal, self._reader, self._access, context.stopped)
        if self.masked:
            _restrict(database, sql, context)
        with advising(database, sql), database.select(sql, context.stopped) as (names, rows):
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
            phrase("sql.result_too_large", rows=self.max_rows, megabytes=MAX_RESULT_CHARACTERS // MB),
            code="too_large",
        )


def _restrict(database: Queryable, sql: str, context: ToolContext) -> None:
    """What the caller's roles unmask stays hidden from other readers of the task."""
    from agentreach.connectors.sql.confined import ConfinedDatabase

    assert isinstance(database, ConfinedDatabase)
    with advising(database, sql):
        for roles in database.roles_behind(sql):
            context.restrict_to(*roles)
