"""What an engine needs to keep a statement to the data that its caller may see.

A statement never reads a restricted table. It reads a stand-in of the same name, which lacks the hidden
columns and has a constant in place of each masked one. The database resolves the names, and each engine has
a way to make sure that the statement reaches nothing else. So no secret depends on our reading of the SQL.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from agentreach import ToolError
from agentreach.i18n import phrase

MASK = "***"

_PART = re.compile(r'"((?:[^"]|"")*)"|`((?:[^`]|``)*)`|([^.]+)')


@dataclass(frozen=True)
class Visible:
    """A table as one caller may see it. Column names are unquoted."""

    table: str  # as the schema has it
    columns: Sequence[str]
    masked: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()
    key: frozenset[str] = frozenset()

    @property
    def restricted(self) -> frozenset[str]:
        return self.masked | self.hidden

    @property
    def name(self) -> str:
        return parts_of(self.table)[-1]

    def select_list(self, mark: str) -> str:
        return ", ".join(
            f"'{MASK}' AS {quote(it, mark)}" if it in self.masked else quote(it, mark) for it in self.columns
        )


@dataclass(frozen=True)
class Confinement:
    stand_ins: Mapping[str, Visible] = field(default_factory=dict)  # by the name that the statement uses
    functions: Sequence[str] = ()  # the database's own that may be called
    identity: Mapping[str, str] = field(default_factory=dict)  # PostgreSQL's settings that name the caller


@dataclass(frozen=True)
class Derivation:
    """A view, or else one generated column, that shows data which is stored under another name."""

    table: str
    definition: str | None  # None if the account may not read it
    column: str = ""
    skips_row_security: bool = False


@dataclass(frozen=True)
class Catalog:
    homes: Mapping[str, str]  # the schema that each table is in
    derivations: Sequence[Derivation]


def parts_of(name: str) -> list[str]:
    """Of a name that may be quoted and qualified."""
    return [a.replace('""', '"') or b.replace("``", "`") or c for a, b, c in _PART.findall(name)]


def plain(name: str) -> str:
    return ".".join(parts_of(name))


def spelling(name: str, known: Collection[str]) -> str | None:
    """The one of `known` that is meant, in any case. None if there is none, or several."""
    alike = [it for it in known if it.casefold() == name.casefold()]
    return name if name in known else alike[0] if len(alike) == 1 else None


def nearest(name: str, known: Collection[str]) -> str:
    return ", ".join(get_close_matches(name[:128], known, n=5, cutoff=0))


def quote(name: str, mark: str) -> str:
    return mark + name.replace(mark, mark * 2) + mark


def mentions(sql: str, name: str) -> bool:
    """Anywhere, in text and comments too."""
    return re.search(rf"(?<![^\W\d]){re.escape(name.casefold())}(?!\w)", sql.casefold()) is not None


def out_of_reach(name: str) -> ToolError:
    message = phrase("sql.use_listed", name=name)
    return ToolError(message, code="restricted")
