"""A database as one caller may see it."""

import json
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from sqlglot import exp

from agentreach import Principal
from agentreach.connectors.sql.access import NOBODY, Access, AccessSettings, without_masked
from agentreach.connectors.sql.confinement import Confinement
from agentreach.connectors.sql.database import (
    Queryable,
    Schema,
    Selection,
    SqlDatabase,
    no_such_table,
)
from agentreach.connectors.sql.layout import Sight
from agentreach.connectors.sql.restricted_reads import query_may_read
from agentreach.connectors.sql.session import Session
from agentreach.connectors.sql.statement import Statement, Tables


class ConfinedDatabase:
    """Made for each call from the tables as they are then, so a new column or view is not let through."""

    schema_query = Access.schema_query

    def __init__(
        self, database: SqlDatabase, settings: AccessSettings, principal: Principal, stopped: threading.Event
    ) -> None:
        self.grammar = database.grammar
        self.dialect = database.dialect
        self.whole_schema = database.schema(stopped)
        self.access = Access(settings, self.whole_schema, database.catalog(stopped))
        self.tables = self.tables_for(principal)
        self._database = database
        self._principal = principal
        values = {settings.principal_setting: principal.id}
        values[settings.roles_setting] = json.dumps(principal.roles, ensure_ascii=False)
        identity = {name: value for name, value in values.items() if name}
        self._confinement = Confinement(functions=settings.functions, identity=identity)

    def tables_for(self, principal: Principal) -> Tables:
        return Tables(self.access.visible(principal), self.access.homes)

    def schema(self, stopped: threading.Event) -> Schema:
        return self.access.schema()

    def select(self, sql: str, stopped: threading.Event) -> AbstractContextManager[Selection]:
        statement = Statement(sql, self.grammar, self.tables)
        confinement = replace(self._confinement, stand_ins=statement.stand_ins)
        return self._database.select(statement.sql, stopped, confinement)

    def roles_behind(self, sql: str) -> list[Sequence[str]]:
        """For each masked column that the query may read in the clear, the roles that allow that."""
        return [
            roles
            for table, roles in self.access.unmasked(self._principal)
            if query_may_read(sql, self.grammar, table, self.access.homes)
        ]

    def require_unmasked(self, sql: str, stopped: threading.Event) -> None:
        """Has the database confirm that a query can do without the masked columns too."""
        statement = Statement(sql, self.grammar, self.tables)
        stand_ins = {name: without_masked(it) for name, it in statement.stand_ins.items()}
        with self._database.select(statement.sql, stopped, replace(self._confinement, stand_ins=stand_ins)):
            pass

    def transaction(self, stopped: threading.Event, writes: bool) -> AbstractContextManager[Session]:
        return self._database.transaction(stopped, writes, self._confinement)

    def sight(self, table: Sequence[str]) -> Sight:
        named = exp.table_(table[-1], db=table[-2] if len(table) > 1 else None)
        own = self.tables.find(named)
        public = self.tables_for(NOBODY).find(named)
        if not (own and public):
            raise no_such_table(table[-1])
        unmasked = (it for it in self.access.unmasked(self._principal) if it[0].table == own.table)
        unmasked_by = {column: roles for one, roles in unmasked for column in one.masked}
        return Sight(own.hidden, own.masked, public.restricted, unmasked_by)


def sight_of(database: Queryable, table: Sequence[str]) -> Sight:
    """Raises BadQuery if the table may not be used."""
    return database.sight(table) if isinstance(database, ConfinedDatabase) else Sight()
