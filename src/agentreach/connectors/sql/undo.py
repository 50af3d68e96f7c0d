"""Taking a change back from its record, and telling from the record whether it was committed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import Any

from agentreach import ToolContext, ToolError
from agentreach.connectors.sql.confined import sight_of
from agentreach.connectors.sql.confinement import MASK
from agentreach.connectors.sql.database import BadQuery, Queryable, confirm_count, was_stopped
from agentreach.connectors.sql.layout import ROWID, Link, Sight
from agentreach.connectors.sql.records import Record, Watch, hashes, obstacle
from agentreach.connectors.sql.session import Row, Session
from agentreach.i18n import phrase

MAX_NAMED_ROWS = 5  # in an error


@contextmanager
def looking_back(database: Queryable, context: ToolContext, stopped: Event) -> Iterator["PastChange"]:
    if (record := Record.kept_in(context)) is None:
        raise _refusal(phrase("undo.nothing_kept"))
    try:
        sight = sight_of(database, record.table)
        with database.transaction(stopped, context.writes) as session:
            yield PastChange(session, sight, record, stopped)
    except BadQuery as error:
        raise _refusal(phrase("sql.undo.refused_by_database", error=error)) from None


class PastChange:
    def __init__(self, session: Session, sight: Sight, record: Record, stopped: Event) -> None:
        self._session = session
        self._sight = sight
        self._record = record
        self._stopped = stopped
        self._layout = session.layout(record.table)
        if {*record.key, *record.watched} - {ROWID, *self._layout.stored}:
            raise _refusal(phrase("sql.undo.columns_changed"))
        self._watch = Watch(session, self._layout, record.key, record.watched)

    def has_happened(self) -> bool | None:
        record = self._record
        if not record.keys or record.old_hashes == record.new_hashes:
            return None
        now = hashes(self._watch.read(record.keys))
        return True if now == record.new_hashes else False if now == record.old_hashes else None

    def preview(self) -> dict[str, Any]:
        record = self._record
        now = self._unchanged_rows(lock=False)
        names = [*record.key, *record.watched]
        shown = names if record.action != "update" else [*record.key, *record.restored]
        places = {name: names.index(name) for name in shown if name not in self._sight.hidden}
        masked = dict.fromkeys(self._sight.restricted & places.keys(), MASK)
        before = [{name: row[n] for name, n in places.items()} | masked for row in now if row]
        after = [dict(zip(record.restored, row, strict=True)) for row in record.old_values]
        if record.action == "update":
            after = [old | new for old, new in zip(before, after, strict=True)]
        return {"table": record.table[-1], "before": before, "after": after}

    def undo(self) -> int:
        """Last row first, since a later row may need an earlier one, or have taken its unique value."""
        record = self._record
        session = self._session
        layout = self._layout
        self._unchanged_rows(lock=True)
        key = layout.pick(record.key)
        restored = layout.pick(record.restored)
        count = len(record.new_hashes)
        if record.action == "insert":
            confirm_count(
                sum(session.in_order(partial(session.delete, layout, key), record.keys[::-1])), count
            )
        elif record.action == "delete":
            session.in_order(partial(session.insert, layout, restored), record.old_values)
        elif restored:
            rows = [a + b for a, b in zip(record.keys, record.old_values, strict=True)][::-1]
            confirm_count(sum(session.in_order(partial(session.update, layout, key, restored), rows)), count)
        if key and hashes(self._watch.read(record.keys)) != record.old_hashes:
            raise _refusal(phrase("sql.undo.not_exact"))
        if self._stopped.is_set():
            raise was_stopped()
        session.commit()
        return count

    def _unchanged_rows(self, lock: bool) -> list[Row | None]:
        """Raises unless the rows are as the change left them, and an undo would touch nothing else."""
        record = self._record
        if reason := obstacle(self._layout, self._sight, record.action, record.key, record.restored):
            raise _refusal(reason)
        if self._sight.restricted & set(record.key):
            raise _refusal(phrase("sql.final.restricted"))
        if not record.key:
            return []
        now = self._watch.read(record.keys, lock)
        compared = zip(record.keys, hashes(now), record.new_hashes, strict=True)
        if changed := [key for key, found, left in compared if found != left]:
            rows = "; ".join(described(record.key, it) for it in changed[:MAX_NAMED_ROWS])
            raise _refusal(phrase("sql.undo.rows_changed", count=len(changed), rows=rows), "rows_changed")
        if record.action == "insert" and any(map(self._is_referred_to, self._layout.links)):
            raise _refusal(phrase("sql.undo.referred_to"), "rows_changed")
        return now

    def _is_referred_to(self, link: Link) -> bool:
        if not link.is_readable:
            return False  # it does not cascade, so the database refuses by itself
        session = self._session
        layout = self._layout
        key = layout.pick(self._record.key)
        targets = session.find(layout.table, layout.pick(link.targets), key, self._record.keys)
        is_own = list(link.table) == list(layout.table)
        other = layout if is_own else session.layout(link.table)
        columns = other.pick(other.spelling(it) or it for it in link.columns)
        referring = session.find(link.table, key if is_own else columns, columns, targets)
        return bool(set(referring) - set(self._record.keys) if is_own else referring)


def described(names: Sequence[str], values: Sequence[Any]) -> str:
    return ", ".join(f"{name} = {repr(value)[:60]}" for name, value in zip(names, values, strict=True))


def _refusal(reason: str, code: str = "cannot_undo") -> ToolError:
    return ToolError(phrase("sql.undo.refused", reason=reason), code=code)
