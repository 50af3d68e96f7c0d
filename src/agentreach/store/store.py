"""A store: one SQLite file, and beside it a folder for large results and locks."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentreach.core.errors import ConfigError, NotFound
from agentreach.core.events import Event
from agentreach.core.state import TaskState
from agentreach.store import journal, migrate
from agentreach.store.database import Database, Transaction
from agentreach.store.locks import Locks

Clock = Callable[[], float]
# Hears of each commit made in this process: the task's state after it, and the new events.
Watcher = Callable[[TaskState, Sequence[Event]], None]
Amendment = Callable[[TaskState], Sequence[Event]]


class Store:
    def __init__(self, url: str, folder: Path, clock: Clock) -> None:
        self.clock = clock
        self.watchers: list[Watcher] = []
        self._temporary = (
            tempfile.TemporaryDirectory() if url in ("sqlite://", "sqlite:///:memory:") else None
        )
        self.path = Path(self._temporary.name, "reach.db") if self._temporary else file_of(url, folder)
        self.folder = self.path.with_name(self.path.name + ".data")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot create {self.folder}: {error.strerror}. Check `store`.") from None
        migrate.prepare(self.path, self.folder / "locks" / "schema")
        self.scratch_root = self.folder / "scratch"
        self.locks = Locks(self.folder / "locks")
        self.db = Database(self.path)

    @property
    def is_temporary(self) -> bool:
        return self._temporary is not None

    def results_folder(self, task_id: str) -> Path:
        return self.folder.joinpath("results", task_id)

    def scratch_folder(self, task_id: str) -> Path:
        return self.scratch_root / task_id

    async def load(self, task_id: str) -> TaskState:
        return await self.db.read(lambda tx: journal.load(tx, task_id))

    async def with_descendants(self, state: TaskState) -> list[TaskState]:
        family = [state]
        for task in family:
            for child in filter(None, (call.child for call in task.calls.values())):
                with suppress(NotFound):  # pruned
                    family.append(await self.load(child))
        return family

    async def has_moved(self, state: TaskState) -> bool:
        return bool(await self.db.read(lambda tx: journal.head(tx, state.id)["seq"] != state.seq))

    async def amend(
        self, task_id: str, decide: Amendment, bodies: Mapping[str, bytes] | None = None
    ) -> TaskState:
        """Append to a task that we need not own. `decide` sees its state inside the transaction."""
        state, new = await self.db.write(
            partial(self.amend_in, task_id=task_id, decide=decide, bodies=bodies)
        )
        self.announce(state, new)
        return state

    def amend_in(
        self, tx: Transaction, task_id: str, decide: Amendment, bodies: Mapping[str, bytes] | None = None
    ) -> tuple[TaskState, Sequence[Event]]:
        task, state = journal.head(tx, task_id), journal.load(tx, task_id)
        new = decide(state)
        for event in new:
            event.at = self.clock()
            state.apply(event)
        journal.append(tx, task, new, bodies, state.events)
        return state, new

    def announce(self, state: TaskState, new: Sequence[Event]) -> None:
        for watcher in self.watchers if new else ():
            try:
                watcher(state, new)
            except Exception:  # the commit stands, and so does the task
                logging.getLogger("agentreach").exception("A watcher of task %s failed.", state.id)

    async def close(self) -> None:
        await self.db.close()
        if self._temporary:
            self._temporary.cleanup()


def file_of(url: str, folder: Path) -> Path:
    if not url.startswith("sqlite:///"):
        scheme = url.partition("://")[0] if "://" in url else url
        raise ConfigError(f'store: "{scheme}" is not a store this version opens. Use "sqlite:///PATH".')
    # Links are followed, so that every process finds the same locks.
    return (folder / Path(url.removeprefix("sqlite:///")).expanduser()).resolve()
