"""What a change and its undo must know of one table."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from agentreach.connectors.sql.confinement import spelling

Action = Literal["insert", "update", "delete"]

ROWID = "_rowid_"

# By a declared type's first word.
_KINDS = {
    "integer": "int integer tinyint smallint mediumint bigint int2 int4 int8",
    "decimal": "decimal numeric",
    "float": "float double real",
    "boolean": "bool boolean",
    "text": "char character varchar nchar nvarchar text tinytext mediumtext longtext clob",
    "json": "json jsonb",
    "binary": "bytea binary varbinary blob tinyblob mediumblob longblob",
    "date": "date",
    "datetime": "datetime timestamp",
}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words.split()}


def kind_of(declared: str) -> str:
    if declared.endswith("[]"):
        return "array"
    return _KIND_OF.get(re.split(r"[\s(]", declared.lower())[0], "other")


def sizes_of(declared: str) -> tuple[int, ...]:
    """The numbers in `decimal(10, 2)`."""
    found = re.search(r"\(([-\d,\s]+)\)", declared)
    return tuple(map(int, found[1].split(","))) if found else ()


@dataclass(frozen=True)
class Column:
    name: str
    declared: str
    kind: str
    sizes: tuple[int, ...] = ()  # those that the engine enforces
    is_required: bool = False
    has_default: bool = False
    is_serial: bool = False  # the database numbers it
    is_computed: bool = False
    is_stamped: bool = False  # ON UPDATE CURRENT_TIMESTAMP
    is_readable: bool = True

    @property
    def is_filled(self) -> bool:
        """Whether the database gives it a value when an INSERT leaves it out."""
        return self.has_default or self.is_serial or self.is_computed


@dataclass(frozen=True)
class Link:
    """A foreign key that refers to the table."""

    table: Sequence[str]
    columns: Sequence[str]
    targets: Sequence[str]
    follows_delete: bool  # it cascades, or sets null or a default
    follows_update: bool
    is_readable: bool = True  # whether the account sees all of that table's rows


@dataclass(frozen=True)
class Layout:
    table: Sequence[str]  # the parts of its name, unquoted
    columns: Mapping[str, Column]
    keys: Sequence[Sequence[str]]  # each tells all rows apart; the primary key is first
    links: Sequence[Link]
    triggers: Collection[str]  # the actions that fire one
    is_plain: bool = True  # and no view, virtual table or other kind whose rows are stored elsewhere
    touched: Collection[str] = ()  # columns that a trigger sets to the time of an update, doing nothing else
    shows_triggers: bool = True  # to this account
    unseen_targets: Collection[str] = ()  # columns that a table may refer to, unknown to this account

    def pick(self, names: Iterable[str]) -> list[Column]:
        rowid = Column(ROWID, "integer", "integer")
        return [self.columns.get(name, rowid) if name == ROWID else self.columns[name] for name in names]

    @cached_property
    def stored(self) -> list[str]:
        return [name for name, it in self.columns.items() if not it.is_computed]

    def spelling(self, name: str) -> str | None:
        return name if name in self.columns else spelling(name.strip(), self.columns)


@dataclass(frozen=True)
class Sight:
    """Which of a table's columns the connector's settings restrict."""

    hidden: frozenset[str] = frozenset()
    masked: frozenset[str] = frozenset()  # for the caller
    restricted: frozenset[str] = frozenset()  # hidden, or masked for anyone
    unmasked_by: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the roles, by column
