"""A strict stand-in for a model provider, on loopback.

    with Provider("deepseek", call("get_stock", sku="A1"), "There are 7.") as provider:
        model = load_model(provider.settings())

The turns are those of `ScriptedModel`; a function is given the request's JSON body. The turn is picked by
counting the replies in the request. The server has its own thread, so other processes can use it too.
A request that the real provider would refuse gets 400, and fails the test when the block ends.
So does one that wastes the cache or drops thinking, unless `prompt_moves` says that the test gives cause.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentreach.models.scripted import as_reply
from agentreach.models.settings import ModelSettings
from tests.models.caching import Cache
from tests.models.dialects import Chat, Messages, Refused, Responses, Text, VertexChat, VertexMessages

KEY = "sk-test-0123456789abcdef"
_PLACE = {"project": "shop", "region": "global"}

# For each kind: its dialect, the provider whose rules hold, and the settings that reach it.
KINDS = {
    "openai": (Responses, "openai", {"name": "openai:test", "profile": "openai"}),
    "openai-chat": (Chat, "openai", {"name": "openai:test", "profile": "openai", "api": "chat"}),
    "azure": (Responses, "azure", {"name": "azure:test"}),
    "azure-chat": (Chat, "azure", {"name": "azure:test", "api": "chat"}),
    "anthropic": (Messages, "anthropic", {"name": "anthropic:test"}),
    "bedrock-claude": (Messages, "anthropic", {"name": "bedrock:us.anthropic.claude-test"}),
    "bedrock": (Chat, "bedrock", {"name": "bedrock:test"}),
    "vertex-claude": (VertexMessages, "anthropic", {"name": "vertex:claude-test", **_PLACE}),
    "vertex-gemini": (VertexChat, "gemini", {"name": "vertex:gemini-test", **_PLACE}),
    "openrouter": (Chat, "openrouter", {"name": "openrouter:anthropic/claude-test"}),
    "groq": (Chat, "groq", {"name": "openai:test"}),
    "compatible": (Chat, "compatible", {"name": "openai:test"}),
    "text": (Text, "compatible", {"name": "openai:test", "api": "text"}),
    **{
        name: (Chat, name, {"name": f"{name}:test"})
        for name in ("deepseek", "qwen", "kimi", "glm", "doubao", "gemini", "ollama", "vllm")
    },
}
# Where a kind takes its key, if not as a bearer token.
_KEY_HEADERS = {"azure": "api-key", "azure-chat": "api-key", "anthropic": "x-api-key"}
_OVERFLOWS = {
    "openai": {"error": {"message": "Your input exceeds the context window of this model."}},
    "anthropic": {"type": "error", "error": {"message": "prompt is too long: 9 tokens > 8 maximum"}},
    "gemini": [{"error": {"message": "The input token count (9) exceeds the maximum allowed (8)."}}],
    "qwen": {"error": {"message": "Range of input length should be [1, 8]"}},
    "kimi": {"error": {"message": "Your request exceeded model token limit: 8"}},
    "doubao": {"error": {"message": "Total tokens of image and text exceed max message tokens."}},
    "groq": {"error": {"message": "Please reduce the length of the messages or completion."}},
    "bedrock": {"message": "Input is too long for requested model."},
    "glm": {"error": {"code": "1261", "message": "Prompt 超长"}},
    "compatible": {"error": {"message": "the request exceeds the available context size"}},
}


@dataclass
class Canned:
    """A response sent as it is, in place of the next turn."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Break:
    """The next turn, broken off half way: by a dropped connection, or else by a tidy end."""

    drop: bool = True


def as_events(events):
    texts = (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def stream(*events):
    return Canned(200, as_events(events), {"Content-Type": "text/event-stream; charset=utf-8"})


class Provider:
    def __init__(self, kind, *turns, window_bytes=None, streams=True, prompt_moves=False):
        dialect, self.provider, self._settings = KINDS[kind]
        self.dialect = dialect(self.provider)
        self.kind = kind
        self.key = KEY  # the one that it accepts
        self.turns = turns
        self.window_bytes = window_bytes  # a longer request gets this provider's overflow error
        self.streams = streams
        self.cache = None if prompt_moves else Cache()
        self.faults = []  # each `Canned` or `Break` is used once, before any turn
        self.requests, self.headers, self.paths, self.refusals = [], [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.base_url = f"{self.origin}/v1"

    def settings(self, **changes):
        return ModelSettings(**{**self._settings, "base_url": self.base_url, "api_key": KEY, **changes})

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.refusals, f"{self.provider} refused: {self.refusals}"
        assert not (self.cache and self.cache.complaints), f"{self.provider}: {self.cache.complaints}"

    def respond(self, path, headers, content):
        body = json.loads(content)
        self.requests.append(body)
        self.headers.append(headers)
        self.paths.append(path)
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, Canned):
            return fault, None
        return self._refusal(path, headers, body, len(content)) or self._play(
            body, is_broken=bool(fault)
        ), fault

    def _refusal(self, path, headers, body, size):
        if not path.split("?")[0].endswith(f"/v1{self.dialect.path_for(body)}"):
            return Canned(404, {"error": {"message": "Not found"}})
        if (key := self._key_in(headers)) != self.key:
            return Canned(401, {"error": {"message": f"Incorrect API key provided: {key}"}})
        if self.window_bytes and size > self.window_bytes:
            usual = {"error": {"message": "This model's maximum context length is 8 tokens."}}
            return Canned(400, _OVERFLOWS.get(self.provider, usual))
        try:
            if self.provider == "anthropic" and not headers["anthropic-version"]:
                raise Refused("anthropic-version is required")
            self.dialect.check(body)
            if self.dialect.turns_played(body) >= len(self.turns):
                raise Refused("the script has no more turns")
        except Refused as refusal:
            if "tool_choice" not in str(refusal):  # a client cannot know that beforehand
                self.refusals.append(str(refusal))
            return Canned(400, {"error": {"type": "invalid_request_error", "message": str(refusal)}})
        return None

    def _key_in(self, headers):
        if self.kind == "bedrock-claude":
            return headers["x-api-key"]
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        return token if scheme == "Bearer" else headers[_KEY_HEADERS.get(self.kind, "Authorization")]

    def _play(self, body, is_broken):
        played = self.dialect.turns_played(body)
        turn = self.turns[played]
        reply = as_reply(turn(body) if callable(turn) else turn)
        whole = self.dialect.whole(reply, body)
        if self.cache:
            self.cache.add(played, body, whole if reply.stop == "done" and not is_broken else None)
        if body.get("stream") and self.streams:
            return stream(*self.dialect.events(whole, body))
        return Canned(200, whole)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        response, broken = self.server.provider.respond(self.path, self.headers, content)
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        sent = body[: len(body) // 2] if broken else body
        if broken and not broken.drop and b"\n\n" in sent:
            sent = sent[: sent.rindex(b"\n\n") + 2]
        self.close_connection = bool(broken and broken.drop)
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body if self.close_connection else sent)))
        self.end_headers()
        self.wfile.write(sent)

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up on what it refuses
            super().handle()

    def log_message(self, *_):
        pass
