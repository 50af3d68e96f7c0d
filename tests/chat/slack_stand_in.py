"""Slack on loopback. test_slack.py runs the official SDK's own Socket Mode client against it."""

import asyncio
import html
import json
import re
import time
from collections import Counter

from aiohttp import web
from slack_sdk.models.blocks import Block

from agentreach.chat.slack.settings import SCOPES
from tests.chat.stand_in import SECRET, Post, StandIn
from tests.support.tasks import until

BOT = "UTHEBOT"
BOT_TOKEN = f"xoxb-{SECRET}"
TICKET = "the-ticket-"
_SCOPE_OF = {
    "chat": "chat:write",
    "conversations.open": "im:write",
    "conversations": "im:history",
    "files.info": "files:read",
    "files": "files:write",
    "users": "users:read",
}
_STYLES = {"bold", "italic", "strike", "code"}


class _Refused(Exception):
    pass


def _require(condition, error):
    if not condition:
        raise _Refused(error)


class SlackStandIn(StandIn):
    name = "slack"
    takes_a_key_once = True  # Slack has no key, and the transport looks in the history

    def __init__(self):
        super().__init__()
        self.scopes = list(SCOPES)
        self.socket_url = None
        self.locales = {}  # by user
        self.files = {}  # what files.info gives
        self.calls = Counter()
        self.notices = []  # the ephemeral messages, as posts
        self.history = {}  # the messages of each channel
        self._contents = {}
        self._threads = {}  # the first message of each, by its channel and its name in the tests
        self._tickets = set()
        self._attempts = Counter()
        self._acks = {}

    def table(self):
        return {"type": "slack", "bot_token": BOT_TOKEN, "app_token": SECRET, "api_url": f"{self.url}/api/"}

    def id_of(self, person):
        return f"U{person.upper()}"

    # The users

    def message(self, person, text, *, group=None, thread="", quoting=None, files=(), mentions_bot=True):
        """In a group a person goes on in the thread that they began. They write a command with `!`."""
        channel = f"C{group.upper()}" if group else f"D{person.upper()}"
        text = f"<@{BOT}> " * (bool(group) and mentions_bot) + html.escape(re.sub("^/", "!", text), False)
        event = self.written(channel, self.id_of(person), text)
        if thread and (channel, thread) not in self._threads:
            root = self.written(channel, "USLACKBOT", "This message was deleted.", subtype="tombstone")
            self._threads[channel, thread] = root["ts"]
        if isinstance(quoting, Post):
            event["thread_ts"] = quoting.id.split()[1]
        elif thread or group:
            root = self._threads.setdefault((channel, thread or person), event["ts"])
            event |= {"thread_ts": root} if root != event["ts"] else {}
        if isinstance(quoting, str):
            event["attachments"] = [{"is_share": True, "author_name": "Other", "text": quoting}]
        if files:
            event |= {"subtype": "file_share", "files": [self.stored(*it) for it in files]}
        return self.received(event | {"channel": channel, "channel_type": "channel" if group else "im"})

    def written(self, channel, user, text, **more):
        ts = f"{int(time.time())}.{int(self.new_id('')):06}"
        message = {"type": "message", "user": user, "text": text, "ts": ts, **more}
        self.history.setdefault(channel, []).append(message)
        return message

    def stored(self, name, content):
        file_id = self.new_id("F")
        self._contents[file_id] = content
        url = f"{self.url}/files-pri/{file_id}"
        self.files[file_id] = {"id": file_id, "name": name, "size": len(content), "url_private": url}
        return self.files[file_id]

    def received(self, event):
        return {"type": "event_callback", "team_id": "T1", "event_id": self.new_id("Ev"), "event": event}

    async def deliver(self, event):
        """An event that was delivered before comes as a retry."""
        attempt = self._attempts[event["event_id"]]
        self._attempts[event["event_id"]] += 1
        await self._envelope(
            "events_api", event, retry_attempt=attempt, retry_reason="timeout" * bool(attempt)
        )

    async def click(self, person, post, button_id):
        channel, ts = post.id.split()
        known = len(self.notices)
        click = {
            "type": "block_actions",
            "user": {"id": self.id_of(person), "team_id": "T1"},
            "container": {"type": "message", "channel_id": channel, "message_ts": ts},
            "message": self._message_at(channel, ts),
            "actions": [{"type": "button", "action_id": button_id}],
        }
        await self._envelope("interactive", click)
        return (await until(lambda: [it for it in self.notices[known:] if it.to == person]))[0].text

    async def _envelope(self, kind, payload, **more):
        socket = await self.connection()
        self._acks[envelope_id := self.new_id("envelope-")] = asyncio.Future()
        envelope = {"envelope_id": envelope_id, "type": kind, "accepts_response_payload": False}
        await socket.send_json(envelope | {"payload": payload, **more})
        await asyncio.wait_for(self._acks[envelope_id], 20)

    # The platform

    async def handle(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        match request.path.strip("/").split("/"):
            case ["link"]:
                return await self._connect(request)
            case ["files-pri", file_id] if token == BOT_TOKEN:
                return web.Response(body=self._contents[file_id])
            case ["moved"]:
                return web.Response(status=302, headers={"Location": request.query["to"]})
            case ["upload", file_id]:
                self._contents[file_id] = await request.read()
                return web.Response(text="OK")
            case ["api", method]:
                given = await request.json() if request.content_type == "application/json" else request.query
                return await self._reply(method, token, given)
        return web.Response(text="<html>Sign in to Slack</html>", content_type="text/html")

    async def _reply(self, method, token, given):
        self.calls[method] += 1
        scope = _SCOPE_OF.get(method) or _SCOPE_OF.get(method.split(".")[0])
        if method in ("chat.postMessage", "files.getUploadURLExternal") and self.is_throttled():
            refusal = {"ok": False, "error": "ratelimited"}
            return web.json_response(refusal, status=429, headers={"Retry-After": "1"})
        try:
            _require(token in (BOT_TOKEN, SECRET), "invalid_auth")
            _require((token == SECRET) == (method == "apps.connections.open"), "not_allowed_token_type")
            _require(scope in (None, *self.scopes), "missing_scope")
            reply = {"ok": True} | await self._api(method, given)
        except _Refused as refused:
            reply = {"ok": False, "error": str(refused), "needed": scope}
        return web.json_response(reply, headers={"X-OAuth-Scopes": ",".join(self.scopes)})

    async def _api(self, method, given):
        match method:
            case "auth.test":
                return {"user": "helper", "team": "Acme", "team_id": "T1", "user_id": BOT, "bot_id": "B1"}
            case "apps.connections.open":
                self._tickets.add(ticket := self.new_id(TICKET))
                return {"url": f"{self.socket_url or self.url.replace('http', 'ws')}/link/?ticket={ticket}"}
            case "users.info":
                locale = {"locale": self.locales.get(given["user"], "en-US")}
                return {"user": {"id": given["user"]} | (locale if given.get("include_locale") else {})}
            case "conversations.open":
                return {"channel": {"id": "D" + given["users"][1:]}}
            case "conversations.history" | "conversations.replies":
                return self._page(given)
            case "chat.postMessage":
                post = Post("", "")
                _show(post, given)
                _require(given.get("unfurl_links") is given.get("unfurl_media") is False, "would_unfurl")
                kept = {name: given[name] for name in ("blocks", "metadata") if name in given}
                return {"ts": await self._post(post, given["channel"], given, **kept)}
            case "chat.update":
                self._message_at(given["channel"], given["ts"])["blocks"] = given["blocks"]
                _show(next(it for it in self.posts if it.id == f"{given['channel']} {given['ts']}"), given)
                return {}
            case "chat.postEphemeral":
                _show(notice := Post("", given["user"][1:].lower()), given)
                self.notices.append(notice)
                return {}
            case "files.info":
                _require(given["file"] in self.files, "file_not_found")
                return {"file": self.files[given["file"]]}
            case "files.getUploadURLExternal":
                _require(int(given["length"]), "invalid_arguments")
                file = self.stored(given["filename"], bytes(int(given["length"])))
                del self._contents[file["id"]]
                return {"file_id": file["id"], "upload_url": f"{self.url}/upload/{file['id']}"}
            case "files.completeUploadExternal":
                [named] = json.loads(given["files"])
                file, content = self.files[named["id"]], self._contents.get(named["id"], b"")
                _require(len(content) == file["size"] and "title" not in file, "file_not_found")
                file |= named
                post = Post("", "", file=(file["name"], content), is_image=content.startswith(b"\x89PNG"))
                await self._post(post, given["channel_id"], given, files=[file])
                return {"files": [named]}
        raise _Refused("unknown_method")

    async def _post(self, post, channel, given, **kept):
        _require(channel[0] in "CD", "channel_not_found")
        root = given.get("thread_ts")
        kept |= {"thread_ts": self._message_at(channel, root)["ts"]} if root else {}
        message = self.written(channel, BOT, given.get("text", ""), bot_id="B1", **kept)
        post.id, post.to = f"{channel} {message['ts']}", channel[1:].lower()
        post.thread = next((name for (_, name), ts in self._threads.items() if ts == root), root or "")
        for socket in self.sockets[-1:]:  # a bot hears its own messages
            echo = self.received(message | {"channel": channel})
            self._acks[post.id] = asyncio.Future()
            await socket.send_json({"envelope_id": post.id, "type": "events_api", "payload": echo})
        await self.shown(post)
        return message["ts"]

    def _message_at(self, channel, ts):
        found = [it for it in self.history.get(channel, []) if it["ts"] == ts]
        _require(found, "message_not_found")
        return found[0]

    def _page(self, given):
        """Of two messages, since Slack may give fewer than were asked for."""
        messages = self.history.get(given["channel"], [])
        if ts := given.get("ts"):
            found = [it for it in messages if ts in (it["ts"], it.get("thread_ts"))]
            _require(found, "thread_not_found")
        else:
            found = [it for it in reversed(messages) if "thread_ts" not in it]
        found = [it for it in found if float(it["ts"]) > float(given.get("oldest", 0))]
        if not given.get("include_all_metadata"):
            found = [{name: it for name, it in each.items() if name != "metadata"} for each in found]
        start = int(given.get("cursor", 0))
        more = {"response_metadata": {"next_cursor": str(start + 2)}} if found[start + 2 :] else {}
        return {"messages": found[start : start + 2], **more}

    async def _connect(self, request):
        if request.query["ticket"] not in self._tickets:
            return web.Response(status=401)
        self._tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": len(self.sockets) + 1})
        self.sockets.append(socket)
        try:
            async for got in socket:
                self._acks[json.loads(got.data)["envelope_id"]].set_result(None)
        finally:
            self.sockets.remove(socket)
        return socket


def _show(post, given):
    blocks = given["blocks"]
    _require(given["text"] and len(given["text"]) <= 4000, "msg_too_long")
    _require(0 < len(blocks) <= 50, "invalid_blocks")
    _require(len(json.dumps(blocks, ensure_ascii=False).encode()) <= 13_000, "msg_blocks_too_long")
    for block in Block.parse_all(blocks):
        block.validate_json()
    post.buttons, post.links = {}, []
    post.mentions = re.findall(r"<[!@#].*?>", given["text"])
    if given.get("link_names") or given.get("parse") != "none":
        post.mentions += re.findall(r"@\w+", given["text"])
    post.text = "\n".join(text for block in blocks for text in _texts(post, block))


def _texts(post, block):
    _require(block["type"] in ("rich_text", "actions") and block["elements"], "invalid_blocks")
    for element in block["elements"]:
        if block["type"] == "actions":
            label, button_id = element["text"]["text"], element["action_id"]
            _require(len(label) <= 75 and len(button_id) <= 255, "invalid_blocks")
            _require(element.get("style") in (None, "primary", "danger"), "invalid_blocks")
            _require(button_id not in post.buttons.values(), "invalid_blocks")
            post.buttons[label] = button_id
        else:
            yield "".join(_run_of(post, it) for it in element["elements"])


def _run_of(post, element):
    shown = element.get("text") or element.get("url")
    _require(element["type"] in ("text", "link") and shown, "invalid_blocks")
    _require(element.get("style", {}).keys() <= _STYLES, "invalid_blocks")
    if element["type"] == "link":
        post.links.append((shown, element["url"]))
    return shown
