"""Vectors on disk, by model and content. The texts themselves are not stored."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

log = logging.getLogger("agentreach")


class VectorCache:
    """Any number of processes may share it. If its file cannot be used, vectors are kept in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: dict[str, bytes] = {}

    def get(self, texts: Sequence[str]) -> dict[str, bytes]:
        found = {text: self._unsaved[text] for text in texts if text in self._unsaved}
        by_key = {_key(text): text for text in texts}
        keys = list(by_key)
        try:
            with self._database() as database:
                for at in range(0, len(keys), 500):
                    some = keys[at : at + 500]
                    select = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                    found |= {by_key[key]: vector for key, vector in database.execute(select, some)}
        except (OSError, sqlite3.Error):
            pass  # `put` follows, and reports it
        return found

    def put(self, vectors: Mapping[str, bytes]) -> None:
        try:
            with self._database() as database:
                rows = [(_key(text), vector) for text, vector in vectors.items()]
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            if not self._unsaved:
                log.warning(
                    "Embeddings cannot be saved in %s (%s). Delete it, or change routing.cache.",
                    self._path,
                    error,
                )
            self._unsaved |= vectors

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield database


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
