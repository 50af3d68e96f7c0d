"""The settings that say what may be seen, applied to the tables that a database has."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentreach import ConfigError, Principal
from agentreach.connectors.sql.confinement import (
    Catalog,
    Derivation,
    Visible,
    mentions,
    nearest,
    parts_of,
    plain,
    spelling,
)
from agentreach.connectors.sql.database import Schema
from agentreach.i18n import phrase

NOBODY = Principal("")  # for what is shown to several people, whatever their roles

_EVERY_COLUMN = re.compile(
    r"(\bselect|\bdistinct|\ball|[,.])\s*\*|\*\s*(,|from\b)|\bnatural\b", re.IGNORECASE
)
_LINK = re.compile(r" ?-> (.+?)(?= /\*|$)")


@dataclass(frozen=True)
class AccessSettings:
    tables: Sequence[str] | None
    columns: Mapping[str, Sequence[str]]
    masked: Mapping[str, Sequence[str]]  # by TABLE.COLUMN, the roles that see it
    functions: Sequence[str]
    principal_setting: str | None
    roles_setting: str | None

    @property
    def passes_identity(self) -> bool:
        return bool(self.principal_setting or self.roles_setting)

    @property
    def restricts(self) -> bool:
        return self.tables is not None or bool(self.columns or self.masked) or self.passes_identity

    def notes_on_masks(self) -> dict[str, Sequence[str]]:
        """For the tools' descriptions, each with the roles to which it does not apply."""
        columns: dict[tuple[str, ...], list[str]] = {}
        for name, roles in self.masked.items():
            if roles:  # the schema marks those that nobody sees
                columns.setdefault(tuple(roles), []).append(name)
        return {f"Masked for this user: {', '.join(names)}.": roles for roles, names in columns.items()}

    def check(self, engines: set[str]) -> None:
        """What can be told without the database."""
        if bare := [it for it in self.masked if "." not in it]:
            raise ValueError(phrase("sql.mask_shape", name=bare[0]))
        if self.functions and not self.restricts:
            raise ValueError(phrase("sql.functions_alone"))
        if self.passes_identity and engines != {"postgres"}:
            raise ValueError(phrase("sql.identity_needs_postgresql"))
        names = [it for it in (self.principal_setting, self.roles_setting) if it is not None]
        custom = names[1:] if self.principal_setting == "role" else names
        if len(set(names)) < len(names) or not all(re.fullmatch(r"\w+(\.\w+)+", it) for it in custom):
            raise ValueError(phrase("sql.setting_shape"))


def by_dotted_name(given: Any) -> Any:
    """In TOML, a key with dots and no quotes makes nested tables."""
    if not isinstance(given, Mapping):
        return given
    flat: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{name}.{inner}": it for inner, it in by_dotted_name(value).items()}
        else:
            flat[name] = value
    return flat


class Access:
    """Raises ConfigError for a name that the database lacks, since a mistyped mask would hide nothing."""

    schema_query = "SELECT * FROM name LIMIT 1 (a wrong name is answered with the nearest ones)"

    def __init__(self, settings: AccessSettings, schema: Schema, catalog: Catalog) -> None:
        self.homes = catalog.homes
        self.left_out: list[str] = []  # views and generated columns that would give restricted data away
        self._schema = schema
        self._names = {plain(table): table for table in schema}
        self._columns = {table: [parts_of(it)[0] for it in columns] for table, columns in schema.items()}
        self._listed = {self._table(name, "tables") for name in settings.tables or ()}
        self._tables = set(schema if settings.tables is None else self._listed)
        self._chosen: dict[str, set[str]] = {}
        self._hidden: dict[str, set[str]] = {table: set() for table in schema}
        self._masks: dict[str, dict[str, Sequence[str]]] = {table: {} for table in schema}
        for name, columns in settings.columns.items():
            self._choose(self._table(name, "columns"), columns)
        for name, roles in settings.masked.items():
            table_name, _, column = name.rpartition(".")
            table = self._table(table_name, "masked")
            self._masks[table][self._column(table, column, "masked")] = roles
        derivations = catalog.derivations
        self._hide_generated_columns([it for it in derivations if it.column and it.table in schema])
        self._hide_views([it for it in derivations if not it.column], settings.passes_identity)

    def visible(self, principal: Principal) -> list[Visible]:
        return [self._visible(table, principal) for table in self._schema if table in self._tables]

    def unmasked(self, principal: Principal) -> Iterator[tuple[Visible, Sequence[str]]]:
        """For each column that a role shows it: the table with only that one masked, and the roles."""
        for table, masks in self._masks.items():
            for column, roles in masks.items():
                if table in self._tables and roles and principal.holds(*roles):
                    yield Visible(table, self._columns[table], frozenset([column])), roles

    def schema(self) -> Schema:
        """The same for every caller, as the tool's description is."""
        shown: Schema = {}
        for table in filter(self._tables.__contains__, self._schema):
            described = zip(self._schema[table].items(), self._columns[table], strict=True)
            shown[table] = {
                written: self._about(table, column, about)
                for (written, about), column in described
                if column not in self._hidden[table]
            }
        return shown

    def _visible(self, table: str, principal: Principal) -> Visible:
        hidden = frozenset(self._hidden[table])
        # An admin holds every role, but an empty list names none.
        masked = {it for it, roles in self._masks[table].items() if not (roles and principal.holds(*roles))}
        described = zip(self._columns[table], self._schema[table].values(), strict=True)
        key = frozenset(column for column, about in described if "PK" in about.partition("/*")[0].split())
        columns = [it for it in self._columns[table] if it not in hidden]
        return Visible(table, columns, frozenset(masked) - hidden, hidden, key)

    def _about(self, table: str, column: str, about: str) -> str:
        if link := _LINK.search(about):
            target = plain(link[1]).casefold() + "."
            if not any(target.startswith(plain(it).casefold() + ".") for it in self._tables):
                about = about.replace(link[0], "")
        if column not in self._masks[table]:
            return about
        return f"{about} (may be masked)".lstrip() if self._masks[table][column] else "(masked)"

    def _table(self, name: str, key: str) -> str:
        if found := spelling(name, self._names):
            return self._names[found]
        raise ConfigError(phrase("sql.no_table", setting=key, name=name, near=nearest(name, self._names)))

    def _column(self, table: str, name: str, key: str) -> str:
        if found := spelling(name, self._columns[table]):
            return found
        near = nearest(name, self._columns[table])
        raise ConfigError(phrase("sql.no_column", setting=key, table=plain(table), name=name, near=near))

    def _choose(self, table: str, columns: Iterable[str]) -> None:
        if table not in self._tables:
            raise ConfigError(phrase("sql.not_listed", table=plain(table)))
        self._chosen[table] = {self._column(table, it, "columns") for it in columns}
        self._hidden[table] |= set(self._columns[table]) - self._chosen[table]

    def _restricted(self, table: str) -> set[str]:
        return self._hidden[table] | self._masks[table].keys()

    def _hide_generated_columns(self, generated: list[Derivation]) -> None:
        def reveals(it: Derivation) -> bool:
            restricted = self._restricted(it.table)
            is_decided = it.column in restricted or it.column in self._chosen.get(it.table, ())
            return not is_decided and any(mentions(it.definition or name, name) for name in restricted)

        while found := next(filter(reveals, generated), None):
            self._hidden[found.table].add(found.column)
            self.left_out.append(f"{plain(found.table)}.{found.column}")

    def _hide_views(self, views: list[Derivation], passes_identity: bool) -> None:
        """A view reads the real tables. Only an entry in `columns` says that someone has looked at it."""
        unchecked = [it for it in views if it.table not in self._chosen]
        restricted = set(filter(self._restricted, self._schema))
        revealing: set[str] = set()

        def reveals(view: Derivation) -> bool:
            if view.table in revealing:
                return False
            if passes_identity and view.skips_row_security:
                return True
            others = (restricted | revealing) - {view.table}
            return any(self._reads(view, it, it in revealing) for it in others)

        while found := next(filter(reveals, unchecked), None):
            revealing.add(found.table)
        if listed := revealing & self._listed:
            raise ConfigError(phrase("sql.view_reveals", view=plain(min(listed))))
        self.left_out += sorted(map(plain, revealing & self._tables))
        self._tables -= revealing

    def _reads(self, view: Derivation, table: str, is_all_restricted: bool) -> bool:
        if (sql := view.definition) is None:
            return True
        if not mentions(sql, parts_of(table)[-1]):
            return False
        if is_all_restricted or _EVERY_COLUMN.search(sql):
            return True
        return any(mentions(sql, column) for column in self._restricted(table))


def without_masked(table: Visible) -> Visible:
    columns = [it for it in table.columns if it not in table.masked]
    return replace(table, columns=columns, masked=frozenset(), hidden=table.restricted)
