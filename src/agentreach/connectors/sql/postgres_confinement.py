"""On PostgreSQL, the stand-ins are a WITH clause around the statement.

The server locks each relation that a statement names. So the statement is first prepared with stand-ins that
read no table, and if that takes any lock, it reaches past them.
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import psycopg

from agentreach import ToolError
from agentreach.connectors.sql.confinement import (
    Catalog,
    Confinement,
    Derivation,
    out_of_reach,
    quote,
)
from agentreach.i18n import phrase

Connection = psycopg.Connection[tuple[Any, ...]]

_MARK = '"'
_HOMES = """
SELECT c.oid::regclass::text, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
  AND nspname !~ '^(pg_|information_schema$)'"""
# A view reads with its owner's rights. A parent table shows its children's rows, and a child its parent's.
_DERIVATIONS = """
SELECT v.oid::regclass::text, pg_get_viewdef(v.oid) || coalesce((
    SELECT string_agg(' ' || a.relid::text, '') FROM pg_rewrite r
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
      AND d.refclassid = 'pg_class'::regclass, pg_partition_ancestors(d.refobjid) a
    WHERE r.ev_class = v.oid), ''), '',
  EXISTS (
    SELECT FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    JOIN pg_class t ON d.refclassid = 'pg_class'::regclass AND t.oid = d.refobjid AND t.relrowsecurity
    WHERE r.ev_class = v.oid AND (v.relkind = 'm' OR
      NOT coalesce(v.reloptions::text ~* 'security_invoker=(t|on|y|1)', false) AND (o.rolsuper
        OR o.rolbypassrls OR pg_has_role(v.relowner, t.relowner, 'USAGE') AND NOT t.relforcerowsecurity)))
FROM pg_class v JOIN pg_roles o ON o.oid = v.relowner
WHERE relkind IN ('v', 'm') AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
UNION ALL
SELECT one.oid::regclass::text, 'SELECT * FROM ' || other.relname, '',
  other.relrowsecurity AND NOT one.relrowsecurity
FROM pg_inherits, LATERAL (VALUES (inhrelid, inhparent), (inhparent, inhrelid)) AS pair(a, b)
JOIN pg_class one ON one.oid = a JOIN pg_class other ON other.oid = b
WHERE NOT one.relispartition AND NOT other.relispartition
UNION ALL
SELECT attrelid::regclass::text, pg_get_expr(adbin, adrelid), attname, false
FROM pg_attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE attgenerated != ''"""
# Those that may run SQL, read a table by its name or show other sessions' statements.
_READING_FUNCTIONS = """
SELECT proname, pronargs > 0 AND pronargs - pronargdefaults <= 1
FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN pg_namespace n ON n.oid = pronamespace
WHERE strpos(lower(%(sql)s), lower(proname)) > 0 AND prorettype != 'trigger'::regtype
AND (nspname = ANY(current_schemas(true)) OR strpos(lower(%(sql)s), lower(nspname)) > 0) AND CASE
  WHEN nspname = 'pg_catalog' AND p.oid < 16384
    THEN proname ~ '_to_xml|^pg_(?!typeof$|sleep|size_pretty$|column_size$)'
  ELSE NOT (provolatile = 'i' AND (lanname IN ('c', 'internal') OR EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'))) END"""
_TYPES = """
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attnum > 0 AND has_column_privilege(attrelid, attnum, 'SELECT')"""
_LOCKED = "SELECT 1 FROM pg_lock_status() WHERE pid = pg_backend_pid() AND locktype = 'relation'"
_UNPROTECTED = """
SELECT current_user FROM pg_class
WHERE relrowsecurity AND NOT row_security_active(oid) AND has_any_column_privilege(oid, 'SELECT') LIMIT 1"""


def read_catalog(connection: Connection) -> Catalog:
    homes: dict[str, str] = dict(connection.execute(_HOMES).fetchall())
    return Catalog(homes, [Derivation(*row) for row in connection.execute(_DERIVATIONS)])


def identify(connection: Connection, identity: Mapping[str, str]) -> None:
    """For this transaction alone. The setting `role` is what SET ROLE sets."""
    for name, value in identity.items():
        try:
            [(taken,)] = connection.execute("SELECT set_config(%s, %s, true)", [name, value])
        except (psycopg.errors.InvalidParameterValue, psycopg.errors.InsufficientPrivilege):
            taken = None
        if taken != value or (name, value) == ("role", "none"):  # which would mean the account itself
            raise ToolError(phrase("sql.no_role", principal=value), code="restricted")


def require_row_security(connection: Connection, confinement: Confinement) -> None:
    if not confinement.identity:
        return
    if found := connection.execute(_UNPROTECTED).fetchone():
        raise ToolError(phrase("sql.skips_row_security", account=found[0]), code="misconfigured")


def _refuse_reading_functions(connection: Connection, sql: str, confinement: Confinement) -> None:
    """One that takes a single argument can be called without brackets, as `value.name`."""
    allowed = {it.casefold() for it in confinement.functions}
    for name, takes_one in connection.execute(_READING_FUNCTIONS, {"sql": sql}).fetchall():
        called = rf'(?<![^\W\d]){re.escape(name)}"?\s*(\(|--|/\*)'
        as_field = rf'|\.\s*("?{re.escape(name)}(?!\w)|--|/\*)' if takes_one else ""
        if name.casefold() not in allowed and re.search(called + as_field, sql, re.IGNORECASE):
            message = f"The function {name} could read what this user may not see. Leave it out."
            raise ToolError(message, code="restricted")


def confine(connection: Connection, sql: str, confinement: Confinement) -> str:
    """The statement to run. The transaction must hold no lock yet."""
    real = {}
    empty = {}
    with connection.transaction(force_rollback=True):  # which lets go of the catalogue's locks
        require_row_security(connection, confinement)
        _refuse_reading_functions(connection, sql, confinement)
        for name, table in confinement.stand_ins.items():
            types: dict[str, str] = dict(connection.execute(_TYPES, [table.table]).fetchall())
            types |= dict.fromkeys(table.masked, "text")
            granted = replace(table, columns=[it for it in table.columns if it in types])
            nulls = (f"NULL::{types[it]} AS {quote(it, _MARK)}" for it in granted.columns)
            real[name] = f"SELECT {granted.select_list(_MARK)} FROM {table.table}"
            empty[name] = f"SELECT {', '.join(nulls)}"
    probe = f"probe_{secrets.token_hex(8)}"  # a pooler may hand on a session in which one was left
    # Binary results select the extended protocol, in which the server refuses a second statement.
    connection.execute(f"PREPARE {probe} AS {_around(sql, empty)}".encode(), binary=True)
    connection.execute(f"DEALLOCATE {probe}".encode())
    if connection.execute(_LOCKED).fetchone():
        raise out_of_reach("A table that the statement names")
    return _around(sql, real)


def _around(sql: str, queries: Mapping[str, str]) -> str:
    tables = ", ".join(
        f"{quote(name, _MARK)} AS NOT MATERIALIZED ({query})" for name, query in queries.items()
    )
    return f"{tables and 'WITH'} {tables} SELECT * FROM ({sql}\n) AS result"
