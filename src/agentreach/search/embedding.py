"""Gives vectors for texts, or says why it cannot: loading, caching and trying again later."""

import asyncio
import hashlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from agentreach.core.codec import clip
from agentreach.i18n import joined, phrase
from agentreach.search.settings import RoutingSettings

Floats = NDArray[np.float32]
OnEmbedded = Callable[[int, int], None]

RETRY_SECONDS = 60
CHUNK = 256  # texts between two saves and two reports of progress

log = logging.getLogger("agentreach")


class VectorCache:
    """Vectors on disk, by model and content. The texts themselves are not stored.

    Any number of processes may share it. If its file cannot be used, vectors are kept in memory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: dict[str, bytes] = {}

    def get(self, texts: Sequence[str]) -> dict[str, bytes]:
        found = {text: self._unsaved[text] for text in texts if text in self._unsaved}
        by_key = {_key(text): text for text in texts}
        keys = list(by_key)
        with suppress(OSError, sqlite3.Error), self._database() as database:  # `put` follows, and reports it
            for at in range(0, len(keys), 500):
                some = keys[at : at + 500]
                select = f"SELECT key, vector FROM vectors WHERE key IN ({','.join('?' * len(some))})"
                found |= {by_key[key]: vector for key, vector in database.execute(select, some)}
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


class EmbeddingModel(Protocol):
    identity: str  # changes when the weights do

    async def encode(self, texts: Sequence[str], budget: int | None = None) -> list[Floats]:
        """For each text, rows whose mean is its vector: one for each token, or else just one.

        A model whose time grows with the text reads about `budget` tokens in all.
        """


class Unavailable(Exception):
    """The model cannot be used just now."""


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-6)[..., None], np.float32)


def dots(left: Floats, right: Floats) -> Floats:
    """`left @ right.T` on one thread. BLAS's own would keep spinning on the cores that the model needs."""
    return np.ascontiguousarray(np.vecdot(right[:, None], left).T)


class Embedder:
    def __init__(self, name: str, settings: RoutingSettings) -> None:
        self.name = name
        self.multilingual = name == settings.model_for(english=False)
        self.problem: str | None = None
        self._settings = settings
        self._loading: Future[tuple[EmbeddingModel, VectorCache]] | None = None
        self._wait_until = self._retry_at = self._paused_until = 0.0
        self._warned = False
        self._vector_bytes = 0  # known after the first answer

    def start(self) -> Future[tuple[EmbeddingModel, VectorCache]]:
        """Begin to load. Searches wait for the first attempt only; later ones go on behind them."""
        if self._loading is None:
            self._wait_until = time.monotonic() + self._settings.wait_seconds
        elif not (self._loading.done() and self._loading.exception() and time.monotonic() > self._retry_at):
            return self._loading
        self._retry_at = time.monotonic() + RETRY_SECONDS
        self._loading = Future()
        # A daemon, so that a stalled download does not keep the process from ending.
        threading.Thread(target=self._load, args=[self._loading], daemon=True).start()
        return self._loading

    async def encode(self, texts: Sequence[str], budget: int | None = None) -> list[Floats]:
        model, _ = await self._loaded()
        if time.monotonic() < self._paused_until:
            raise Unavailable
        try:
            rows = await model.encode(texts, budget)
            self._vector_bytes = self._vector_bytes or rows[0][0].nbytes
            if any(each[0].nbytes != self._vector_bytes for each in rows):
                raise ValueError("its vectors changed in size, so a restart is needed")
        except Exception as error:
            self._paused_until = time.monotonic() + RETRY_SECONDS
            raise self._unavailable(error) from error
        self.problem = None
        return rows

    async def vectors(self, texts: Sequence[str], on_progress: OnEmbedded | None = None) -> Floats:
        """One vector of length 1 for each text. Each is computed once, and saved as the work goes on."""
        _, cache = await self._loaded()
        known = await asyncio.to_thread(cache.get, texts)
        if not self._vector_bytes:
            await self.encode(["size"])
        # An endpoint may have put another model behind the same name.
        missing = [text for text in dict.fromkeys(texts) if len(known.get(text, b"")) != self._vector_bytes]
        for at in range(0, len(missing), CHUNK):
            if on_progress:
                on_progress(at, len(missing))
            chunk = missing[at : at + CHUNK]
            known |= await asyncio.to_thread(_save, cache, chunk, await self.encode(chunk))
        if missing and on_progress:
            on_progress(len(missing), len(missing))
        return await asyncio.to_thread(_stacked, [known[text] for text in texts])

    def _load(self, result: Future[tuple[EmbeddingModel, VectorCache]]) -> None:
        settings = self._settings
        folder = self._settings.cache.expanduser()
        model: EmbeddingModel
        try:
            if settings.base_url:
                from agentreach.search.endpoint import EndpointModel

                model = EndpointModel(self.name, str(settings.base_url), settings.api_key)
            else:
                from agentreach.search.local import LocalEmbeddingModel

                model = LocalEmbeddingModel(self.name, folder)
            result.set_result((model, VectorCache(folder / f"{model.identity}.db")))
        except Exception as error:
            result.set_exception(error)

    async def _loaded(self) -> tuple[EmbeddingModel, VectorCache]:
        loading = self.start()
        while not loading.done() and time.monotonic() < self._wait_until:
            await asyncio.sleep(0.01)
        if not loading.done():
            raise Unavailable if self.problem else self._unavailable(TimeoutError("it is still loading"))
        if error := loading.exception():
            self._wait_until = 0
            raise self._unavailable(error)
        return loading.result()

    def _unavailable(self, error: BaseException) -> Unavailable:
        cause = clip(" ".join(str(error).split()) or type(error).__name__, 200).rstrip(".")
        advice = phrase("search.check_endpoint") if self._settings.base_url else phrase("search.use_a_mirror")
        self.problem = phrase("search.model_unavailable", model=self.name, cause=cause, advice=advice)
        if not self._warned:
            self._warned = True
            log.warning("Searching by keywords only: %s", self.problem)
        return Unavailable()


def _save(cache: VectorCache, texts: Sequence[str], rows: Sequence[Floats]) -> dict[str, bytes]:
    vectors = {text: unit(each.mean(axis=0)).tobytes() for text, each in zip(texts, rows, strict=True)}
    cache.put(vectors)
    return vectors


def _stacked(vectors: Sequence[bytes]) -> Floats:
    return np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1)


class Embedders:
    """The models that the settings name, each loaded on first use and shared by every index."""

    def __init__(self, settings: RoutingSettings) -> None:
        self._settings = settings
        self._used: dict[str, Embedder] = {}

    def choose(self, *, english: bool) -> Embedder | None:
        if self._settings.keywords_only:
            return None
        name = self._settings.model_for(english=english)
        if name not in self._used:
            self._used[name] = Embedder(name, self._settings)
        return self._used[name]

    @property
    def method(self) -> str:
        if self._settings.keywords_only:
            return phrase("search.keywords_only")
        working = [each.name for each in self._used.values() if not each.problem]
        problems = joined(each.problem for each in self._used.values())
        if problems and not working:
            return phrase("search.keywords_because", problems=problems)
        method = phrase("search.with_meaning", models=", ".join(working) or phrase("search.no_model_yet"))
        return phrase("search.partly_keywords", method=method, problems=problems) if problems else method
