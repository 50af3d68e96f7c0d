"""What the HTTP adapters share: the conversation encoded once, and the attempts to get a reply to it."""

import asyncio
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar, Protocol

from msgspec import structs
from yarl import URL

from agentreach.core.codec import clip, encode
from agentreach.core.messages import Message, RawCall, Reply, ToolMessage, Usage, UserMessage
from agentreach.credentials.base import Credential
from agentreach.i18n import joined, phrase
from agentreach.models.aliases import renamed, with_aliases
from agentreach.models.base import ModelError, ModelRequest, ToolSpec
from agentreach.models.endpoint import Endpoint
from agentreach.models.failures import Failure, UnmarkedEnd
from agentreach.models.login import Login
from agentreach.models.notation import terse
from agentreach.models.probe import probe
from agentreach.models.replies import Watcher, is_json_object, sendable_arguments
from agentreach.models.schemas import fit_schema
from agentreach.models.settings import ModelSettings
from agentreach.models.transport import MAX_REPLY_BYTES, Transport, refuse_above

Json = dict[str, Any]

FIRST_BACKOFF_SECONDS = 0.5
MAX_DEPTH = 100
MAX_QUICK_WAIT_SECONDS = 2  # a longer one is left to the task, which then holds no worker
_MIN_SECRET_LENGTH = 8  # a shorter key is a stand-in such as "EMPTY", and a word that data may hold
_UNFIT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
# How a refusal names a part of the request that can be changed.
_ABOUT_FORCING = re.compile(r"tool.choice", re.I)
_ABOUT_STREAMING = re.compile(r"\bstream", re.I)
_ABOUT_THINKING = re.compile(r"thinking.{0,2} block|encrypted.content", re.I)
_ABOUT_LOADING = re.compile("defer_loading|tool_reference|additional_tools")
# Fields that we send unasked, and how a server that cannot take one says so.
_OPTIONAL_FIELDS = {
    "cache_control": re.compile("cache_control"),
    "prompt_cache_key": re.compile("prompt_cache_key"),
    "include": re.compile(r'"param":\s*"include|encrypted content is not supported', re.I),
}
_HEADERS = {"content-type": "application/json", "user-agent": "agent-reach"}


class Reader(Protocol):
    """Reads one reply. Raises `Failure`, or `ValueError` and the like at something malformed."""

    def whole(self, body: bytes) -> Reply: ...

    def event(self, data: bytes) -> None: ...

    def streamed(self) -> Reply: ...


@dataclass(slots=True)
class Transcript:
    """A conversation in the provider's form. It is kept in the request's memo, and only grows."""

    head: bytes  # the body's fixed fields, without the closing brace
    items: bytearray = field(default_factory=bytearray)  # each followed by a comma
    count: int = 0
    bound_from: int = 0  # earlier replies lose what was bound to their prefix
    used_ids: set[str] = field(default_factory=set)
    open_ids: list[str] = field(default_factory=list)  # the ids that the last reply's calls went by
    loaded: set[str] = field(default_factory=set)  # tools that the provider has loaded beyond the list
    optional: Collection[str] = ()  # the fields of the head that could be left out
    can_force: bool = True
    streaming: bool | None = None  # set once the provider has shown which way it needs

    def add(self, items: Iterable[Json]) -> None:
        for item in items:
            self.items += encode(item) + b","


class RemoteModel(ABC):
    history_field: ClassVar[str] = "messages"

    def __init__(
        self,
        settings: ModelSettings,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str] = {},
        stream_path: str = "",
    ) -> None:
        self.name = settings.name
        self.settings = settings
        self.endpoint = endpoint
        self.profile = endpoint.profile
        self.context_tokens = settings.context_tokens or self.profile.context_tokens
        self.wire_format = f"{endpoint.api}:{self.profile.name}"
        self.loads_tools = self.profile.loads_tools and endpoint.api == self.profile.api
        self._login = Login(settings, endpoint)
        self._headers = {**_HEADERS, **headers, **self._login.headers}
        self._omitted = set(settings.omit)
        self._schemas: dict[str, tuple[Json, Json]] = {}  # by tool: its own, and as it is sent
        self._aliases: dict[str, dict[str, str]] = {}  # by tool and parameter
        url, stream_url = (
            endpoint.url.with_path(endpoint.url.path.rstrip("/") + end, keep_query=True)
            for end in (path, stream_path or path)
        )
        self._urls = {False: url, True: stream_url}
        self._transport = Transport(url, settings.timeout_seconds)
        self._address = str(url.with_user(None).with_query(None))
        proxy = self._transport.proxy or url
        hidden = {*self._login.secrets, url.password, url.raw_password, proxy.password, proxy.raw_password}
        hidden.update(value for name, value in url.query.items() if re.search("key|token", name, re.I))
        self._hidden = sorted(filter(None, hidden), key=len, reverse=True)
        self.secrets = [value for value in self._hidden if len(value) >= _MIN_SECRET_LENGTH]

    @abstractmethod
    def fixed_fields(self, request: ModelRequest) -> Json:
        """The body's fields that stay the same through a conversation. Those set to None are left out."""

    @abstractmethod
    def turn_fields(self, forced_tool: str | None, streaming: bool) -> Json: ...

    @abstractmethod
    def reply_items(self, reply: Reply, bound: bool, loaded: Collection[str]) -> Iterable[Json]:
        """A reply as history. Unless `bound`, leave out what the provider ties to the text before it."""

    @abstractmethod
    def result_items(self, results: Sequence[tuple[str, ToolMessage]]) -> Iterable[Json]:
        """The results of one reply's calls, each with the id that its call went by, and tools to load."""

    @abstractmethod
    def reader(self, watcher: Watcher) -> Reader: ...

    def opening_items(self, request: ModelRequest) -> Iterable[Json]:
        return ()

    def describe(self, tool: ToolSpec, schema_field: str = "parameters") -> Json:
        own, schema = self._schemas.get(tool.name, (None, {}))
        if own is not tool.parameters:
            schema = fit_schema(tool.parameters, self.profile.schema_rules)
            if "ascii_names" in self.profile.schema_rules:
                schema, aliases = with_aliases(schema)
                self._aliases.setdefault(tool.name, {}).update(aliases)
            self._schemas[tool.name] = tool.parameters, schema
        return {"name": tool.name, "description": tool.description, schema_field: schema}

    async def reply(self, request: ModelRequest) -> Reply:
        watcher = Watcher(request.on_text)
        failures, wasted = 0, Usage()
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
                transcript.can_force, wasted = False, reply.usage
                continue
            watcher.settle(reply.text)
            calls = tuple(map(self._with_real_names, reply.calls))
            reply = structs.replace(reply, calls=calls, usage=reply.usage + wasted)
            # The order that stands in for a forced tool is no part of later prompts.
            ordered = request.force_tool and not transcript.can_force
            if reply.wire is None or (ordered and self.profile.binds_thinking):
                return structs.replace(reply, model=self.name, wire=None)
            return structs.replace(reply, model=self.name, wire_format=self.wire_format)

    async def check(self) -> str:
        return f"{await probe(self)} at {self._address}"

    async def close(self) -> None:
        await self._transport.close()

    async def _attempt(self, request: ModelRequest, transcript: Transcript, watcher: Watcher) -> Reply:
        streaming = bool(request.on_text) if transcript.streaming is None else transcript.streaming
        url, body = self._urls[streaming], self._body(request, transcript, streaming)
        token = await self._login.token()
        try:
            return await self._post(url, token, body, self.reader(watcher))
        except Failure as failure:
            if token is None or not failure.is_about_key:
                raise
        self._login.refused(token)  # it may have been revoked, or run out sooner than it said
        return await self._post(url, await self._login.token(), body, self.reader(watcher))

    async def _post(self, url: URL, token: Credential | None, body: bytes, reader: Reader) -> Reply:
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

    def _body(self, request: ModelRequest, transcript: Transcript, streaming: bool) -> bytes:
        forced, items = request.force_tool, transcript.items
        if forced and not transcript.can_force:
            items = items + encode(_user_item(f"Call the tool {forced} now.")) + b","
            forced = None
        fields = self.turn_fields(forced, streaming)
        if not request.tools:
            del fields["tool_choice"]
        tail = encode({**fields, self.history_field: []})[1:-2]
        return b"".join((transcript.head, b",", tail, memoryview(items)[:-1], b"]}"))

    def _transcript(self, request: ModelRequest) -> Transcript:
        if self not in request.memo:
            self._begin(request, request.prefix_changed_at if self.profile.binds_thinking else 0)
        elif self.loads_tools and found_tools(request, request.memo[self].count):
            self._begin_again(request, request.memo[self], request.memo[self].bound_from)  # to declare them
        transcript: Transcript = request.memo[self]
        fresh = request.messages[transcript.count :]
        for are_results, run in groupby(fresh, lambda message: isinstance(message, ToolMessage)):
            if are_results:
                self._add_results(request, transcript, [it for it in run if isinstance(it, ToolMessage)])
            else:
                for message in run:
                    self._add_turn(transcript, message)
        return transcript

    def _begin(self, request: ModelRequest, bound_from: int) -> Transcript:
        its_own = self.profile.body_fields if self.endpoint.api == self.profile.api else {}
        fields = {
            "model": self.endpoint.model,
            **self.fixed_fields(request),
            **its_own,
            **self.settings.extra,
        }
        fields = without(fields, self._omitted)
        transcript = request.memo[self] = Transcript(
            encode(fields)[:-1],
            bound_from=bound_from,
            optional=(fields.keys() & _OPTIONAL_FIELDS.keys()) - self.settings.extra.keys(),
            can_force=self.profile.can_force,
        )
        transcript.add(self.opening_items(request))
        return transcript

    def _add_turn(self, transcript: Transcript, message: Message) -> None:
        if isinstance(message, UserMessage):
            transcript.add([_user_item(message.text)])
        # Providers refuse an empty reply in the history, so one is left out.
        elif isinstance(message, Reply) and (message.calls or message.text.strip()):
            calls = tuple(self._sendable(call, transcript.used_ids) for call in message.calls)
            transcript.open_ids = [call.id for call in calls]
            own = message.wire_format == self.wire_format and message.model == self.name
            sendable = structs.replace(message, calls=calls, wire=message.wire if own else None)
            bound = transcript.count >= transcript.bound_from
            transcript.add(self.reply_items(sendable, bound, transcript.loaded))
        transcript.count += 1

    def _add_results(self, request: ModelRequest, transcript: Transcript, results: list[ToolMessage]) -> None:
        ids = transcript.open_ids
        shown = [self._shown(result, request, transcript) for result in results]
        transcript.add(self.result_items([(ids.pop(0) if ids else each.call.id, each) for each in shown]))
        transcript.count += len(results)

    def _shown(self, result: ToolMessage, request: ModelRequest, transcript: Transcript) -> ToolMessage:
        if not (result.tools and self.loads_tools):
            return ToolMessage(result.call, terse(result), result.is_error)
        known = transcript.loaded | {tool.name for tool in request.tools}
        new = tuple(tool for tool in result.tools if tool.name not in known)
        transcript.loaded.update(tool.name for tool in new)
        names = ", ".join(tool.name for tool in result.tools)
        return ToolMessage(result.call, f"You can call {names}.", result.is_error, new)

    def _sendable(self, call: RawCall, used_ids: set[str]) -> RawCall:
        """The call as the provider will take it back. Another model may have written it."""
        call_id, pattern = call.id, self.profile.call_id_pattern
        if not call_id or (pattern and (call_id in used_ids or not re.fullmatch(pattern, call_id))):
            call_id = f"call_renamed_{len(used_ids)}"
        used_ids.add(call_id)
        name = _UNFIT_IN_NAME.sub("_", call.name[:64]) or "unnamed"
        arguments, aliases = sendable_arguments(call), self._aliases.get(name)
        return RawCall(call_id, name, renamed(arguments, aliases) if aliases else arguments)

    def _with_real_names(self, call: RawCall) -> RawCall:
        if not ((aliases := self._aliases.get(call.name)) and is_json_object(call.arguments)):
            return call
        names = {alias: name for name, alias in aliases.items()}
        return structs.replace(call, arguments=renamed(call.arguments, names))

    def _adapt(self, failure: Failure, request: ModelRequest, transcript: Transcript) -> bool:
        """Change what the provider objects to, for the rest of this conversation, if that is possible."""
        objection = str(failure) if failure.verdict == "rejected" and failure.status in (400, 422) else ""
        about_streaming = isinstance(failure, UnmarkedEnd) or _ABOUT_STREAMING.search(objection)
        refused = [
            it for it in transcript.optional if objection and _OPTIONAL_FIELDS[it].search(failure.body)
        ]
        if refused:
            self._omitted.update(refused)
            self._begin_again(request, transcript, transcript.bound_from)
        elif self.loads_tools and _ABOUT_LOADING.search(objection):
            self.loads_tools = False
            self._begin_again(request, transcript, transcript.count if self.profile.binds_thinking else 0)
        elif _ABOUT_FORCING.search(objection) and request.force_tool and transcript.can_force:
            transcript.can_force = False
        elif about_streaming and transcript.streaming is None:
            transcript.streaming = request.on_text is None  # some models can only stream, and some cannot
        elif _ABOUT_THINKING.search(objection) and transcript.bound_from < transcript.count:
            self._begin_again(request, transcript, transcript.count)
        else:
            return False
        return True

    def _begin_again(self, request: ModelRequest, old: Transcript, bound_from: int) -> None:
        new = self._begin(request, bound_from)
        new.can_force, new.streaming = old.can_force, old.streaming

    def _wait_or_give_up(self, failure: Failure, failures: int) -> float:
        wait = failure.wait_seconds
        if wait is None:
            backoff = FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 8)
            wait = min(backoff, MAX_QUICK_WAIT_SECONDS) * random.uniform(0.75, 1)
        error = self._error(failure, failures)
        if (
            error.code == "unavailable"
            and wait <= MAX_QUICK_WAIT_SECONDS
            and failures <= self.settings.retries
        ):
            return wait
        raise error from None

    def _error(self, failure: Failure, failures: int) -> ModelError:
        # A header that is not UTF-8 reaches us with surrogates, which could not be stored.
        words = clip(" ".join(self._scrub(str(failure)).split()), 600)
        said = "".join(character if character.isprintable() else "?" for character in words)
        facts = {"model": self.name, "address": self._address, "error": said.rstrip(".")}
        message = (
            phrase("model.failed_tries", tries=failures, **facts)
            if failures > 1
            else phrase("model.failed", **facts)
        )
        if remedy := self._remedy(failure):
            return ModelError(joined([message, remedy]), "rejected", is_fixable=True)
        if failure.wait_seconds:
            message += " " + phrase("model.asks_to_wait", seconds=failure.wait_seconds)
        return ModelError(
            message,
            failure.verdict,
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
        if failure.verdict != "rejected":
            return ""
        if failure.is_about_key:
            return f"Check the key in {self.endpoint.key_source}."
        if failure.status in (404, 405):
            return "Check the model's name and the base URL, which often ends in /v1."
        if 300 <= failure.status < 400:
            return "Redirects are not followed; if that address is right, make it the base URL."
        return ""


def found_tools(request: ModelRequest, start: int = 0) -> list[ToolSpec]:
    """Those that results have brought, and that the request does not list."""
    results = (it for it in request.messages[start:] if isinstance(it, ToolMessage))
    found = {tool.name: tool for result in results for tool in result.tools}
    return [tool for name, tool in found.items() if all(name != listed.name for listed in request.tools)]


def without(fields: Json, names: Collection[str] = ()) -> Json:
    """The fields that are set and not named."""
    return {name: value for name, value in fields.items() if value is not None and name not in names}


def kept_parts(parts: list[Json], call_type: str, call_fields: Collection[str]) -> list[Json]:
    """A reply's typed parts as its `wire`, less what its calls hold already."""
    return [without(part, call_fields if part["type"] == call_type else ()) for part in parts if part["type"]]


def _check_depth(value: Any, levels_left: int) -> None:
    """What only just decodes here would fail to decode from the journal, further down the stack."""
    if isinstance(value, dict | list):
        if not levels_left:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels_left - 1)


def _user_item(text: str) -> Json:
    return {"role": "user", "content": text if text.strip() else "(empty)"}
