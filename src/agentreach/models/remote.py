"""What the HTTP adapters share: the attempts to get a reply, and what a failure is reported as."""

import asyncio
import random
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from msgspec import structs
from yarl import URL

from agentreach.connectors.common import secret_headers
from agentreach.core.codec import clip, encode
from agentreach.core.errors import ToolError
from agentreach.core.messages import Reply, Usage
from agentreach.core.principal import Principal
from agentreach.credentials.base import Credential
from agentreach.i18n import joined, phrase
from agentreach.models.base import ModelError, ModelRequest
from agentreach.models.endpoint import Endpoint
from agentreach.models.failures import Failure
from agentreach.models.prices import Seller
from agentreach.models.probe import probe
from agentreach.models.profiles import COMPATIBLE
from agentreach.models.replies import TextRelay
from agentreach.models.settings import ModelSettings
from agentreach.models.transcript import Dialect, Transcript
from agentreach.models.transport import MAX_REPLY_BYTES, Transport, refuse_above

FIRST_BACKOFF_SECONDS = 0.5
MAX_DEPTH = 100
MAX_QUICK_WAIT_SECONDS = 2  # a longer one is left to the task, which then holds no worker
_MIN_SECRET_LENGTH = 8  # a shorter key is a stand-in such as "EMPTY", and a word that data may hold
_SERVICE = Principal("")  # all tasks share a model's credential
_HEADERS = {"content-type": "application/json", "user-agent": "agent-reach"}


class ReplyReader(Protocol):
    """Reads one reply. Raises `Failure`, or `ValueError` and the like at something malformed."""

    def whole(self, body: bytes) -> Reply: ...

    def event(self, data: bytes) -> None: ...

    def streamed(self) -> Reply: ...


class Login:
    """The headers with which a request proves who sends it, and the secrets that are in them."""

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self._name = settings.credential
        self._vault = endpoint.vault
        self._header = endpoint.key_header
        given = {name.lower(): value.get_secret_value().strip() for name, value in settings.headers.items()}
        self.headers = (self.headers_with(endpoint.key) if endpoint.key else {}) | given
        # The last word is the value without a scheme such as "Bearer".
        named = (value.get_secret_value().rpartition(" ")[2] for value in secret_headers(given).values())
        self.secrets = {endpoint.key, *named}

    def headers_with(self, secret: str) -> dict[str, str]:
        return {self._header.lower(): f"Bearer {secret}" if self._header == "Authorization" else secret}

    async def token(self) -> Credential | None:
        """The current one, if the settings name a credential."""
        if not (self._name and self._vault):
            return None
        try:
            token = await self._vault.fetch(self._name, _SERVICE)
        except ToolError as error:
            raise NoToken(str(error), "unavailable" if error.retryable else "rejected") from None
        if not token.value.isprintable():
            raise NoToken(f'The credential "{self._name}" holds several lines, so it is no token', "rejected")
        return token

    def refused(self, token: Credential) -> None:
        if self._name and self._vault:
            self._vault.refused(self._name, _SERVICE, token)


class NoToken(Failure):
    @property
    def is_about_key(self) -> bool:
        return True


class RemoteModel(Dialect):
    api_headers: ClassVar[Mapping[str, str]] = {}

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        super().__init__(settings, endpoint)
        self.context_tokens = settings.context_tokens or self.profile.context_tokens
        self._login = Login(settings, endpoint)
        self._headers = {**_HEADERS, **self.api_headers, **self._login.headers}
        base = endpoint.url.path.rstrip("/")
        self._urls = {
            it: endpoint.url.with_path(base + self.path(it), keep_query=True) for it in (False, True)
        }
        url = self._urls[False]
        self._transport = Transport(url, settings.timeout_seconds)
        self._address = str(url.with_user(None).with_query(None))
        provider = "" if self.profile.name == COMPATIBLE.name else self.profile.name
        self.sellers = {self.name: Seller(provider, self._address)}
        proxy = self._transport.proxy or url
        hidden = {*self._login.secrets, url.password, url.raw_password, proxy.password, proxy.raw_password}
        hidden.update(value for name, value in url.query.items() if re.search("key|token", name, re.I))
        self._hidden = sorted(filter(None, hidden), key=len, reverse=True)
        self.secrets = [value for value in self._hidden if len(value) >= _MIN_SECRET_LENGTH]

    @abstractmethod
    def path(self, streaming: bool) -> str: ...

    @abstractmethod
    def reader(self, watcher: TextRelay) -> ReplyReader: ...

    async def reply(self, request: ModelRequest) -> Reply:
        watcher = TextRelay(request.on_text)
        failures = 0
        wasted = Usage()
        while True:
            transcript = self._transcript(request)
            is_forced = request.force_tool and transcript.can_force
            try:
                reply = await self._attempt(request, transcript, watcher)
            except Failure as failure:
                watcher.settle("")
                if not self._adapt(failure, request, transcript):
                    failures += 1
                    await asyncio.sleep(self._wait_or_give_up(failure, failures))
                continue
            if is_forced and reply.stop == "done" and not reply.calls:  # some servers ignore `tool_choice`
                watcher.settle("")
                transcript.can_force = False
                wasted = reply.usage
                continue
            watcher.settle(reply.text)
            calls = tuple(map(self._with_real_names, reply.calls))
            is_blind = transcript.has_images and not transcript.sees
            reply = structs.replace(reply, calls=calls, usage=reply.usage + wasted, is_blind=is_blind)
            # The order that stands in for a forced tool is no part of later prompts.
            ordered = request.force_tool and not transcript.can_force
            if reply.wire is None or (ordered and self.profile.binds_thinking):
                return structs.replace(reply, model=self.name, wire=None)
            return structs.replace(reply, model=self.name, wire_format=self.wire_format)

    async def check(self) -> str:
        return f"{await probe(self)} at {self._address}"

    async def close(self) -> None:
        await self._transport.close()

    async def _attempt(self, request: ModelRequest, transcript: Transcript, watcher: TextRelay) -> Reply:
        streaming = bool(request.on_text) if transcript.streaming is None else transcript.streaming
        url = self._urls[streaming]
        body = self._body(request, transcript, streaming)
        token = await self._login.token()
        try:
            return await self._post(url, token, body, self.reader(watcher))
        except Failure as failure:
            if token is None or not failure.is_about_key:
                raise
        self._login.refused(token)  # it may have been revoked, or run out sooner than it said
        return await self._post(url, await self._login.token(), body, self.reader(watcher))

    async def _post(self, url: URL, token: Credential | None, body: bytes, reader: ReplyReader) -> Reply:
        headers = self._headers | self._login.headers_with(token.value) if token else self._headers
        try:
            whole = await self._transport.post(url, headers, body, reader.event)
            reply = reader.streamed() if whole is None else reader.whole(whole)
            _check_depth(reply.wire, MAX_DEPTH)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise Failure(
                f"its answer is not a model's reply ({error}). Check the base URL and api"
            ) from None
        if whole is None:
            refuse_above(MAX_REPLY_BYTES, len(encode(reply)))
        return reply

    def _wait_or_give_up(self, failure: Failure, failures: int) -> float:
        wait = failure.wait_seconds
        if wait is None:
            backoff = FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 8)
            wait = min(backoff, MAX_QUICK_WAIT_SECONDS) * random.uniform(0.75, 1)
        error = self._error(failure, failures)
        is_quick = wait <= MAX_QUICK_WAIT_SECONDS and failures <= self.settings.retries
        if error.code == "unavailable" and is_quick:
            return wait
        raise error from None

    def _error(self, failure: Failure, failures: int) -> ModelError:
        # A header that is not UTF-8 reaches us with surrogates, which could not be stored.
        words = clip(" ".join(self._scrub(str(failure)).split()), 600)
        said = "".join(character if character.isprintable() else "?" for character in words)
        tries = phrase("model.tries", count=failures) if failures > 1 else ""
        message = phrase(
            "model.failed", model=self.name, address=self._address, tries=tries, error=said.rstrip(".")
        )
        if remedy := self._remedy(failure):
            return ModelError(joined([message, remedy]), "rejected", is_fixable=True)
        if failure.wait_seconds:
            message += " " + phrase("model.asks_to_wait", seconds=failure.wait_seconds)
        return ModelError(
            message,
            failure.code,
            retry_after_seconds=failure.wait_seconds or 0,
            outage_seconds=self.settings.outage_seconds,
        )

    def _scrub(self, text: str) -> str:
        text = self.endpoint.vault.scrubber.text(text) if self.endpoint.vault else text
        for value in self._hidden:
            pattern = re.escape(value) if value in self.secrets else rf"(?<!\w){re.escape(value)}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        return text

    def _remedy(self, failure: Failure) -> str:
        """What a person can do, where the fault is in the account or the settings."""
        if failure.status == 402 or re.search(self.profile.no_credit, failure.body):
            return phrase("model.no_credit")
        if re.search(r"not support tools|enable-auto-tool-choice|--jinja", str(failure)):
            return phrase("model.no_tool_calls")
        if failure.code != "rejected":
            return ""
        if failure.is_about_key:
            return phrase("model.check_key", source=self.endpoint.key_source)
        if failure.status in (404, 405):
            return phrase("model.check_name")
        if 300 <= failure.status < 400:
            return phrase("model.redirected")
        return ""


def _check_depth(value: Any, levels_left: int) -> None:
    """What only just decodes here would fail to decode from the journal, further down the stack."""
    if isinstance(value, dict | list):
        if not levels_left:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels_left - 1)
