"""Rows that go into a table by handle. The preview and the write work out the same plan."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from threading import Event
from typing import Any, TypeVar

from agentreach import Table, ToolContext, ToolError
from agentreach.connectors.sql import records
from agentreach.connectors.sql.confined import sight_of
from agentreach.connectors.sql.confinement import MASK, nearest, parts_of, plain, spelling
from agentreach.connectors.sql.database import BadQuery, Queryable, confirm_count
from agentreach.connectors.sql.layout import ROWID, Action, Column, Layout, Sight
from agentreach.connectors.sql.records import MAX_ROWS, Record, Watch
from agentreach.connectors.sql.session import BadRow, Row, Session
from agentreach.connectors.sql.undo import MAX_NAMED_ROWS, described
from agentreach.connectors.sql.values import Misfit, fit, is_same
from agentreach.i18n import joined, phrase

T = TypeVar("T")
Values = dict[str, Any]  # one row. A column that it lacks keeps its value, or gets its default


@contextmanager
def planning(
    database: Queryable, table: str, make: Callable[..., "BulkChange"], stopped: Event, writes: bool
) -> Iterator["BulkChange"]:
    """`make` takes the session, the table's layout and the caller's sight of it."""
    try:
        name = _find_table(database, table, stopped)
        sight = sight_of(database, name)
        with database.transaction(stopped, writes) as session:
            yield make(session, session.layout(name), sight, lock=writes)
    except BadQuery as error:
        raise _refusal(phrase("sql.rows.refused_by_database", error=error), "sql_error") from None


class BulkChange(ABC):
    action: Action

    def __init__(self, session: Session, layout: Layout, sight: Sight, given: Table) -> None:
        if not layout.is_plain:
            raise _refusal(phrase("sql.rows.not_plain"))
        if len(given) > MAX_ROWS:
            raise _refusal(
                phrase("sql.rows.too_many", rows=f"{len(given):,}", most=f"{MAX_ROWS:,}"), "too_large"
            )
        self.key: Sequence[str] = ()  # by which the caller picks rows
        self._session = session
        self._layout = layout
        self._sight = sight
        self._rounded: Counter[str] = Counter()
        self._rows: list[Values] = [{} for _ in range(len(given))]
        self._changes: dict[int, Values] = {}  # what is written, by its place in `_rows`
        self._identity: Sequence[str] = ()  # the key by which an undo finds the rows
        source = list(given)
        names = given.columns or list(dict.fromkeys(name for row in source for name in row))
        self._names = [self._column(it).name for it in names]
        if repeated := [name for name, count in Counter(self._names).items() if count > 1]:
            raise _refusal(phrase("sql.rows.column_twice", name=repeated[0]))
        for name, column in zip(names, layout.pick(self._names), strict=True):
            self._take(column, {n: row[name] for n, row in enumerate(source) if name in row})

    def __len__(self) -> int:
        return len(self._changes)

    def preview(self) -> dict[str, Any]:
        layout = self._layout
        shown: dict[str, Any] = {"table": layout.table[-1], "before": self._before(), "after": self._after()}
        notes = [phrase("sql.rows.rounded", name=name, count=count) for name, count in self._rounded.items()]
        if self.action in layout.triggers or set(layout.touched) & set(self._names):
            notes.append(phrase("sql.rows.triggers"))
        shown |= self.counts() | records.about_undo(self._obstacle())
        return shown | {"note": joined(notes)} if notes else shown

    def roles_behind_key(self) -> list[Sequence[str]]:
        """A match tells a value of the key's columns, which a role may have unmasked."""
        return [roles for name, roles in self._sight.unmasked_by.items() if name in self.key]

    def commit(self, context: ToolContext) -> None:
        if len(self) != context.records or not context.is_as_approved(self._before()):
            raise _refusal(phrase("sql.rows.changed_meanwhile"), "rows_changed")
        watch = Watch.of(self._session, self._layout, self._sight, self.action, self._identity)
        record = self._write(watch) or Record(self._layout.table, self.action)
        records.commit(self._session, context, record, self._obstacle())

    @abstractmethod
    def counts(self) -> dict[str, int]: ...

    @abstractmethod
    def _before(self) -> list[Values]: ...

    @abstractmethod
    def _after(self) -> list[Values]: ...

    @abstractmethod
    def _write(self, watch: Watch) -> Record | None: ...

    def _obstacle(self) -> str:
        assigned = set[str]().union(*self._changes.values()) if self.action == "update" else set()
        return records.obstacle(self._layout, self._sight, self.action, self._identity, assigned)

    def _column(self, given: str) -> Column:
        name = self._layout.spelling(given)
        if name is None or name in self._sight.hidden:
            known = ", ".join(it for it in self._layout.stored if it not in self._sight.hidden)
            raise _refusal(phrase("sql.rows.no_column", name=given[:100], known=known[:800]))
        return self._layout.columns[name]

    def _take(self, column: Column, given: dict[int, Any]) -> None:
        fitted = []
        for place, value in given.items():
            if value == MASK and column.name in self._sight.restricted:
                raise self._bad_row(place, phrase("sql.rows.is_mask", name=column.name), "masked")
            try:
                fitted.append(fit(value, column))
            except Misfit as takes:
                raise self._bad_value(place, column, value, takes) from None
            if column.kind == "decimal" and column.sizes and value is not None:
                self._rounded[column.name] += Decimal(fitted[-1]) != Decimal(str(value))
        self._rounded = +self._rounded
        try:
            stored = self._session.as_stored(column, fitted)
        except BadRow as error:
            place = list(given)[error.place]
            raise self._bad_value(place, column, given[place], error) from None
        for place, value in zip(given, stored, strict=True):
            self._rows[place][column.name] = value

    def _bad_value(self, place: int, column: Column, value: Any, problem: object) -> ToolError:
        is_secret = column.name in self._sight.restricted
        shown = MASK if is_secret else repr(value if isinstance(value, str) else str(value))[:60]
        problem = "" if is_secret and isinstance(problem, BadRow) else problem  # a server quotes the value
        said = phrase("sql.rows.misfit", name=column.name, type=column.declared, value=shown, problem=problem)
        return self._bad_row(place, said, "bad_rows")

    def _bad_row(self, place: int, problem: object, code: str = "sql_error") -> ToolError:
        return _refusal(phrase("sql.rows.at", row=self._row_name(place), problem=problem), code)

    def _row_name(self, place: int) -> str:
        row = self._masked(self._rows[place])
        key = self.key or next((it for it in self._layout.keys if row.keys() >= set(it)), ())
        return f"{place + 1} ({described(key, [row.get(it) for it in key])})" if key else str(place + 1)

    def _masked(self, row: Values) -> Values:
        """Whatever the caller's roles, since approvers see it too."""
        restricted = self._sight.restricted
        return row | dict.fromkeys(restricted & row.keys(), MASK) if restricted else row

    def _check_written(self) -> None:
        written = set[str]().union(*self._changes.values())
        for column in self._layout.pick(it for it in self._names if it in written):
            if column.is_computed:
                raise _refusal(phrase("sql.rows.computed", name=column.name))
            if column.is_required and self.action not in self._layout.triggers:  # which may fill it in
                empty = (n for n, row in self._changes.items() if row.get(column.name, "") is None)
                if (place := next(empty, None)) is not None:
                    raise self._bad_row(place, phrase("sql.rows.required", name=column.name), "bad_rows")

    def _places_by(self, key: Sequence[str]) -> dict[Row, int]:
        places: dict[Row, int] = {}
        for place, row in enumerate(self._rows):
            values = tuple(map(row.get, key))
            if None in values:
                raise self._bad_row(place, phrase("sql.rows.empty_key"), "bad_rows")
            if (first := places.setdefault(values, place)) != place:
                raise self._bad_row(place, phrase("sql.rows.key_repeats", row=first + 1), "key_repeats")
        return places

    def _groups(self) -> Iterator[tuple[list[Column], list[int]]]:
        """The places of the rows that have the same columns."""
        groups = defaultdict(list)
        for place, row in self._changes.items():
            groups[tuple(row)].append(place)
        return ((self._layout.pick(names), places) for names, places in groups.items())

    def _apply(self, apply: Callable[[Sequence[Row]], T], places: list[int], rows: list[Row]) -> list[T]:
        try:
            return self._session.in_order(apply, rows)
        except BadRow as error:
            raise self._bad_row(places[error.place], error) from None

    def _read_back(self, watch: Watch, keys: list[Row]) -> list[Row | None]:
        """Raises unless the database holds what the approval showed, where no trigger may have a say."""
        found = watch.read(keys)
        if self.action in self._layout.triggers:
            return found
        # An engine may have its own spelling for a type that we do not know.
        checked = [
            (n, it) for n, it in enumerate(watch.columns) if it.name in self._names and it.kind != "other"
        ]
        for (place, given), row in zip(self._changes.items(), found, strict=True):
            if not row:
                raise self._bad_row(place, phrase("sql.rows.not_found_again"))
            for n, column in checked:
                if column.name in given and not is_same(column, given[column.name], row[n]):
                    raise self._bad_row(place, phrase("sql.rows.altered", name=column.name))
        return found


class BulkInsert(BulkChange):
    action = "insert"

    def __init__(self, session: Session, layout: Layout, sight: Sight, given: Table, lock: bool) -> None:
        super().__init__(session, layout, sight, given)
        for column in layout.pick(self._names):
            for row in self._rows if column.is_serial else ():
                if row.get(column.name) is None:
                    row.pop(column.name, None)
        self._changes = dict(enumerate(self._rows))
        self._check_written()
        in_all = set(self._names).intersection(*self._rows)
        for name, column in layout.columns.items():
            is_filled = column.is_filled or name in in_all
            if (
                self._rows
                and column.is_required
                and not (is_filled or name in sight.hidden or layout.triggers)
            ):
                place = next(n for n, row in enumerate(self._rows) if name not in row)
                raise self._bad_row(place, phrase("sql.rows.required", name=name), "bad_rows")
        keys = records.usable_keys(layout, sight)
        known = (it for it in keys if in_all >= set(it) or session.tells_new_keys(layout.pick(it)))
        self._identity = next(known, ())
        if not (lock or layout.triggers):  # the write leaves this to the database
            for key in keys:
                if in_all >= set(key):
                    self._refuse_taken(key)

    def _refuse_taken(self, key: Sequence[str]) -> None:
        """So that nobody is asked to approve what must fail."""
        places = self._places_by(key)
        found = Watch(self._session, self._layout, key, ()).read(list(places))
        if taken := [place for place, row in zip(places.values(), found, strict=True) if row]:
            rows = "; ".join(map(self._row_name, taken[:MAX_NAMED_ROWS]))
            raise _refusal(phrase("sql.rows.key_taken", count=len(taken), rows=rows), "key_taken")

    def counts(self) -> dict[str, int]:
        return {"rows_inserted": len(self)}

    def _before(self) -> list[Values]:
        return []

    def _after(self) -> list[Values]:
        return list(map(self._masked, self._rows))

    def _write(self, watch: Watch) -> Record | None:
        key = self._layout.pick(self._identity)
        new_keys: dict[int, Row] = {}
        for columns, places in self._groups():
            insert = partial(self._session.insert, self._layout, columns, key=key)
            parts = self._apply(insert, places, [tuple(self._rows[n].values()) for n in places])
            new_keys.update(zip(places, (it for part in parts for it in part), strict=False))
        if not key:
            return None
        confirm_count(len(new_keys), len(self))  # a trigger may drop rows
        keys = [new_keys[place] for place in self._changes]
        return watch.record("insert", keys, [None] * len(keys), self._read_back(watch, keys))


class BulkUpdate(BulkChange):
    action = "update"

    def __init__(
        self,
        session: Session,
        layout: Layout,
        sight: Sight,
        given: Table,
        key: Sequence[str],
        skip_missing: bool,
        lock: bool,
    ) -> None:
        super().__init__(session, layout, sight, given)
        self.key = self._chosen_key(key)
        self._assigned = [it for it in self._names if it not in self.key]
        if self._rows and not self._assigned:
            raise _refusal(phrase("sql.rows.only_key"))
        usable = records.usable_keys(layout, sight, self._assigned)
        # The caller's key will do, since it has been found to match one row each.
        self._locator = self.key if self.key in usable or not usable else usable[0]
        self._identity = () if sight.restricted & set(self._locator) else self._locator
        self._old: dict[int, Values] = {}
        self._missing: list[int] = []
        self._match(lock)
        if self._missing and not skip_missing:
            rows = "; ".join(map(self._row_name, self._missing[:MAX_NAMED_ROWS]))
            raise _refusal(phrase("sql.rows.no_match", count=len(self._missing), rows=rows), "no_match")
        self._check_written()

    def _chosen_key(self, key: Sequence[str]) -> list[str]:
        primary = next((it for it in self._layout.keys if ROWID not in it), ())
        names = list(dict.fromkeys(self._column(it).name for it in key)) or list(primary)
        if not names or self._sight.hidden & set(names) or (self._rows and set(names) - set(self._names)):
            raise _refusal(phrase("sql.rows.no_key", columns=", ".join(self._names)[:800]))
        if masked := self._sight.masked & set(names):
            raise _refusal(phrase("sql.rows.masked_key", name=min(masked)), "masked")
        return names

    def _match(self, lock: bool) -> None:
        """A restricted column is not read, since to say that it would not change is to give its value."""
        places = self._places_by(self.key)
        compared = [
            it
            for it in self._layout.pick(self._assigned)
            if it.is_readable and it.name not in self._sight.restricted
        ]
        names = [*self._locator, *(it.name for it in compared)]
        found = Watch(self._session, self._layout, self.key, names).read(list(places), lock)
        can_compare = len(compared) == len(self._assigned)
        for place, stored in zip(places.values(), found, strict=True):
            if stored is None:
                self._missing.append(place)
                continue
            if not stored:
                raise self._bad_row(place, phrase("sql.rows.key_not_unique"), "key_not_unique")
            row = self._rows[place]
            old = dict(zip([*self.key, *names], stored, strict=True))
            new = {name: row[name] for name in self._assigned if name in row}
            is_known = can_compare or new.keys() <= old.keys()
            if is_known and all(is_same(it, old[it.name], new[it.name]) for it in compared if it.name in new):
                continue
            self._old[place] = old
            self._changes[place] = new

    def counts(self) -> dict[str, int]:
        unchanged = len(self._rows) - len(self) - len(self._missing)
        counts = {"rows_updated": len(self), "rows_unchanged": unchanged}
        return counts | {"rows_skipped": len(self._missing)} if self._missing else counts

    def _before(self) -> list[Values]:
        names = [*self.key, *self._assigned]
        return [self._masked({name: old.get(name, MASK) for name in names}) for old in self._old.values()]

    def _after(self) -> list[Values]:
        return [
            self._masked(old | new) for old, new in zip(self._before(), self._changes.values(), strict=True)
        ]

    def _write(self, watch: Watch) -> Record | None:
        locator = self._layout.pick(self._locator)
        located = {place: tuple(old[it] for it in self._locator) for place, old in self._old.items()}
        keys = list(located.values())
        before = watch.read(keys) if self._identity else []
        for columns, places in self._groups():
            update = partial(self._session.update, self._layout, locator, columns)
            rows = [(*located[n], *self._changes[n].values()) for n in places]
            confirm_count(sum(self._apply(update, places, rows)), len(rows))
        return watch.record("update", keys, before, self._read_back(watch, keys)) if self._identity else None


def _find_table(database: Queryable, given: str, stopped: Event) -> list[str]:
    tables = {plain(it): it for it in database.schema(stopped)}
    wanted = given if given in tables else plain(given.strip())
    if (name := spelling(wanted, tables)) is None:
        near = nearest(wanted, tables)
        raise _refusal(phrase("sql.rows.no_table", name=given[:100], near=near), "sql_error")
    return parts_of(tables[name])


def _refusal(problem: str, code: str = "bad_rows") -> ToolError:
    return ToolError(phrase("sql.rows.refused", problem=problem), code=code)
