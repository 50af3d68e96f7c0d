"""What a query and a change both need: the database as their caller sees it, and advice on a fault."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from agentreach import ConfigError, Principal, ToolError
from agentreach.connectors.sql.access import AccessSettings
from agentreach.connectors.sql.database import BadQuery, Queryable, Schema, SqlDatabase, stopping_after
from agentreach.connectors.sql.schema import advise
from agentreach.i18n import phrase, retold_as

MAX_SQL_CHARACTERS = 100_000
LOOK_SECONDS = 9  # for the schema


def as_seen_by(
    principal: Principal, database: SqlDatabase, access: AccessSettings, stopped: threading.Event
) -> Queryable:
    if not access.restricts:
        return database
    from agentreach.connectors.sql.confined import ConfinedDatabase

    try:
        return ConfinedDatabase(database, access, principal, stopped)
    except ConfigError:  # its message may name what is hidden
        raise ToolError(phrase("sql.misconfigured"), code="misconfigured") from None


def schema_of(database: Queryable) -> Schema:
    with stopping_after(LOOK_SECONDS) as stopped:
        return database.schema(stopped)


@contextmanager
def advising(database: Queryable, sql: str) -> Iterator[None]:
    """Checks a statement's size, and adds the tables it needs to the news that it is wrong."""
    if len(sql) > MAX_SQL_CHARACTERS:
        raise ToolError(phrase("sql.statement_too_long", most=MAX_SQL_CHARACTERS), code="too_large")
    if "\0" in sql:  # a driver might end the statement there, before its WHERE
        raise ToolError(phrase("sql.null_character"), code="sql_error")
    try:
        yield
    except BadQuery as error:
        advice = advise(schema_of(database), sql, error, database.schema_query)
        problem = str(error)
        if error.missing_table:
            problem = retold_as(problem, phrase("sql.no_such_table", table=error.missing_table))
        message = phrase("sql.correct_query", problem=problem, dialect=database.dialect, advice=advice)
        raise ToolError(message, code="sql_error") from None
