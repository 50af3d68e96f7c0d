"""A store: a database, and a folder for large results and scratch files."""

import logging
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentreach import extras
from agentreach.core.errors import ConfigError, NotFound
from agentreach.core.events import DEFAULT_QUEUE, Event
from agentreach.core.state import TaskState
from agentreach.core.task_tree import TaskTree
from agentreach.i18n import phrase
from agentreach.store import journal, migrate
from agentreach.store.database import Database, Transaction
from agentreach.store.files import Files
from agentreach.store.leases import Leases
from agentreach.store.nodes import LocalNodes, Nodes
from agentreach.store.queues import DEFAULT_QUEUE_SIZE
from agentreach.store.sqlite import SqliteDatabase

Clock = Callable[[], float]
# Hears of each commit made in this process: the task's state after it, and the new events.
Watcher = Callable[[TaskState, Sequence[Event]], None]
Amendment = Callable[[TaskState], Sequence[Event]]


class Store:
    db: Database
    nodes: Nodes
    files: Files
    folder: Path
    path: Path  # of a SQLite store

    def __init__(self, url: str, folder: Path, clock: Clock) -> None:
        self.clock = clock
        self.spans_machines = is_postgresql(url)
        self.watchers: list[Watcher] = []
        self.queues = {DEFAULT_QUEUE}  # those that this node works on
        self.queue_size = DEFAULT_QUEUE_SIZE  # how many tasks may wait in each queue
        self.late_results: set[tuple[str, str]] = (
            set()
        )  # tasks and calls whose writes outlive their timeouts here
        self._temporary = (
            tempfile.TemporaryDirectory() if url in ("sqlite://", "sqlite:///:memory:") else None
        )
        if self.spans_machines:
            self._open_postgresql(url, folder)
        else:
            self._open_sqlite(
                Path(self._temporary.name, "reach.db") if self._temporary else file_of(url, folder)
            )
        self.pubsub = self.db.pubsub
        self.holds = Leases(self.db, self.nodes, clock)
        self.scratch_root = self.folder / "scratch"

    def _open_sqlite(self, path: Path) -> None:
        self.path = path
        self.folder = _made(migrate.data_folder(path))
        self.nodes = LocalNodes(
            _made(self.folder / "locks")
        )  # first, so that `reach store copy` sees us or we see its mark
        try:
            migrate.prepare_file(path)
        except BaseException:
            self.nodes.leave()
            raise
        self.db = SqliteDatabase(path)
        self.files = Files(self.folder / "results")

    def _open_postgresql(self, url: str, folder: Path) -> None:
        extras.require("postgres", phrase("extra.for_postgres"))
        from agentreach.store.postgres import opening

        server, store_id = opening.prepared(url)
        self.folder = _made(folder / ".reach" / f"postgresql-{store_id[:8]}.data")
        self.db, self.nodes, self.files = opening.parts(server, store_id, self.folder)

    @property
    def is_temporary(self) -> bool:
        return self._temporary is not None

    def serves(self, queue: str) -> bool:
        """Queues tell machines apart, so on one machine every node serves them all."""
        return queue in self.queues or not self.spans_machines

    def results_folder(self, task_id: str) -> Path:
        return self.files.folder(task_id)

    def scratch_folder(self, task_id: str) -> Path:
        return self.scratch_root / task_id

    async def load(self, task_id: str) -> TaskState:
        return await self.db.read(lambda tx: journal.load(tx, task_id))

    async def with_descendants(self, state: TaskState) -> TaskTree:
        found = [state]
        for task in found:
            for child in filter(None, (call.child for call in task.calls.values())):
                with suppress(NotFound):  # pruned
                    found.append(await self.load(child))
        return TaskTree(state, found[1:])

    async def until_moved(self, tree: TaskTree, seconds: float) -> bool:
        """Whether one of these tasks has changed. If not, it waits a while for that, at most `seconds`."""

        def look(tx: Transaction) -> bool:
            return any(journal.head(tx, state.id)["seq"] != state.seq for state in tree if state.is_open)

        with self.pubsub.waiter(*(state.id for state in tree)) as waiter:
            return await self.db.read(look) or (await waiter.wait(seconds) and await self.db.read(look))

    async def amend(
        self, task_id: str, decide: Amendment, bodies: Mapping[str, bytes] | None = None
    ) -> TaskState:
        """Append to a task that we need not own. `decide` sees its state inside the transaction."""
        work = partial(self.amend_in, task_id=task_id, decide=decide, bodies=bodies)
        state, new = await self.db.write(work, task_id=task_id)
        self.announce(state, new)
        return state

    def amend_in(
        self, tx: Transaction, task_id: str, decide: Amendment, bodies: Mapping[str, bytes] | None = None
    ) -> tuple[TaskState, Sequence[Event]]:
        task = journal.head(tx, task_id)
        state = journal.load(tx, task_id)
        new = [self.stamped(event)[0] for event in decide(state)]
        for event in new:
            state.apply(event)
        journal.append(tx, task, new, bodies, state)
        return state, new

    def stamped(self, event: Event) -> tuple[Event, bytes]:
        """The event as it is to be recorded, with its time and sure to read back, and its JSON."""
        event.at = self.clock()
        return journal.stored_events.storable(event)

    def announce(self, state: TaskState, new: Sequence[Event]) -> None:
        if new:
            for watcher in self.watchers:
                try:
                    watcher(state, new)
                except Exception:  # the commit stands, and so does the task
                    logging.getLogger("agentreach").exception("A watcher of task %s failed.", state.id)

    async def close(self) -> None:
        await self.db.close()
        self.nodes.leave()
        if self._temporary:
            self._temporary.cleanup()


def is_postgresql(url: str) -> bool:
    return url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://"))


def file_of(url: str, folder: Path) -> Path:
    if not url.startswith("sqlite:///"):
        scheme = re.split(r"[^\w+.]", url)[0]  # the rest may hold a password
        raise ConfigError(
            f'store: "{scheme}" is not a kind of store, or the URL is mistyped. Use "sqlite:///PATH" or "postgresql://USER@HOST/NAME".'
        )
    # Links are followed, so that every process finds the same locks.
    return (folder / Path(url.removeprefix("sqlite:///")).expanduser()).resolve()


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot create {folder}: {error.strerror}. Check `store`.") from None
    return folder
