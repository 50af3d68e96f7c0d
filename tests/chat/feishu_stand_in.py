"""Feishu on loopback. test_feishu.py runs the official SDK against it."""

import asyncio
import base64
import html
import json
import re

from aiohttp import web
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from markdown_it import MarkdownIt

from tests.chat.stand_in import SECRET, Post, StandIn

APP_ID = "cli_test"
BOT = "ou_the_bot"
_TOKEN = "t-token-of-the-tenant"
_FRAME_BYTES = 700  # so that most events come in several frames
_MARKDOWN = MarkdownIt("js-default", {"html": True})


def _frame_class():
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="frame.proto", package="pbbp2")
    header, frame = file.message_type.add(name="Header"), file.message_type.add(name="Frame")
    for message, name, number, kind, label in [
        (header, "key", 1, kinds.TYPE_STRING, kinds.LABEL_REQUIRED),
        (header, "value", 2, kinds.TYPE_STRING, kinds.LABEL_REQUIRED),
        (frame, "SeqID", 1, kinds.TYPE_UINT64, kinds.LABEL_REQUIRED),
        (frame, "LogID", 2, kinds.TYPE_UINT64, kinds.LABEL_REQUIRED),
        (frame, "service", 3, kinds.TYPE_INT32, kinds.LABEL_REQUIRED),
        (frame, "method", 4, kinds.TYPE_INT32, kinds.LABEL_REQUIRED),
        (frame, "payload", 8, kinds.TYPE_BYTES, kinds.LABEL_OPTIONAL),
        (frame, "LogIDNew", 9, kinds.TYPE_STRING, kinds.LABEL_OPTIONAL),
    ]:
        message.field.add(name=name, number=number, type=kind, label=label)
    frame.field.add(name="headers", number=5, type_name=".pbbp2.Header", label=kinds.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("pbbp2.Frame"))


Frame = _frame_class()


def _refused(code, words, status=400, **headers):
    return web.json_response({"code": code, "msg": words}, status=status, headers=headers)


def _ok(**data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


class FeishuStandIn(StandIn):
    name = "feishu"

    def __init__(self):
        super().__init__()
        self.token = _TOKEN
        self.socket_url = None
        self.refusals = []  # the codes with which it refuses the next messages
        self.pings = 0
        self.items = {}  # what the message API gives, by the id of a message
        self._files = {}
        self._by_uuid = {}
        self._acks = {}

    def table(self):
        return {"type": "feishu", "app_id": APP_ID, "app_secret": SECRET, "domain": self.url}

    def id_of(self, person):
        return f"ou_{person}"

    # The users

    def message(self, person, text, *, group=None, thread="", quoting=None, files=(), mentions_bot=True):
        is_mention = bool(group) and mentions_bot
        message = self.written(person, "text", {"text": "@_user_1 " * is_mention + text}, group, thread)
        if is_mention:
            message["mentions"] = [{"key": "@_user_1", "id": {"open_id": BOT}, "name": "Bot"}]
        if isinstance(quoting, Post):
            message["parent_id"] = quoting.id
        elif quoting:
            message["parent_id"] = self.written("other", "text", {"text": quoting}, group)["message_id"]
        for name, content in files:  # a file is a message of its own, which the person then quotes
            self._files[key := self.new_id("file_")] = (name, content)
            sent = self.written(person, "file", {"file_key": key, "file_name": name}, group)
            message = message | {"parent_id": sent["message_id"]} if text else sent
        return self.received(person, message)

    def written(self, person, kind, content, group=None, thread=""):
        message = {
            "message_id": self.new_id("om_"),
            "chat_id": f"oc_{group or person}",
            "chat_type": "group" if group else "p2p",
            "message_type": kind,
            "content": json.dumps(content),
        } | ({"thread_id": thread} if thread else {})
        self._keep(
            message["message_id"], self.id_of(person), kind, message["content"], message["chat_id"], thread
        )
        return message

    def received(self, person, message):
        sender = {"sender_id": {"open_id": self.id_of(person)}, "sender_type": "user", "tenant_key": "t"}
        return self._envelope("im.message.receive_v1", {"sender": sender, "message": message})

    async def click(self, person, post, button_id):
        event = {
            "operator": {"open_id": self.id_of(person), "tenant_key": "t"},
            "action": {"tag": "button", "value": {"id": button_id}},
            "context": {"open_message_id": post.id, "open_chat_id": f"oc_{post.to}"},
        }
        ack = await self.deliver(self._envelope("card.action.trigger", event))
        reply = json.loads(base64.b64decode(ack["data"]))
        if "card" in reply:
            assert reply["card"]["type"] == "raw"
            _show_card(post, reply["card"]["data"])
        return reply["toast"]["content"]

    async def deliver(self, event):
        socket = await self.connection()
        payload = json.dumps(event).encode() + b" " * 200
        parts = [payload[at : at + _FRAME_BYTES] for at in range(0, len(payload), _FRAME_BYTES)]
        self._acks[message_id := self.new_id("frame_")] = asyncio.Future()
        for number, part in reversed(list(enumerate(parts))):
            headers = {
                "type": "event",
                "message_id": message_id,
                "trace_id": "t",
                "sum": len(parts),
                "seq": number,
            }
            await socket.send_bytes(self._frame(1, headers, part))
        ack = await asyncio.wait_for(self._acks[message_id], 20)
        assert ack["code"] == 200
        return ack

    def _envelope(self, kind, event):
        header = {"event_id": self.new_id("event_"), "event_type": kind, "app_id": APP_ID}
        return {"schema": "2.0", "header": header, "event": event}

    def _frame(self, method, headers, payload):
        listed = [{"key": key, "value": str(value)} for key, value in headers.items()]
        frame = Frame(SeqID=7, LogID=2**63, service=42, method=method, headers=listed, payload=payload)
        return frame.SerializeToString()

    def _keep(self, message_id, sender, kind, content, chat, thread):
        item = {"message_id": message_id, "msg_type": kind, "body": {"content": content}, "chat_id": chat}
        self.items[message_id] = [item | {"sender": {"id": sender}, "thread_id": thread}]

    # The platform

    async def handle(self, request):
        path = request.path.removeprefix("/open-apis").strip("/").split("/")
        match path:
            case ["callback", "ws", "endpoint"]:
                if await request.json() != {"AppID": APP_ID, "AppSecret": SECRET}:
                    return _refused(514, "auth failed", 200)
                url = self.socket_url or self.url.replace("http", "ws")
                config = {
                    "ReconnectCount": -1,
                    "ReconnectInterval": 1,
                    "ReconnectNonce": 0,
                    "PingInterval": 90,
                }
                return _ok(URL=f"{url}/ws?device_id=1&service_id=42&ticket=the-ticket", ClientConfig=config)
            case ["ws"]:
                return await self._connect(request)
            case ["auth", "v3", "tenant_access_token", "internal"]:
                if await request.json() != {"app_id": APP_ID, "app_secret": SECRET}:
                    return _refused(10014, "app secret invalid", 200)
                return web.json_response({"code": 0, "tenant_access_token": self.token, "expire": 7200})
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return _refused(99991663, "Invalid access token for authorization")
        return await self._api(request, path)

    async def _api(self, request, path):
        match request.method, path:
            case "GET", ["bot", "v3", "info"]:
                return web.json_response({"code": 0, "bot": {"open_id": BOT, "app_name": "Helper"}})
            case "POST", ["im", "v1", "messages"]:
                body = await request.json()
                prefix = {"open_id": "ou_", "chat_id": "oc_"}[request.query["receive_id_type"]]
                assert body["receive_id"].startswith(prefix)
                return await self._post(body, body["receive_id"][3:], "")
            case "POST", ["im", "v1", "messages", message_id, "reply"]:
                if message_id not in self.items:
                    return _refused(230011, "The message was withdrawn.")
                first = self.items[message_id][0]
                return await self._post(await request.json(), first["chat_id"][3:], first["thread_id"])
            case "PATCH", ["im", "v1", "messages", message_id]:
                [post] = [it for it in self.posts if it.id == message_id]
                _show_card(post, json.loads((await request.json())["content"]))
                return _ok()
            case "GET", ["im", "v1", "messages", message_id]:
                return _ok(items=self.items[message_id])
            case "GET", ["im", "v1", "messages", message_id, "resources", key]:
                assert key in self.items[message_id][0]["body"]["content"] and request.query["type"]
                return web.Response(body=self._files[key][1])
            case "POST", ["im", "v1", "files" | "images" as kind]:
                form = await request.post()
                kind = kind.removesuffix("s")
                assert form[f"{kind}_type"]
                part = form[kind]  # the SDK gives it no file name, so that aiohttp reads it as a field
                content = part.encode() if isinstance(part, str) else part.file.read()
                self._files[key := self.new_id(f"{kind}_")] = (form.get("file_name", ""), content)
                return _ok(**{f"{kind}_key": key})
        return web.Response(status=404, text="404 page not found")

    async def _post(self, body, to, thread):
        if self.is_throttled():
            return _refused(99991400, "request trigger frequency limit", **{"x-ogw-ratelimit-reset": "1"})
        if self.refusals:
            return _refused(self.refusals.pop(0), "refused")
        if len(json.dumps(body, ensure_ascii=False).encode()) > 30_000:
            return _refused(230025, "The length of the message content reaches its limit.")
        assert len(body["uuid"]) <= 50
        if body["uuid"] in self._by_uuid:
            return _ok(message_id=self._by_uuid[body["uuid"]])
        post = Post(self.new_id("om_"), to, thread)
        self._by_uuid[body["uuid"]] = post.id
        kind, content = body["msg_type"], json.loads(body["content"])
        if kind == "interactive":
            _show_card(post, content)
        elif kind == "text":
            post.text, post.mentions = content["text"], re.findall("<at ", content["text"])
        else:
            post.file, post.is_image = self._files[content[f"{kind}_key"]], kind == "image"
        self._keep(post.id, APP_ID, kind, body["content"], f"oc_{to}", thread)
        await self.shown(post)
        return _ok(message_id=post.id)

    async def _connect(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            async for got in socket:
                frame = Frame.FromString(got.data)
                headers = {it.key: it.value for it in frame.headers}
                assert frame.IsInitialized() and frame.service == 42
                if headers["type"] == "ping":
                    self.pings += 1
                    await socket.send_bytes(self._frame(0, {"type": "pong"}, b'{"PingInterval": 90}'))
                else:
                    assert (frame.SeqID, frame.LogID, frame.method) == (7, 2**63, 1)
                    self._acks[headers["message_id"]].set_result(json.loads(frame.payload))
        finally:
            self.sockets.remove(socket)
        return socket


def _show_card(post, card):
    assert card["schema"] == "2.0" and card["config"]["update_multi"]
    post.buttons, post.links, post.mentions = {}, [], []
    title = [card["header"]["title"]["content"]] if "header" in card else []
    post.text = "\n".join([*title, *_texts(post, card["body"]["elements"])])


def _texts(post, elements):
    for element in elements:
        match element["tag"]:
            case "markdown":
                page = _MARKDOWN.render(element["content"])
                post.mentions += re.findall(r"<(?:at|person)\b", page)
                found = re.findall(r"<(?:a|link|img)\b[^>]*?=['\"]([^'\"]*)[^>]*>([^<]*)", page)
                post.links += [(html.unescape(label), html.unescape(url)) for url, label in found]
                yield html.unescape(re.sub("<[^>]*>", "", page)).strip()
            case "div":
                assert element["text"]["tag"] == "plain_text"
                yield element["text"]["content"]
            case "button":
                [behaviour] = element["behaviors"]
                if behaviour["type"] == "callback":
                    [post.buttons[element["text"]["content"]]] = behaviour["value"].values()
                else:
                    post.links.append((element["text"]["content"], behaviour["default_url"]))
            case "column_set" | "column":
                yield from _texts(post, element.get("columns") or element["elements"])
            case unknown:
                raise AssertionError(unknown)
