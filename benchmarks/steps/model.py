"""The scripted Chat Completions server. It prints its port, and logs each request to the file it is given."""

import asyncio
import socket
import sys
import time
from pathlib import Path
from typing import Any, TextIO

import msgspec
from aiohttp import web

from benchmarks.steps.script import Script, answer_with, code_of

LOG = web.AppKey("log", TextIO)


class Message(msgspec.Struct):
    role: str
    content: msgspec.Raw = msgspec.Raw(b"")  # Left undecoded: only the first and last are read.
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        return bytes(self.content).decode()


class Function(msgspec.Struct):
    name: str


class Offer(msgspec.Struct):
    function: Function


class Request(msgspec.Struct):
    messages: list[Message]
    tools: list[Offer] = []


def reply_to(request: Request, script: Script) -> dict[str, Any]:
    """The next call or the answer. A fault of the contender's is told as the answer, which fails the run."""
    result = next((message for message in reversed(request.messages) if message.role == "tool"), None)
    done = int(result.tool_call_id.rpartition("_")[2]) if result else 0
    if result:
        code = code_of(script.key(done))
        if code not in result.text:
            return {"content": f"A result did not reach the model, which got: {result.text[:300]}"}
        if done == script.steps:
            return {"content": answer_with(code)}
    if all(offer.function.name != script.tool for offer in request.tools):
        return {"content": f"The model was not offered {script.tool}."}
    key = script.key(done + 1)
    function = {"name": script.tool, "arguments": f'{{"key":"{key}"}}'}
    return {"content": None, "tool_calls": [{"id": f"call_{key}", "type": "function", "function": function}]}


def completion_of(reply: dict[str, Any]) -> dict[str, Any]:
    reason = "tool_calls" if "tool_calls" in reply else "stop"
    return {
        "id": f"chatcmpl-{time.monotonic_ns()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "scripted",
        "choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", **reply}}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


async def complete(http: web.Request) -> web.Response:
    body = await http.read()
    print(time.monotonic(), len(body), file=http.app[LOG], flush=True)
    request = msgspec.json.decode(body, type=Request)
    scripts = (Script.find(message.text) for message in request.messages if message.role == "user")
    script = next(filter(None, scripts), None)
    if script is None:
        raise web.HTTPBadRequest(text="No user message holds the task's text.")
    await asyncio.sleep(script.model_ms / 1000)
    completion = completion_of(reply_to(request, script))
    return web.Response(body=msgspec.json.encode(completion), content_type="application/json")


def main(log: Path) -> None:
    app = web.Application(client_max_size=64 * 2**20)
    app.router.add_post("/v1/chat/completions", complete)
    with log.open("a") as app[LOG], socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        web.run_app(app, sock=listener, backlog=1024, access_log=None, print=None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
