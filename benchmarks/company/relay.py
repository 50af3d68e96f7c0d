"""An OpenAI-compatible endpoint that holds each request until the player has answered it."""

import asyncio
import base64
import itertools
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from aiohttp import web

_IMAGE = re.compile(r"data:image/(\w+);base64,([\w+/=]+)")


class ToolCall(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict | str = {}


class Move(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    tool_calls: list[ToolCall] = []
    note: str = ""  # for the record; the runtime never gets it


@dataclass
class Turn:
    number: int
    request: dict
    before: dict  # the request of the turn before
    move: asyncio.Future = field(default_factory=asyncio.Future)
    is_shown: bool = False


def as_json(value):
    return json.dumps(value, ensure_ascii=False, default=str)


class Relay:
    def __init__(self, player_folder):
        self.turns = []
        self.told_the_end = asyncio.Event()
        self._folder = player_folder
        self._is_over = False
        self._changed = asyncio.Condition()

    def install_command(self, url):
        source = Path(__file__).with_name("play.py").read_text()
        (self._folder / "relay_url").write_text(url)
        (self._folder / "play").write_text(source)
        (self._folder / "play").chmod(0o755)

    async def end(self):
        self._is_over = True
        (self._folder / "over").touch()
        await self._announce()

    async def handle(self, request):
        match request.path:
            case "/v1/chat/completions":
                return await self._complete(await request.json())
            case "/next":
                return await self._next(in_full="full" in request.query)
            case "/reply":
                return await self._reply(await request.read())
        raise web.HTTPNotFound

    async def _announce(self):
        async with self._changed:
            self._changed.notify_all()

    def _open_turn(self):
        return next((turn for turn in self.turns if not turn.move.done()), None)

    async def _complete(self, request):
        turn = Turn(len(self.turns) + 1, request, self.turns[-1].request if self.turns else {})
        self.turns.append(turn)
        await self._announce()
        return _completion(turn, await turn.move)

    async def _next(self, in_full=False):
        async with self._changed:
            await self._changed.wait_for(lambda: self._is_over or self._open_turn())
        if self._is_over:
            self.told_the_end.set()
            return web.Response(status=204)
        turn = self._open_turn()
        turn.is_shown = True
        text = _IMAGE.sub(self._save_image, "\n".join(_lines(turn.request, {} if in_full else turn.before)))
        path = self._folder / f"request-{turn.number}.txt"
        path.write_text(text, encoding="utf-8")
        return web.Response(
            text=f"===== REQUEST {turn.number} (also in {path}) =====\n{text}\n===== END ====="
        )

    async def _reply(self, body):
        turn = self._open_turn()
        if not turn or not turn.is_shown:
            raise web.HTTPConflict(text="No request that you have seen is open. Run `play next`.")
        try:
            turn.move.set_result(msgspec.json.decode(body, type=Move))
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"Nothing was sent. {error}. Run `play` for the format.") from None
        return await self._next()

    def _save_image(self, found):
        path = self._folder / f"image-{abs(hash(found[2])):x}.{found[1]}"
        path.write_bytes(base64.b64decode(found[2]))
        return f"[image saved as {path}]"


def _lines(request, before):
    """The request, less what it shares with the one before."""
    options = {key: value for key, value in request.items() if key not in ("tools", "messages")}
    if options != {key: value for key, value in before.items() if key not in ("tools", "messages")}:
        yield f"--- options ---\n{as_json(options)}"

    tools, old_tools = (
        {tool["function"]["name"]: tool["function"] for tool in it.get("tools", [])}
        for it in (request, before)
    )
    changed = [tool for name, tool in tools.items() if tool != old_tools.get(name)]
    yield f"--- {len(tools)} tools, {len(tools) - len(changed)} of them as in the last request ---"
    yield from map(as_json, changed)
    if gone := old_tools.keys() - tools.keys():
        yield f"--- tools that are not offered any more: {', '.join(sorted(gone))} ---"

    messages, old_messages = request["messages"], before.get("messages", [])
    pairs = zip(messages[:-1], old_messages, strict=False)
    kept = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if kept < len(old_messages):
        yield f"--- ANOTHER CONVERSATION: of the last request's messages, only the first {kept} are in it ---"
    elif kept:
        yield f"--- messages 1 to {kept} are as in the last request ---"
    for number, message in enumerate(messages[kept:], kept + 1):
        yield f"--- message {number}: {message['role']} ---"
        for key, value in message.items():
            if key == "content" and isinstance(value, str):
                yield value
            elif key != "role" and value is not None:
                yield f"{key}: {as_json(value)}"


def _completion(turn, move):
    calls = [
        {
            "index": index,
            "id": f"call_{turn.number}_{index}",
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": call.arguments if isinstance(call.arguments, str) else as_json(call.arguments),
            },
        }
        for index, call in enumerate(move.tool_calls)
    ]
    message = {"role": "assistant", "content": move.text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    reply = {"id": f"turn-{turn.number}", "model": turn.request["model"]}
    if not turn.request.get("stream"):
        return web.json_response(reply | {"choices": [choice | {"message": message}]})
    chunk = json.dumps(reply | {"choices": [choice | {"delta": message}]})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
