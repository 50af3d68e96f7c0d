"""The `sql` connector: read-only queries, and changes where they are switched on."""

import asyncio
import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import islice
from operator import length_hint
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, PrivateAttr, model_validator

from agentreach import ConfigError, Connector, Principal, Table, Tool, ToolContext, ToolError, extras, tool
from agentreach.connectors.common import MB, with_notes
from agentreach.connectors.sql.access import NOBODY, Access, AccessSettings, by_dotted_name
from agentreach.connectors.sql.address import Address, parse_address
from agentreach.connectors.sql.confinement import parts_of, plain
from agentreach.connectors.sql.database import BadQuery, Queryable, Schema, SqlDatabase, stopping_after
from agentreach.connectors.sql.schema import advise, describe, describe_inserts
from agentreach.i18n import joined, phrase, retold_as

if TYPE_CHECKING:
    from agentreach.connectors.sql.bulk import BulkChange
    from agentreach.connectors.sql.changes import Change
    from agentreach.connectors.sql.undo import PastChange

MAX_SQL_CHARACTERS = 100_000
MAX_RESULT_CHARACTERS = 500 * MB
MAX_TABLES_WITH_INSERTS = 30  # in the description; each takes a few queries at the start
LOOK_SECONDS = 9  # for the schema
PREVIEW_SECONDS = 120  # for a count or a preview
CHANGE_SECONDS = 600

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
        changing = partial(
            tool,
            category="sql",
            risk="L2",
            destinations="local",
            timeout=CHANGE_SECONDS,
            hook_timeout=PREVIEW_SECONDS + 1,
            reconcile=self._has_happened,
            undo=self._undo,
            undo_preview=self._preview_undo,
        )
        change = changing(
            self.submit_db_change,
            purpose="Change rows of a database, once a person has seen which.",
            receipt={
                "en": ["Changed database rows: {result.rows_changed}"],
                "zh": ["已更改数据库中的 {result.rows_changed} 行"],
            },
            affects=self._count,
            preview=self._preview,
        )
        write_rows = changing(
            self.write_db_rows,
            purpose="Load a table of rows into a database, once a person has seen each change.",
            receipt={
                "en": [
                    "Inserted rows into {table}: {result.rows_inserted}",
                    "Updated rows of {table}: {result.rows_updated}",
                ],
                "zh": [
                    "已向 {table} 插入 {result.rows_inserted} 行",
                    "已更新 {table} 中的 {result.rows_updated} 行",
                ],
            },
            variant_of=change.name,
            affects=self._count_rows,
            preview=self._preview_rows,
        )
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
        return self._shown(self._reader).schema() if self._access.restricts else _schema(self._reader)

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
                    seen = self._as_seen_by(NOBODY, database, stopped)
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
        A later call in the same turn can take its rows as $REF_TO_PREV.

        Args:
            sql: One SELECT statement.
        """
        stream = self._stream(sql, context)
        return Table(stream, columns=next(stream))

    def submit_db_change(self, sql: str, context: ToolContext) -> dict[str, Any]:
        """Insert, update or delete rows in the database. 修改、更新、标记、新增、删除数据库记录。
        Use it when records must be added, changed, marked or removed. A person first sees the rows.
        It returns the first rows as written, with new ids.
        Not for reading (use run_sql_query), nor for creating or altering tables.

        Args:
            sql: A single INSERT, UPDATE or DELETE on one table, with a WHERE that picks just the rows meant.
        """
        from agentreach.connectors.sql.recorded_changes import RecordedChange
        from agentreach.connectors.sql.records import begin

        begin(context)
        with (
            self._change(sql, context.principal, context.stopped) as (database, change),
            database.transaction(context.stopped, writes=True) as session,
        ):
            first_rows = RecordedChange(database, session, change, context.stopped).commit(context)
        return {"rows_changed": context.records} | ({"first_rows": first_rows} if first_rows else {})

    def _count(self, sql: str, context: ToolContext) -> int:
        with _previewing() as stopped, self._change(sql, context.principal, stopped) as (_, change):
            return change.count()

    def _preview(self, sql: str, context: ToolContext) -> dict[str, Any]:
        from agentreach.connectors.sql.recorded_changes import RecordedChange
        from agentreach.connectors.sql.records import about_undo

        with _previewing() as stopped, self._change(sql, context.principal, stopped) as (database, change):
            shown = change.preview()
            count = change.count() if "limit" in shown else 0
            with database.transaction(stopped, writes=False) as session:
                recorded = RecordedChange(database, session, change, stopped)
                if shown["after"]:
                    recorded.refuse_if_doomed()
                return shown | about_undo(recorded.foreseen_obstacle(count))

    @contextmanager
    def _change(
        self, sql: str, principal: Principal, stopped: threading.Event
    ) -> Iterator[tuple[Queryable, "Change"]]:
        from agentreach.connectors.sql.confined_changes import change_of  # its SQL parser is slow to import

        database = self._as_seen_by(principal, self._writer, stopped)
        with _advising(database, sql):
            yield database, change_of(database, sql, stopped)

    def write_db_rows(
        self,
        table: str,
        rows: Table,
        mode: Literal["insert", "update"],
        context: ToolContext,
        key: list[str] | str = "",
        skip_missing: bool = False,
    ) -> dict[str, int]:
        """Import or correct many database rows. 批量导入、批量更新。
        Use it for rows in a result. Not for deleting.

        Args:
            table: Its name.
            rows: The key and the columns to write, named as in the table.
            mode: Add or change.
            key: What to match on, if not the primary key.
            skip_missing: Skip unmatched keys.
        """
        from agentreach.connectors.sql.records import begin

        begin(context)
        with self._plan(context, context.stopped, table, rows, mode, key, skip_missing) as plan:
            plan.commit(context)
        return plan.counts()

    def _count_rows(self, context: ToolContext, **arguments: Any) -> int:
        with _previewing() as stopped, self._plan(context, stopped, **arguments) as plan:
            return len(plan)

    def _preview_rows(self, context: ToolContext, **arguments: Any) -> dict[str, Any]:
        with _previewing() as stopped, self._plan(context, stopped, **arguments) as plan:
            return plan.preview()

    @contextmanager
    def _plan(
        self,
        context: ToolContext,
        stopped: threading.Event,
        table: str,
        rows: Table,
        mode: str,
        key: list[str] | str = "",
        skip_missing: bool = False,
    ) -> Iterator["BulkChange"]:
        from agentreach.connectors.sql.bulk import BulkInsert, BulkUpdate, planning

        make: Any = partial(BulkInsert, given=rows)
        if mode == "update":
            columns = [key] if key and isinstance(key, str) else key
            make = partial(BulkUpdate, given=rows, key=columns, skip_missing=skip_missing)
        database = self._as_seen_by(context.principal, self._writer, stopped)
        with planning(database, table, make, stopped, context.writes) as plan:
            for roles in plan.roles_behind_key():
                context.restrict_to(*roles)
            yield plan

    def _undo(self, context: ToolContext) -> dict[str, int]:
        with self._past_change(context, context.stopped) as change:
            return {"rows_changed": change.undo()}

    def _preview_undo(self, context: ToolContext) -> dict[str, Any]:
        with _previewing() as stopped, self._past_change(context, stopped) as change:
            return change.preview()

    def _has_happened(self, context: ToolContext) -> bool | None:
        if context.kept is None:  # as of a call that 0.1.0 made
            return None
        if not context.kept.stat().st_size:
            return False
        with _previewing() as stopped, self._past_change(context, stopped) as change:
            return change.has_happened()

    def _past_change(
        self, context: ToolContext, stopped: threading.Event
    ) -> AbstractContextManager["PastChange"]:
        from agentreach.connectors.sql.undo import looking_back

        return looking_back(self._as_seen_by(context.principal, self._writer, stopped), context, stopped)

    def _as_seen_by(self, principal: Principal, database: SqlDatabase, stopped: threading.Event) -> Queryable:
        if not self._access.restricts:
            return database
        from agentreach.connectors.sql.confined import ConfinedDatabase

        try:
            return ConfinedDatabase(database, self._access, principal, stopped)
        except ConfigError:  # its message may name what is hidden
            raise ToolError(phrase("sql.misconfigured"), code="misconfigured") from None

    def _stream(self, sql: str, context: ToolContext) -> Generator[Any]:
        """The column names, then the rows. Once started, it frees the connection however it ends."""
        database = self._as_seen_by(context.principal, self._reader, context.stopped)
        if self.masked:
            _restrict(database, sql, context)
        with _advising(database, sql), database.select(sql, context.stopped) as (names, rows):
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
    with _advising(database, sql):
        for roles in database.roles_behind(sql):
            context.restrict_to(*roles)


def _previewing() -> AbstractContextManager[threading.Event]:
    return stopping_after(PREVIEW_SECONDS)


def _schema(database: Queryable) -> Schema:
    with stopping_after(LOOK_SECONDS) as stopped:
        return database.schema(stopped)


@contextmanager
def _advising(database: Queryable, sql: str) -> Iterator[None]:
    """Checks a statement's size, and adds the tables it needs to the news that it is wrong."""
    if len(sql) > MAX_SQL_CHARACTERS:
        raise ToolError(phrase("sql.statement_too_long", most=MAX_SQL_CHARACTERS), code="too_large")
    if "\0" in sql:  # a driver might end the statement there, before its WHERE
        raise ToolError(phrase("sql.null_character"), code="sql_error")
    try:
        yield
    except BadQuery as error:
        advice = advise(_schema(database), sql, error, database.schema_query)
        problem = str(error)
        if error.missing_table:
            problem = retold_as(problem, phrase("sql.no_such_table", table=error.missing_table))
        message = phrase("sql.correct_query", problem=problem, dialect=database.dialect, advice=advice)
        raise ToolError(message, code="sql_error") from None
