"""WeCom on loopback. test_wecom.py runs the official SDK against it."""

import asyncio
import base64
import hashlib
import html
import json
import os
import re
from collections import defaultdict
from urllib.parse import quote

from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from markdown_it import MarkdownIt

from tests.chat.stand_in import SECRET, Post, StandIn

BOT_ID = "aib-test"
_MARKDOWN = MarkdownIt("js-default", {"html": True})
_TOO_FAST = (846607, "aibot send msg frequency limit exceeded, hint: [1], from ip: 192.0.2.1")


class RefusedError(Exception):
    pass


def _require(condition, code=40058, words="invalid request parameter"):
    if not condition:
        raise RefusedError(code, words)


def _columns(text):
    return sum(2 if ord(it) >= 0x2E80 else 1 for it in text)


class WeComStandIn(StandIn):
    name = "wecom"
    updates_cards = False
    has_threads = False

    def __init__(self):
        super().__init__()
        self.now = 0  # the platform's clock, which a test moves
        self.silent = set()  # the ids of those who have never written to the bot in private
        self.refusals = []  # the codes with which it answers the next messages. 0 takes one
        self.refused = []
        self.subscriptions = 0
        self.pings = 0
        self.answers_pings = True
        self.click_seconds = 0  # how long a click takes to reach the bot
        self.texts = []  # the Markdown of each message, as it came
        self._callbacks = {}  # by req_id: its command, its body and its time
        self._clicks = {}
        self._streams = {}
        self._cards = {}
        self._before_buttons = {}
        self._sent_at = defaultdict(list)
        self._downloads = {}
        self._uploads = {}
        self._media = {}

    def table(self):
        return {"type": "wecom", "bot_id": BOT_ID, "secret": SECRET, "url": self.url.replace("http", "ws")}

    def id_of(self, person):
        return f"wo_{person}"

    # The users

    def message(self, person, text, *, group=None, thread="", quoting=None, files=(), mentions_bot=True):
        if group and not mentions_bot:
            return None
        body = {"msgtype": "text", "text": {"content": "@小助手 " * bool(group) + text}}
        if quoting:
            body["quote"] = {"msgtype": "text", "text": {"content": getattr(quoting, "text", quoting)}}
        for name, content in files:  # a file is a message of its own, which the person then quotes
            sent = {"msgtype": "file", "file": self.encrypted(name, content)}
            body = body | {"quote": sent} if text else sent
        return self.callback("aibot_msg_callback", person, group, body)

    def encrypted(self, name, content):
        key = os.urandom(32)
        padding = 32 - len(content) % 32
        encryptor = Cipher(algorithms.AES(key), modes.CBC(key[:16])).encryptor()
        path = self.new_id("/media/")
        self._downloads[path] = (name, encryptor.update(content + bytes([padding]) * padding), self.now)
        return {"url": f"{self.url}{path}?sign=a%2Fb", "aeskey": base64.b64encode(key).decode().rstrip("=")}

    def callback(self, command, person, group, body):
        body = body | {"msgid": self.new_id("msg"), "aibotid": BOT_ID, "from": {"userid": self.id_of(person)}}
        body |= {"chattype": "group", "chatid": f"wr_{group}"} if group else {"chattype": "single"}
        self._callbacks[request_id := self.new_id("callback")] = (command, body, self.now)
        return {"cmd": command, "headers": {"req_id": request_id}, "body": body}

    async def deliver(self, event):
        """WeCom waits for no acknowledgement."""
        if event:
            if event["cmd"] == "aibot_msg_callback" and event["body"].get("chattype") == "single":
                self.silent.discard(event["body"]["from"]["userid"])
            await (await self.connection()).send_json(event)

    async def click(self, person, post, button_id):
        clicked = {"card_type": "button_interaction", "event_key": button_id, "task_id": post.id}
        event = {"eventtype": "template_card_event", "template_card_event": clicked}
        group = post.to if self._cards[post.id][1].startswith("wr_") else None
        frame = self.callback("aibot_event_callback", person, group, {"msgtype": "event", "event": event})
        told = self._clicks[frame["headers"]["req_id"]] = asyncio.Future()
        self.now += self.click_seconds
        await self.deliver(frame)
        return await asyncio.wait_for(told, 30)

    # The platform

    async def handle(self, request):
        if request.path in self._downloads:
            name, content, since = self._downloads[request.path]
            if self.now - since > 300 or not request.raw_path.endswith("?sign=a%2Fb"):
                return web.Response(status=403)
            named = {"Content-Disposition": f'attachment; filename="{quote(name)}"'} if name else {}
            return web.Response(body=content, headers=named)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        answering = []
        try:
            async for got in socket:
                answering.append(asyncio.create_task(self._answer(socket, json.loads(got.data))))
        finally:
            if socket in self.sockets:
                self.sockets.remove(socket)
            for task in answering:
                task.cancel()
        return socket

    async def _answer(self, socket, frame):
        reply = {"headers": frame["headers"], "errcode": 0, "errmsg": "ok"}
        try:
            if frame["cmd"] == "aibot_subscribe":
                await self._subscribe(socket, frame["body"])
            else:
                _require(socket in self.sockets, 846609, "aibot websocket not subscribed")
                command = getattr(self, "_" + frame["cmd"].removeprefix("aibot_"))
                if body := await command(frame.get("body"), frame["headers"]["req_id"]):
                    reply["body"] = body
        except RefusedError as refusal:
            reply["errcode"], reply["errmsg"] = refusal.args
            self.refused.append(reply["errcode"])
        if not socket.closed:
            await socket.send_json(reply)

    async def _subscribe(self, socket, body):
        """An evicted socket stays open, as WeCom's may for minutes."""
        _require(body == {"bot_id": BOT_ID, "secret": SECRET}, 853000, "invalid bot_id or secret")
        self.subscriptions += 1
        evicted, self.sockets = self.sockets, [socket]
        event = {
            "msgid": self.new_id("msg"),
            "msgtype": "event",
            "event": {"eventtype": "disconnected_event"},
        }
        for old in evicted:
            await old.send_json({"cmd": "aibot_event_callback", "headers": {"req_id": "gone"}, "body": event})

    async def _ping(self, *_):
        self.pings += 1
        if not self.answers_pings:
            await asyncio.Future()

    def _callback(self, request_id, command, seconds):
        kind, body, since = self._callbacks.get(request_id, (None, None, 0))
        _require(kind == command, 846605, "invalid req_id")
        _require(self.now - since <= seconds, 846604, "websocket request expired")
        return body

    async def _respond_msg(self, body, request_id):
        asked = self._callback(request_id, "aibot_msg_callback", 86400)
        _require(body["msgtype"] == "stream", 40008, "invalid message type")
        stream = body["stream"]
        assert stream["finish"], "It would be cut off after six minutes."
        if stream["id"] in self._streams:
            _require(self.now - self._streams[stream["id"]] <= 360, 846608, "stream update expired")
            return
        chat = asked.get("chatid") or asked["from"]["userid"]
        self._count(chat)
        self._streams[stream["id"]] = self.now
        await self._show_markdown(chat, stream["content"])

    async def _send_msg(self, body, request_id):
        chat, kind = body["chatid"], body["msgtype"]
        _require(body.get("chat_type") in (None, 2 if chat.startswith("wr_") else 1), 93006, "invalid chatid")
        _require(kind in ("markdown", "template_card", "file", "image"), 40008, "invalid message type")
        _require(chat not in self.silent, *_TOO_FAST)
        self._count(chat)
        if kind == "markdown":
            post = await self._show_markdown(chat, body[kind]["content"])
            self._tell(request_id.removeprefix("notice_"), post.text)
        elif kind == "template_card":
            await self._show_card(chat, body[kind])
        else:
            uploaded_as, file = self._media[body[kind]["media_id"]]
            _require(uploaded_as == kind, 40007, "invalid media_id")
            await self.shown(Post(self.new_id("post"), chat[3:], file=file, is_image=kind == "image"))

    async def _respond_update_msg(self, body, request_id):
        click = self._callback(request_id, "aibot_event_callback", 5)
        card = self._checked(body["template_card"])
        _require(body["response_type"] == "update_template_card")
        _require(card["task_id"] == click["event"]["template_card_event"]["task_id"])
        if not body.get("userids"):
            post, _, text_above = self._cards[card["task_id"]]
            self._draw(post, card, text_above)
        self._tell(request_id, card["sub_title_text"])

    async def _upload_media_init(self, body, _):
        most = {"image": 10, "file": 20}[body["type"]] * 2**20
        _require(5 <= body["total_size"] <= most and body["total_chunks"] <= 100)
        self._uploads[upload_id := self.new_id("upload")] = (body, {})
        return {"upload_id": upload_id}

    async def _upload_media_chunk(self, body, _):
        data = base64.b64decode(body["base64_data"])
        _require(len(data) <= 512 * 1024)
        self._uploads[body["upload_id"]][1][body["chunk_index"]] = data

    async def _upload_media_finish(self, body, _):
        outline, chunks = self._uploads.pop(body["upload_id"])
        _require(sorted(chunks) == list(range(outline["total_chunks"])))
        content = b"".join(chunks[it] for it in sorted(chunks))
        _require((len(content), hashlib.md5(content).hexdigest()) == (outline["total_size"], outline["md5"]))
        self._media[media_id := self.new_id("media")] = (outline["type"], (outline["filename"], content))
        return {"type": outline["type"], "media_id": media_id, "created_at": "1"}

    def _count(self, chat):
        _require(not (code := self.refusals and self.refusals.pop(0)), code, "refused")
        recent = [it for it in self._sent_at[chat] if self.now - it < 60]
        _require(len(recent) < 30 and not self.is_throttled(), *_TOO_FAST)
        self._sent_at[chat].append(self.now)

    def _tell(self, request_id, text):
        if told := self._clicks.pop(request_id, None):
            told.set_result(text)

    async def _show_markdown(self, chat, markdown):
        """A text that points down at its buttons makes one post with them."""
        _require(0 < len(markdown.encode()) <= 20480)
        self.texts.append(markdown)
        page = _MARKDOWN.render(markdown)
        post = Post(self.new_id("post"), chat[3:], text=_words(page), mentions=re.findall("<@.*?>", markdown))
        links = re.findall(r'<a href="([^"]*)">(.*?)</a>', page)
        post.links = [(_words(label), html.unescape(address)) for address, label in links]
        post.links += [("an image", it) for it in re.findall(r'<img src="([^"]*)"', page)]
        if post.text.endswith("↓"):
            self._before_buttons[post.text.split()[0]] = post
        else:
            await self.shown(post)
        return post

    async def _show_card(self, chat, card):
        self._checked(card)
        _require(card["task_id"] not in self._cards, 42014, "taskid has existed or empty or exceed max len")
        post = self._before_buttons.pop(card["main_title"].get("desc"), None) or Post("", chat[3:])
        post.id = card["task_id"]
        self._cards[post.id] = (post, chat, post.text)
        self._draw(post, card, post.text)
        await self.shown(post)

    def _checked(self, card):
        """A text that the client would cut off is refused here."""
        buttons = card.get("button_list", [])
        _require(re.fullmatch(r"[\w@-]{1,128}", card["task_id"], re.ASCII))
        if card["card_type"] == "text_notice":
            _require(card.get("card_action", {}).get("url"), 42045, "card_action Missing or Invalid")
        else:
            _require(card["card_type"] == "button_interaction" and 1 <= len(buttons) <= 6, 40016)
        _require(_columns(card["main_title"]["title"]) <= 52 and _columns(card["sub_title_text"]) <= 224)
        _require(all(_columns(it["text"]) <= 20 for it in buttons))
        return card

    def _draw(self, post, card, text_above):
        post.text = "\n".join(filter(None, [text_above, card["main_title"]["title"], card["sub_title_text"]]))
        post.buttons = {it["text"]: it["key"] for it in card.get("button_list", [])}


def _words(page):
    return html.unescape(re.sub("<[^>]*>", "", page)).replace("\u200b", "").strip()
