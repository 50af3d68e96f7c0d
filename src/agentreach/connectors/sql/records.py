"""The record that a change keeps before it commits, and the reasons why one could not be taken back.

It holds the old values that an undo writes back, and otherwise only a hash of each row. The value of a
masked or hidden column is never in it.
"""

import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from agentreach import ToolContext
from agentreach.connectors.sql.database import was_stopped
from agentreach.connectors.sql.layout import Action, Layout, Sight
from agentreach.connectors.sql.session import Row, Session
from agentreach.i18n import phrase

MAX_ROWS = 100_000

_INVERSE = {"insert": "delete", "update": "update", "delete": "insert"}
_pack = msgspec.msgpack.encode


class Record(msgspec.Struct):
    """This is stored data. Its lists have one item for each row."""

    table: Sequence[str]
    action: Action
    key: Sequence[str] = ()
    watched: Sequence[str] = ()  # the columns that the hashes cover
    restored: Sequence[str] = ()  # the columns in `old_values`
    keys: list[tuple[Any, ...]] = []
    old_values: list[tuple[Any, ...]] = []
    old_hashes: list[bytes | None] = []  # None where there was no row
    new_hashes: list[bytes | None] = []

    @staticmethod
    def kept_in(context: ToolContext) -> "Record | None":
        content = context.kept.read_bytes() if context.kept else b""
        return msgspec.msgpack.decode(content, type=Record) if content else None


class Watch:
    """Reads rows by key. Each is given as its key, then its watched columns."""

    def __init__(self, session: Session, layout: Layout, key: Sequence[str], watched: Sequence[str]) -> None:
        self.key = key
        self.watched = watched
        self.columns = layout.pick([*key, *watched])
        self._session = session
        self._layout = layout

    @staticmethod
    def of(session: Session, layout: Layout, sight: Sight, action: Action, key: Sequence[str]) -> "Watch":
        """Undoing an insert deletes the whole row, so a change to any column of it must be seen."""
        left_out = set() if action == "insert" else set(sight.restricted)
        if action != "delete":
            left_out.update(layout.touched)
        watched = [it for it in layout.stored if layout.columns[it].is_readable and it not in left_out]
        return Watch(session, layout, key, watched)

    def read(self, keys: Sequence[Row], lock: bool = False) -> list[Row | None]:
        """None for a key that has no row, and an empty row for one that has several."""
        width = len(self.key)
        found: dict[Row, Row] = {}
        for row in self._session.find(self._layout.table, self.columns, self.columns[:width], keys, lock):
            found[row[:width]] = () if row[:width] in found else row
        return [found.get(key) for key in keys]

    def record(
        self, action: Action, keys: list[Row], before: Sequence[Row | None], after: Sequence[Row | None]
    ) -> Record:
        places = dict(enumerate(self.watched, len(self.key))) if action != "insert" else {}
        if action == "update":
            pairs = [(old, new) for old, new in zip(before, after, strict=True) if old and new]
            places = {
                n: name
                for n, name in places.items()
                if self.columns[n].is_stamped or any(old[n] != new[n] for old, new in pairs)
            }
        old_values = [tuple(row[n] for n in places) for row in before if row]
        restored = list(places.values())
        table = self._layout.table
        return Record(
            table, action, self.key, self.watched, restored, keys, old_values, hashes(before), hashes(after)
        )


def hashes(rows: Sequence[Row | None]) -> list[bytes | None]:
    return [None if row is None else hashlib.blake2b(_pack(row), digest_size=12).digest() for row in rows]


def usable_keys(layout: Layout, sight: Sight, assigned: Collection[str] = ()) -> list[Sequence[str]]:
    """Those that may be kept, and that the change leaves as they are."""
    return [
        key
        for key in layout.keys
        if all(
            it.is_readable
            and not it.is_computed
            and it.name not in sight.restricted
            and it.name not in assigned
            for it in layout.pick(key)
        )
    ]


def obstacle(
    layout: Layout, sight: Sight, action: Action, key: Sequence[str], assigned: Collection[str] = ()
) -> str:
    """Why the table or the columns rule out an undo, if they do."""
    if not layout.is_plain:
        return phrase("sql.final.not_plain")
    if {action, _INVERSE[action]} & set(layout.triggers):
        return phrase("sql.final.trigger")
    if not layout.shows_triggers:
        return phrase("sql.final.unseen_triggers")
    overwritten = set(layout.stored if action == "delete" else assigned)
    if action == "update":
        overwritten |= {name for name, it in layout.columns.items() if it.is_stamped}
    if overwritten & sight.restricted or not all(it.is_readable for it in layout.pick(overwritten)):
        return phrase("sql.final.restricted")
    if not key and action != "delete":
        return phrase("sql.final.no_key")
    if layout.unseen_targets and (action != "update" or overwritten & set(layout.unseen_targets)):
        return phrase("sql.final.unseen_links")
    for link in layout.links:
        if action == "update" and link.follows_update and overwritten & set(link.targets):
            return phrase("sql.final.cascade")
        if action == "insert" and link.follows_delete and not link.is_readable:
            return phrase("sql.final.cascade")
    return ""


def about_undo(reason: str) -> dict[str, str]:
    """For a preview."""
    return {"cannot_undo": phrase("sql.cannot_undo", reason=reason)} if reason else {}


def begin(context: ToolContext) -> None:
    """An empty record. After a crash, it proves that the change did not come to its commit."""
    context.keep(b"")


def commit(session: Session, context: ToolContext, record: Record, reason: str) -> None:
    """The record is on disk first, so no crash leaves a change without one."""
    if reason:
        record = msgspec.structs.replace(record, restored=(), old_values=[])
    context.keep(_pack(record), phrase("sql.cannot_undo", reason=reason) if reason else "")
    if context.stopped.is_set():
        raise was_stopped()
    session.commit()
