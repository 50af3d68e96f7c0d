"""One transaction in which rows are read and written by key. Each engine has a subclass.

A value is null, a boolean, an integer, a float, text or bytes, and is written back exactly as it was read.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from agentreach.connectors.sql.confinement import quote
from agentreach.connectors.sql.database import BadQuery
from agentreach.connectors.sql.layout import Column, Layout
from agentreach.connectors.sql.values import Misfit, fit

T = TypeVar("T")
Row = tuple[Any, ...]
Columns = Sequence[Column]


class BadRow(BadQuery):
    def __init__(self, place: int, error: BadQuery) -> None:
        super().__init__(str(error))
        self.place = place


class Session(ABC):
    mark = "`"
    locking = ""  # after a SELECT, so that the rows stay as they were read
    returns_rows = True  # whether an INSERT can have RETURNING
    faults: tuple[type[Exception], ...]  # the driver's

    def __init__(
        self, explain: Callable[[Any], Exception], screen: Callable[[str], None] = lambda sql: None
    ) -> None:
        """`screen` refuses a statement that someone else wrote, if a function in it reaches past tables."""
        self._explain = explain
        self.screen = screen

    @abstractmethod
    def layout(self, table: Sequence[str]) -> Layout: ...

    @abstractmethod
    def rows(self, sql: str) -> list[Row]: ...

    @abstractmethod
    def run(self, sql: str) -> int:
        """Runs one statement that someone else wrote, and counts the rows that it matched."""

    @abstractmethod
    def run_insert(self, sql: str, layout: Layout, key: Columns) -> tuple[int, list[Row]]:
        """Also gives the keys that the database can tell of the new rows."""

    @abstractmethod
    def as_stored(self, column: Column, values: Sequence[Any]) -> list[Any]:
        """What fitted values would read as, once written. This changes nothing."""

    @abstractmethod
    def find(
        self, table: Sequence[str], columns: Columns, key: Columns, keys: Sequence[Row], lock: bool = False
    ) -> list[Row]: ...

    @abstractmethod
    def insert(self, layout: Layout, columns: Columns, rows: Sequence[Row], key: Columns = ()) -> list[Row]:
        """Gives the new rows' keys, in their order, if `key` names one."""

    @abstractmethod
    def update(self, layout: Layout, key: Columns, columns: Columns, rows: Sequence[Row]) -> int:
        """Each row is its key, then its new values."""

    @abstractmethod
    def delete(self, layout: Layout, key: Columns, keys: Sequence[Row]) -> int: ...

    @abstractmethod
    def commit(self) -> None:
        """Raises UnknownOutcome if it cannot tell whether that happened."""

    def tells_new_keys(self, key: Columns) -> bool:
        """Whether it can tell the values that the database gives these columns."""
        return True

    def reading(self, column: Column) -> str:
        return self.name(column.name)

    def name(self, *parts: str) -> str:
        return ".".join(quote(it, self.mark) for it in parts)

    def names(self, columns: Columns) -> str:
        return ", ".join(self.name(it.name) for it in columns)

    def readings(self, columns: Columns) -> str:
        return ", ".join(map(self.reading, columns))

    def as_stored_keys(self, key: Columns, given: Sequence[Sequence[Any]]) -> list[Row] | None:
        """What these values of a key would read as, once written. None if one does not fit its column."""
        try:
            fitted = [self.as_stored(it, [fit(row[n], it) for row in given]) for n, it in enumerate(key)]
        except (Misfit, BadQuery):
            return None
        return list(zip(*fitted, strict=True))

    def in_order(self, apply: Callable[[Sequence[Any]], T], rows: Sequence[Any], start: int = 0) -> list[T]:
        """Applies all rows at once. If that fails it goes by halves, to raise BadRow for the one at fault."""
        try:
            with self._savepoint():
                return [apply(rows)]
        except BadQuery as error:
            if len(rows) <= 1:
                raise BadRow(start, error) from None
        half = len(rows) // 2
        return self.in_order(apply, rows[:half], start) + self.in_order(apply, rows[half:], start + half)

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        self.rows("SAVEPOINT reach_rows")
        try:
            yield
        except self.faults as fault:
            error = self._explain(fault)
            if not isinstance(error, BadQuery):
                raise
            try:
                self.rows("ROLLBACK TO SAVEPOINT reach_rows")
            except self.faults:  # the fault has ended the whole transaction
                raise fault from None
            raise error from None
        self.rows("RELEASE SAVEPOINT reach_rows")


def batches(items: Iterable[T], count: int, size: Callable[[T], int] = lambda _: 0) -> Iterator[list[T]]:
    """Of at most `count` items, and about a million of `size`."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) == count or total > 1_000_000:
            yield batch
            batch = []
            total = 0
    if batch:
        yield batch
