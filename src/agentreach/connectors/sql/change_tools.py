"""The tools of the `sql` connector that change rows. What imports the slow SQL parser is loaded on use."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from agentreach import Principal, Table, Tool, ToolContext, tool
from agentreach.connectors.sql import records
from agentreach.connectors.sql.access import AccessSettings
from agentreach.connectors.sql.calls import advising, as_seen_by
from agentreach.connectors.sql.database import Queryable, SqlDatabase, stopping_after

if TYPE_CHECKING:
    from agentreach.connectors.sql.bulk import BulkChange
    from agentreach.connectors.sql.changes import Change
    from agentreach.connectors.sql.undo import PastChange

PREVIEW_SECONDS = 120  # for a count or a preview
CHANGE_SECONDS = 600


@dataclass(frozen=True, eq=False)
class ChangeTools:
    _writer: SqlDatabase
    _access: AccessSettings

    def tools(self) -> tuple[Tool, Tool]:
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
        return change, write_rows

    def submit_db_change(self, sql: str, context: ToolContext) -> dict[str, Any]:
        """Insert, update or delete rows in the database. 修改、更新、标记、新增、删除数据库记录。
        Use it when records must be added, changed, marked or removed. A person first sees the rows.
        It returns the first rows as written, with new ids.
        Not for reading (use run_sql_query), nor for creating or altering tables.

        Args:
            sql: A single INSERT, UPDATE or DELETE on one table, with a WHERE that picks just the rows meant.
        """
        from agentreach.connectors.sql.recorded_changes import RecordedChange

        records.begin(context)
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

        with _previewing() as stopped, self._change(sql, context.principal, stopped) as (database, change):
            shown = change.preview()
            count = change.count() if "limit" in shown else 0
            with database.transaction(stopped, writes=False) as session:
                recorded = RecordedChange(database, session, change, stopped)
                if shown["after"]:
                    recorded.refuse_if_doomed()
                return shown | records.about_undo(recorded.foreseen_obstacle(count))

    @contextmanager
    def _change(
        self, sql: str, principal: Principal, stopped: threading.Event
    ) -> Iterator[tuple[Queryable, "Change"]]:
        from agentreach.connectors.sql.confined_changes import change_of

        database = as_seen_by(principal, self._writer, self._access, stopped)
        with advising(database, sql):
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
        records.begin(context)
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
        database = as_seen_by(context.principal, self._writer, self._access, stopped)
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

        return looking_back(
            as_seen_by(context.principal, self._writer, self._access, stopped), context, stopped
        )


def _previewing() -> AbstractContextManager[threading.Event]:
    return stopping_after(PREVIEW_SECONDS)
