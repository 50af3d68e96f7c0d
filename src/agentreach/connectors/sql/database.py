"""What the sql connector needs of a database engine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

# Table name -> column name -> its type and keys, as the model should read them.
Schema = dict[str, dict[str, str]]
Selection = tuple[list[str], Iterator[Sequence[Any]]]


class BadQuery(Exception):
    """The engine rejected the statement for a fault that its author can mend."""


class Database(Protocol):
    """Methods block. They raise BadQuery, or ToolError for any other failure."""

    dialect: str  # its name, and what a model tends to get wrong about it
    schema_query: str  # shows the tables that do not fit in the tool's description

    def schema(self) -> Schema: ...

    def select(self, sql: str, stopped: threading.Event) -> AbstractContextManager[Selection]:
        """Column names and streamed rows. The engine itself must refuse all but reading."""
