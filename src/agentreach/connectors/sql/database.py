"""What the sql connector needs of a database engine, and what the engines share."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from agentreach import ToolError, UnknownOutcome
from agentreach.connectors.sql.confinement import Catalog, Confinement
from agentreach.i18n import phrase
from agentreach.net.databases import is_about_tls

if TYPE_CHECKING:
    from agentreach.connectors.sql.session import Session

CONNECT_SECONDS = 5
LOCK_SECONDS = 5

# Table -> column -> its type and keys. Names are quoted as a query must write them.
Schema = dict[str, dict[str, str]]
Selection = tuple[list[str], Iterator[Sequence[Any]]]


class BadQuery(Exception):
    """The engine rejected the statement for a fault that its author can mend."""

    def __init__(self, message: str, missing_table: str = "") -> None:
        super().__init__(message.rstrip("."))
        self.missing_table = missing_table


class Queryable(Protocol):
    """Methods block until `stopped` is set. They raise BadQuery, or ToolError for any other failure."""

    grammar: str  # sqlglot's name for it
    dialect: str  # its name, and what a model tends to get wrong about it
    schema_query: str  # shows the tables that do not fit in the tool's description

    def schema(self, stopped: threading.Event) -> Schema: ...

    def select(self, sql: str, stopped: threading.Event) -> AbstractContextManager[Selection]:
        """Column names and streamed rows. The engine itself must refuse all but reading."""

    def transaction(self, stopped: threading.Event, writes: bool) -> AbstractContextManager["Session"]:
        """On the real tables. It is rolled back unless the session commits."""


class SqlDatabase(Queryable, Protocol):
    """An engine, with all that its account may see."""

    def catalog(self, stopped: threading.Event) -> Catalog: ...

    def select(
        self, sql: str, stopped: threading.Event, confinement: Confinement | None = None
    ) -> AbstractContextManager[Selection]:
        """With a confinement, the engine must also make sure that it reads only the stand-ins."""

    def transaction(
        self, stopped: threading.Event, writes: bool, confinement: Confinement | None = None
    ) -> AbstractContextManager["Session"]:
        """With a confinement, it runs as the caller, and its errors quote no row."""

    def safer_account(self, stopped: threading.Event) -> list[str]:
        """The statements that make a SELECT-only account, if this one can do more."""


def no_such_table(name: str) -> BadQuery:
    return BadQuery(f"no such table: {name}", missing_table=name)


def only_reads() -> ToolError:
    return ToolError(phrase("sql.only_reads"), code="read_only")


def forbidden_function(name: str) -> ToolError:
    message = phrase("sql.reaches_beyond", name=name)
    return ToolError(message, code="read_only")


def was_stopped() -> ToolError:
    return ToolError(phrase("sql.stopped"), code="timeout")


def confirm_count(changed: int, allowed: int) -> None:
    if changed != allowed:
        raise ToolError(
            phrase("sql.other_count", changed=changed, allowed=allowed),
            code="count_changed",
        )


def no_connection(reason: object, tls_advice: str = "") -> ToolError:
    advice = (is_about_tls(reason) and tls_advice) or phrase("database.start_it")
    message = phrase("database.no_connection", reason=reason, advice=advice)
    return ToolError(message, code="unavailable", retryable=True)


def lost_at_commit() -> UnknownOutcome:
    return UnknownOutcome(phrase("database.commit_unanswered"))


@contextmanager
def stopping_after(seconds: float) -> Iterator[threading.Event]:
    """For work that is no call, so that the runtime does not stop it."""
    stopped = threading.Event()
    timer = threading.Timer(seconds, stopped.set)
    timer.daemon = True
    timer.start()
    try:
        yield stopped
    finally:
        timer.cancel()


@contextmanager
def interrupting(stopped: threading.Event, interrupt: Callable[[], object]) -> Iterator[None]:
    """Once `stopped` is set, interrupts until the block ends: a server ignores it between statements."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            if stopped.is_set():
                with suppress(Exception):
                    interrupt()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
