"""Running a previewed statement, and keeping the record by which it can be taken back."""

from collections.abc import Sequence
from threading import Event
from typing import Any

from agentreach import ToolContext, ToolError
from agentreach.connectors.common import excerpt
from agentreach.connectors.sql import records
from agentreach.connectors.sql.changes import Change
from agentreach.connectors.sql.confined import sight_of
from agentreach.connectors.sql.database import BadQuery, Queryable, confirm_count
from agentreach.connectors.sql.foresight import refuse_doomed
from agentreach.connectors.sql.layout import ROWID, Link
from agentreach.connectors.sql.records import MAX_ROWS, Record, Watch
from agentreach.connectors.sql.session import Row, Session
from agentreach.i18n import phrase

MAX_RETURNED_ROWS = 10
MAX_RETURNED_CHARACTERS = 100  # of one value


class RecordedChange:
    def __init__(self, database: Queryable, session: Session, change: Change, stopped: Event) -> None:
        self._database = database
        self._session = session
        self._change = change
        self._stopped = stopped
        self._layout = layout = session.layout(change.table_name)
        self._sight = sight_of(database, layout.table)
        self._assigned = {name for it in change.assigned if (name := layout.spelling(it))}
        self._given_keys: list[Row] = []  # of new rows, where the database does not tell them
        keys = records.usable_keys(layout, self._sight, self._assigned)
        if change.action == "delete":  # a new row may take the rowid, and nothing depends on it
            keys = [it for it in keys if ROWID not in it]
        self._key = next((it for it in keys if change.action != "insert" or self._finds_new_rows(it)), ())

    def foreseen_obstacle(self, count: int) -> str:
        """The statement's own text runs only as a query does, since nobody has approved it yet."""
        return self._obstacle(count) or self._cascade(in_session=False)

    def refuse_if_doomed(self) -> None:
        refuse_doomed(self._change, self._session, self._layout, self._sight)

    def commit(self, context: ToolContext) -> list[dict[str, Any]]:
        """Gives the first rows as they then are, where it can tell them."""
        change = self._change
        session = self._session
        session.screen(change.sql)
        self._confirm_rows(context)
        reason = self._obstacle(context.records)
        record = None
        if reason:
            confirm_count(session.run(change.sql), context.records)
        else:
            reason = self._cascade(in_session=True)
            watch = Watch.of(session, self._layout, self._sight, change.action, self._key)
            record = (self._insert if change.action == "insert" else self._overwrite)(watch, context.records)
        if record is None:
            reason = reason or phrase("sql.final.no_key")
        first_rows = self._written(record.keys[:MAX_RETURNED_ROWS]) if record else []
        records.commit(session, context, record or Record(self._layout.table, change.action), reason)
        return first_rows

    def _written(self, keys: Sequence[Row]) -> list[dict[str, Any]]:
        """Without what is masked for anyone, since approvers read the result too."""
        if self._change.action == "delete" or self._change.copies_masked():
            return []
        names = [
            name
            for name, it in self._layout.columns.items()
            if it.is_readable and name not in self._sight.restricted
        ]
        rows = Watch(self._session, self._layout, self._key, names).read(keys)
        return [dict(zip(names, map(_brief, row[len(self._key) :]), strict=True)) for row in rows if row]

    def _confirm_rows(self, context: ToolContext) -> None:
        """Once the rows are locked, nobody can change them between this look and the write."""
        change = self._change
        if change.action == "insert" or not change.picks_same_rows(self._key):
            return
        if self._layout.is_plain:
            self._session.rows(
                f"SELECT count(*) FROM (SELECT 1 {change.source}{self._session.locking}) AS held"
            )
        if not context.is_as_approved(change.preview()["before"]):
            problem = phrase("sql.rows.changed_meanwhile")
            raise ToolError(phrase("sql.rows.refused", problem=problem), code="rows_changed")

    def _obstacle(self, count: int) -> str:
        if count > MAX_ROWS:
            return phrase("sql.final.too_many", most=f"{MAX_ROWS:,}")
        if not self._change.picks_same_rows(self._key):
            return phrase("sql.final.unsteady")
        return records.obstacle(self._layout, self._sight, self._change.action, self._key, self._assigned)

    def _cascade(self, in_session: bool) -> str:
        links = [it for it in self._layout.links if it.follows_delete and self._change.action == "delete"]
        return phrase("sql.final.cascade") if any(self._is_followed(it, in_session) for it in links) else ""

    def _is_followed(self, link: Link, in_session: bool) -> bool:
        """Whether any row refers to a deleted one. What cannot be looked at may."""
        if not link.is_readable:
            return True
        name = self._session.name
        targets = ", ".join(f"{name(it)} AS c{n}" for n, it in enumerate(link.targets))
        sql = (
            f"SELECT 1 FROM {name(*link.table)} WHERE ({', '.join(map(name, link.columns))}) "
            f"IN (SELECT * FROM (SELECT {targets} {self._change.source}) AS matched) LIMIT 1"
        )
        try:
            sight_of(self._database, link.table)
            if in_session:
                return bool(
                    self._session.in_order(lambda _: self._session.rows(sql + self._session.locking), ())[0]
                )
            with self._database.select(sql, self._stopped) as (_, rows):
                return next(rows, None) is not None
        except (BadQuery, ToolError):
            return True

    def _finds_new_rows(self, key: Sequence[str]) -> bool:
        columns = self._layout.pick(key)
        session = self._session
        if session.returns_rows:
            return True
        given = self._change.inserted_constants(key)
        if given is None:
            return False
        if all(it is None for row in given for it in row):
            return session.tells_new_keys(columns)
        keys = session.as_stored_keys(columns, given) or []
        self._given_keys = [] if any(None in it for it in keys) else keys
        return bool(self._given_keys)

    def _insert(self, watch: Watch, allowed: int) -> Record | None:
        session = self._session
        keys = self._given_keys
        were_there = any(watch.read(keys))
        if keys:
            count = session.run(self._change.sql)
        else:
            count, keys = session.run_insert(self._change.sql, self._layout, self._layout.pick(self._key))
        confirm_count(count, allowed)
        after = watch.read(keys)
        is_exact = not were_there and len(set(keys)) == count and all(after)
        return watch.record("insert", keys, [None] * count, after) if is_exact else None

    def _overwrite(self, watch: Watch, allowed: int) -> Record | None:
        session = self._session
        change = self._change
        before = session.rows(f"SELECT {session.readings(watch.columns)} {change.source}{session.locking}")
        confirm_count(len(before), allowed)
        confirm_count(session.run(change.sql), allowed)
        keys = [row[: len(self._key)] for row in before] if self._key else []
        after = watch.read(keys) if keys else [None] * allowed
        is_exact = all(after) if change.action == "update" else not any(after)
        return watch.record(change.action, keys, before, after) if is_exact else None


def _brief(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return excerpt(value, MAX_RETURNED_CHARACTERS) if isinstance(value, str) else value
