"""A conversation in a provider's form. It is encoded once, and again only if the provider objects to it."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from msgspec import structs

from agentreach.core.codec import encode
from agentreach.core.messages import (
    CANNOT_SEE,
    Image,
    Message,
    RawCall,
    Reply,
    ToolMessage,
    UserMessage,
    without_images,
)
from agentreach.models.aliases import renamed, with_aliases
from agentreach.models.base import ModelRequest, ToolSpec
from agentreach.models.endpoint import Endpoint
from agentreach.models.failures import Failure, UnmarkedEnd
from agentreach.models.notation import terse
from agentreach.models.replies import is_json_object, sendable_arguments
from agentreach.models.schemas import fit_schema
from agentreach.models.settings import ModelSettings

Json = dict[str, Any]

_UNFIT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
# How a refusal names a part of the request that can be changed.
_ABOUT_FORCING = re.compile(r"tool.choice", re.I)
_ABOUT_STREAMING = re.compile(r"\bstream", re.I)
_ABOUT_THINKING = re.compile(r"thinking.{0,2} block|encrypted.content", re.I)
_ABOUT_LOADING = re.compile("defer_loading|tool_reference|additional_tools")
_ABOUT_IMAGES = re.compile(r"image|vision|multi.?modal|modalit|图片|图像", re.I)
# Fields that we send unasked, and how a server that cannot take one says so.
_OPTIONAL_FIELDS = {
    "cache_control": re.compile("cache_control"),
    "prompt_cache_key": re.compile("prompt_cache_key"),
    "include": re.compile(r'"param":\s*"include|encrypted content is not supported', re.I),
}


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
    sees: bool = True  # if not, words stand in for images
    has_images: bool = False  # whether the conversation has any, sent or not

    def add(self, items: Iterable[Json]) -> None:
        for item in items:
            self.items += encode(item) + b","


class Dialect(ABC):
    """How one API spells a request. Each adapter fills in the abstract methods."""

    history_field: ClassVar[str] = "messages"
    text_type: ClassVar[str] = "text"  # of a part of a message

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self.name = settings.name
        self.settings = settings
        self.endpoint = endpoint
        self.profile = endpoint.profile
        self.wire_format = f"{endpoint.api}:{self.profile.name}"
        self.loads_tools = self.profile.loads_tools and endpoint.api == self.profile.api
        self._known_vision = self.profile.vision if settings.vision is None else settings.vision
        self.vision = self._known_vision is not False
        self._omitted = set(settings.omit)
        self._schemas: dict[str, tuple[Json, Json]] = {}  # by tool: its own, and as it is sent
        self._aliases: dict[str, dict[str, str]] = {}  # by tool and parameter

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
    def image_part(self, image: Image) -> Json: ...

    def content(self, text: str, images: Iterable[Image]) -> str | list[Json]:
        """The text alone, or with each image after its label."""
        parts = []
        for image in images:
            parts += [{"type": self.text_type, "text": f"{image.label}:"}, self.image_part(image)]
        return [{"type": self.text_type, "text": text}, *parts] if parts else text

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

    def _body(self, request: ModelRequest, transcript: Transcript, streaming: bool) -> bytes:
        forced = request.force_tool
        items = transcript.items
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
        if any(getattr(message, "images", None) for message in fresh):
            transcript.has_images = True
            fresh = fresh if transcript.sees else [without_images(it, CANNOT_SEE) for it in fresh]
        for are_results, run in groupby(fresh, lambda message: isinstance(message, ToolMessage)):
            if are_results:
                self._add_results(request, transcript, [it for it in run if isinstance(it, ToolMessage)])
            else:
                for message in run:
                    self._add_turn(transcript, message)
        return transcript

    def _begin(self, request: ModelRequest, bound_from: int) -> Transcript:
        its_own = self.profile.body_fields if self.endpoint.api == self.profile.api else {}
        fields = {"model": self.endpoint.model} | self.fixed_fields(request) | dict(its_own)
        fields = without(fields | self.settings.extra, self._omitted)
        transcript = request.memo[self] = Transcript(
            encode(fields)[:-1],
            bound_from=bound_from,
            optional=(fields.keys() & _OPTIONAL_FIELDS.keys()) - self.settings.extra.keys(),
            can_force=self.profile.can_force,
            sees=self.vision,
        )
        transcript.add(self.opening_items(request))
        return transcript

    def _add_turn(self, transcript: Transcript, message: Message) -> None:
        if isinstance(message, UserMessage):
            text = message.text if message.text.strip() else "(empty)"
            transcript.add([_user_item(self.content(text, message.images))])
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
            return ToolMessage(result.call, terse(result), result.is_error, images=result.images)
        known = transcript.loaded | {tool.name for tool in request.tools}
        new = tuple(tool for tool in result.tools if tool.name not in known)
        transcript.loaded.update(tool.name for tool in new)
        names = ", ".join(tool.name for tool in result.tools)
        return ToolMessage(result.call, f"You can call {names}.", result.is_error, new)

    def _sendable(self, call: RawCall, used_ids: set[str]) -> RawCall:
        """The call as the provider will take it back. Another model may have written it."""
        call_id = call.id
        pattern = self.profile.call_id_pattern
        if not call_id or (pattern and (call_id in used_ids or not re.fullmatch(pattern, call_id))):
            call_id = f"call_renamed_{len(used_ids)}"
        used_ids.add(call_id)
        name = _UNFIT_IN_NAME.sub("_", call.name[:64]) or "unnamed"
        arguments = sendable_arguments(call)
        aliases = self._aliases.get(name)
        return RawCall(call_id, name, renamed(arguments, aliases) if aliases else arguments)

    def _with_real_names(self, call: RawCall) -> RawCall:
        if not ((aliases := self._aliases.get(call.name)) and is_json_object(call.arguments)):
            return call
        names = {alias: name for name, alias in aliases.items()}
        return structs.replace(call, arguments=renamed(call.arguments, names))

    def _adapt(self, failure: Failure, request: ModelRequest, transcript: Transcript) -> bool:
        """Change what the provider objects to, for the rest of this conversation, if that is possible."""
        objection = str(failure) if failure.code == "rejected" and failure.status in (400, 422) else ""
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
        elif transcript.has_images and transcript.sees and self._may_refuse_images(failure, objection):
            logging.getLogger("agentreach").warning(
                "%s refused images, so it is asked without them.", self.name
            )
            transcript.sees = False
            self._begin_again(request, transcript, transcript.count if self.profile.binds_thinking else 0)
        else:
            return False
        return True

    def _may_refuse_images(self, failure: Failure, objection: str) -> bool:
        """Servers for text alone answer with 400, 404 or 500, and some only say that they want a string."""
        if failure.code == "overflow" or failure.status == 429 or failure.is_about_key:
            return False
        if self._known_vision is None:
            return bool(objection or _ABOUT_IMAGES.search(str(failure)))
        return failure.code == "rejected" and _ABOUT_IMAGES.search(str(failure)) is not None

    def _begin_again(self, request: ModelRequest, old: Transcript, bound_from: int) -> None:
        new = self._begin(request, bound_from)
        new.can_force = old.can_force
        new.streaming = old.streaming
        new.sees = old.sees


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


def _user_item(content: str | list[Json]) -> Json:
    return {"role": "user", "content": content}
