"""`local:`, an open model that this process runs for itself with llama.cpp.

The engine brings its own Chat Completions server, on a loopback port and behind a random key,
so streaming, cancelling and the reuse of a prompt's prefix need no code here.
It lives in a child process because it holds the interpreter's lock for as long as a model takes to load.
"""

import asyncio
import atexit
import os
import secrets
import subprocess
import sys
import threading
from concurrent.futures import Future

from yarl import URL

from agentreach import extras
from agentreach.core.codec import decode, encode
from agentreach.core.errors import ConfigError
from agentreach.core.messages import Reply
from agentreach.i18n import phrase
from agentreach.models.base import Model, ModelError, ModelRequest
from agentreach.models.chat import ChatModel
from agentreach.models.endpoint import Endpoint
from agentreach.models.probe import probe
from agentreach.models.profiles import COMPATIBLE
from agentreach.models.settings import ModelSettings
from agentreach.models.text import TextProtocol

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
DOWNLOAD_NOTICE = (
    f"The first use downloads {DEFAULT_MODEL} (6.2 GB, Apache-2.0) from Hugging Face "
    "and keeps a 4-bit copy of it (1.8 GB) in the same cache."
)
_CONTEXT_TOKENS = 8192
# A small model can ramble without end, and picks tools best when it does not sample.
_DEFAULTS = {"max_output_tokens": 1024, "temperature": 0.0}


class LocalModel:
    def __init__(self, settings: ModelSettings, source: str) -> None:
        extras.require("local", phrase("extra.for_local_model"))
        if settings.api not in (None, "text", "chat"):
            raise ConfigError('A "local:" model takes api = "text" or api = "chat".')
        self._source = source or DEFAULT_MODEL
        self.name = f"local:{self._source}"
        self.secrets: list[str] = []
        self.context_tokens: int | None = settings.context_tokens or _CONTEXT_TOKENS
        unset = {name: value for name, value in _DEFAULTS.items() if getattr(settings, name) is None}
        api = settings.api or ("chat" if self._source == DEFAULT_MODEL else "text")
        self._settings = settings.model_copy(update={**unset, "name": self.name, "api": api})
        self._client: Model | None = None
        self._engine: Engine | None = None

    async def reply(self, request: ModelRequest) -> Reply:
        engine = running_engine(self._source, self.context_tokens or _CONTEXT_TOKENS)
        started = await asyncio.wrap_future(engine.started)
        if "error" in started:
            raise ModelError(
                f"{self.name} could not be loaded: {started['error']}", "rejected", is_fixable=True
            )
        if self._client is None or self._engine is not engine:
            stale, self._client = self._client, self._connect(started["address"], engine.key)
            self._engine = engine
            if stale:
                await stale.close()
        return await self._client.reply(request)

    async def check(self) -> str:
        """Says what a first use would download, rather than downloading it."""
        from agentreach.models.weights import stored_weights

        if stored_weights(self._source):
            return await probe(self)
        notice = DOWNLOAD_NOTICE if self._source == DEFAULT_MODEL else "The first use fetches its weights."
        return f"{self.name} has its engine but no weights yet. {notice}"

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _connect(self, address: str, key: str) -> Model:
        chat = ChatModel(self._settings, Endpoint("local", "chat", COMPATIBLE, URL(address) / "v1", key, ""))
        # Given several calls a turn, a small model invents the arguments that depend on an earlier result.
        return chat if self._settings.api == "chat" else TextProtocol(chat, calls_per_turn=1)


class Engine:
    def __init__(self, source: str, context_tokens: int) -> None:
        self.key = secrets.token_urlsafe()
        self.started: Future[dict[str, str]] = Future()
        self.started.set_running_or_notify_cancel()  # one caller who gives up does not cancel it for all
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "agentreach.models.engine"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Threads that spin while they wait make a busy machine many times slower.
            env={"OMP_WAIT_POLICY": "passive", **os.environ},
            start_new_session=True,  # Ctrl-C is for the parent to act on
        )
        atexit.register(self.stop)
        orders = encode({"source": source, "context_tokens": context_tokens, "key": self.key})
        # Not the loop's executor, which would hold up an exit until the download ends.
        threading.Thread(target=self._start, args=(orders,), daemon=True).start()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def _start(self, orders: bytes) -> None:
        assert self.process.stdin and self.process.stdout
        try:
            os.write(self.process.stdin.fileno(), orders + b"\n")
            with self.process.stdout as output:
                answer = decode(output.readline())
        except (OSError, ValueError):
            answer = {"error": "its engine stopped. Check that there is memory enough for the model."}
        if "error" in answer:
            self.stop()
        self.started.set_result(answer)


# Engines are shared, and last as long as this process: each holds gigabytes and takes seconds to start.
_engines: dict[tuple[str, int], Engine] = {}
_starting = threading.Lock()


def running_engine(source: str, context_tokens: int) -> Engine:
    with _starting:
        engine = _engines.get((source, context_tokens))
        if engine is None or engine.process.poll() is not None:
            engine = _engines[source, context_tokens] = Engine(source, context_tokens)
        return engine
