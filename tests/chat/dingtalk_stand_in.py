"""DingTalk on loopback. test_dingtalk.py runs the official SDK against it."""

import asyncio
import html
import io
import json
import re
import time
import zipfile

from aiohttp import web
from markdown_it import MarkdownIt

from tests.chat.stand_in import SECRET, Post, StandIn
from tests.support.tasks import until

CLIENT_ID = "ding_test"
MESSAGES = "/v1.0/im/bot/messages/get"
CLICKS = "/v1.0/card/instances/callback"
NO_PERMISSION = "Forbidden.AccessDenied.AccessTokenPermissionDenied"
_BUTTONS_TEMPLATE = "1366a1eb-bc54-4859-ac88-517c56a9acb1.schema"
_TEMPLATES = {"589420e2-c1e2-46ef-a5ed-b8728e654da9.schema", _BUTTONS_TEMPLATE}
_FILE_TYPES = {"file": {"xlsx", "pdf", "zip", "rar", "doc", "docx"}, "image": {"jpg", "png", "gif", "bmp"}}
_MARKDOWN = MarkdownIt("commonmark")


def _refused(code, status=400):
    return web.json_response({"code": code, "message": code, "requestid": "r"}, status=status)


def _old(errcode=0, errmsg="ok", **more):
    return web.json_response({"errcode": errcode, "errmsg": errmsg, **more})


class DingTalkStandIn(StandIn):
    name = "dingtalk"
    has_threads = False

    def __init__(self):
        super().__init__()
        self.token = "the-access-token"
        self.socket_url = None
        self.may_write_cards = True
        self.undelivered = []  # why each of the next cards is made and not delivered
        self.file_names = []  # as they were sent, before the reader unzips them
        self.webhooks = {}  # the reader and the time at which each lapses, by its session
        self.ways = []  # how each post came: as a card, a message or a reply
        self._tickets = {}
        self._topics = []
        self._cards = {}
        self._files = {}
        self._acks = {}

    def table(self):
        addresses = {"domain": self.url, "oapi_domain": self.url}
        return {"type": "dingtalk", "client_id": CLIENT_ID, "client_secret": SECRET} | addresses

    def id_of(self, person):
        return f"u_{person}"

    # The users

    def message(self, person, text, *, group=None, thread="", quoting=None, files=(), mentions_bot=True):
        event = self.written(person, "text", {"content": " " * bool(group) + text}, group)
        if isinstance(quoting, Post):
            event["originalProcessQueryKey"] = quoting.id
            event["text"] |= {"isReplyMsg": True, "repliedMsg": {"msgType": "interactiveCard"}}
        elif quoting:
            replied = {"msgType": "text", "content": {"text": quoting}}
            event["text"] |= {"isReplyMsg": True, "repliedMsg": replied}
        for name, content in files:
            assert not (text or group), "a file comes alone, and only in private"
            event = self.written(person, "file", {"fileName": name, "downloadCode": self.kept(content)})
        return event | ({"isInAtList": mentions_bot} if group else {})

    def written(self, person, kind, content, group=None):
        lapses_at = time.time() + 5400
        self.webhooks[session := self.new_id("session")] = (group or person, lapses_at)
        return {
            "msgId": self.new_id("msg"),
            "conversationId": f"cid{group or person}",
            "conversationType": "2" if group else "1",
            "chatbotCorpId": "ours",
            "senderCorpId": "ours",
            "senderId": f"$:LWCP_v1:${person}",
            "senderStaffId": self.id_of(person),
            "robotCode": CLIENT_ID,
            "sessionWebhook": f"{self.url}/robot/sendBySession?session={session}",
            "sessionWebhookExpiredTime": int(lapses_at * 1000),
            "msgtype": kind,
            "text" if kind == "text" else "content": content,
        }

    def kept(self, content):
        self._files[code := self.new_id("@media")] = content
        return code

    async def deliver(self, event):
        await self.push("CALLBACK", MESSAGES, event)

    async def click(self, person, post, button_id, corp="ours"):
        [(key, values)] = [(key, values) for key, (it, values) in self._cards.items() if it is post]
        content = json.dumps({"cardPrivateData": {"actionIds": [button_id], "params": {}}})
        event = {"outTrackId": key, "corpId": corp, "userId": self.id_of(person), "content": content}
        known = len(self.to(person))
        if change := (await self.push("CALLBACK", CLICKS, event))["response"]:
            self._change(key, change)
            return values["tips"]
        return (await until(lambda: self.to(person)[known:]))[0].text if corp == "ours" else ""

    async def push(self, kind, topic, data):
        """Returns the data of the acknowledgement."""
        socket = await self.connection()
        assert kind == "SYSTEM" or topic in self._topics
        self._acks[message_id := self.new_id("frame")] = asyncio.Future()
        headers = {"topic": topic, "messageId": message_id, "contentType": "application/json", "time": "1"}
        frame = {"specVersion": "1.0", "type": kind, "headers": headers, "data": json.dumps(data)}
        await socket.send_json(frame)
        ack = await asyncio.wait_for(self._acks[message_id], 20)
        assert (ack["code"], ack["headers"]["contentType"]) == (200, "application/json")
        return json.loads(ack["data"])

    async def disconnect(self):
        """DingTalk only announces it, and leaves the connection open for a while."""
        frame = {"type": "SYSTEM", "headers": {"topic": "disconnect"}, "data": '{"reason": "expired"}'}
        await (await self.connection()).send_json(frame)

    # The platform

    async def handle(self, request):
        match request.path:
            case "/connect":
                return await self._connect(request)
            case "/media/upload":
                return await self._upload(request)
            case "/robot/sendBySession":
                return await self._reply(request.query["session"], await request.json())
            case "/stored":
                assert "x-acs-dingtalk-access-token" not in request.headers
                assert request.raw_path.endswith("Signature=a%2Fb%3D")
                return web.Response(body=self._files[request.query["code"]])
        assert request.content_type == "application/json"
        body = await request.json()
        match request.path:
            case "/v1.0/gateway/connections/open":
                if (body["clientId"], body["clientSecret"]) != (CLIENT_ID, SECRET):
                    return _refused("authFailed", 401)
                topics = [it["topic"] for it in body["subscriptions"] if it["type"] == "CALLBACK"]
                self._tickets[ticket := self.new_id("the+ticket/")] = (topics, time.time() + 90)
                url = self.socket_url or self.url.replace("http", "ws")
                return web.json_response({"endpoint": f"{url}/connect", "ticket": ticket})
            case "/v1.0/oauth2/accessToken":
                if body != {"appKey": CLIENT_ID, "appSecret": SECRET}:
                    return _refused("invalidClientIdOrSecret")
                return web.json_response({"accessToken": self.token, "expireIn": 7200})
        if request.headers.get("x-acs-dingtalk-access-token") != self.token:
            return _refused("InvalidAuthentication")
        if request.path.startswith("/v1.0/card/") and not self.may_write_cards:
            return _refused(NO_PERMISSION, 403)
        return await self._api(request.method, request.path.removeprefix("/v1.0/"), body)

    async def _api(self, method, path, body):
        assert not path.startswith("robot/") or body["robotCode"] == CLIENT_ID
        match method, path:
            case "POST", "card/instances/createAndDeliver":
                return await self._new_card(body)
            case "PUT", "card/instances":
                if body["outTrackId"] not in self._cards:
                    return _refused("param.cardNotExist")
                self._change(body["outTrackId"], body)
                return web.json_response({"success": True, "result": True})
            case "POST", "robot/messageFiles/download":
                if body["downloadCode"] not in self._files:
                    return _refused("invalidParameter.robotCode.downloadCode")
                url = f"{self.url}/stored?code={body['downloadCode']}&Signature=a%2Fb%3D"
                return web.json_response({"downloadUrl": url})
            case "POST", "robot/oToMessages/batchSend":
                [user] = body["userIds"]
                if not user.startswith("u_"):
                    return web.json_response({"invalidStaffIdList": [user]})
                if self.is_throttled():
                    return web.json_response({"flowControlledStaffIdList": [user]})
                return await self._post(user.removeprefix("u_"), body)
            case "POST", "robot/groupMessages/send":
                if self.is_throttled():
                    return _refused("send.too.fast")
                return await self._post(body["openConversationId"].removeprefix("cid"), body)
        return _refused("InvalidAction.NotFound", 404)

    async def _new_card(self, body):
        if self.is_throttled():
            return _refused("Forbidden.AccessDenied.QpsLimitForAppkeyAndApi", 403)
        if body["outTrackId"] in self._cards:
            return _refused("param.cardAlreadyExist")
        space, reader = re.fullmatch(
            r"dtv1\.card//IM_(GROUP|ROBOT)\.(?:cid|u_)(.+)", body["openSpaceId"]
        ).groups()
        delivery = body[f"im{space.title()}OpenDeliverModel"]
        assert delivery["robotCode"] == CLIENT_ID if space == "GROUP" else delivery["spaceType"] == "IM_ROBOT"
        assert "supportForward" in body[f"im{space.title()}OpenSpaceModel"]
        assert body["cardTemplateId"] in _TEMPLATES and body["callbackType"] == "STREAM"
        post = Post(self.new_id("carrier"), reader)
        self._cards[body["outTrackId"]] = (post, {})
        self._change(body["outTrackId"], body)
        assert not post.buttons or body["cardTemplateId"] == _BUTTONS_TEMPLATE
        post.mentions += [*delivery.get("atUserIds", ()), *body.get("cardAtUserIds", ())]
        if self.undelivered:
            result = {"success": False, "errorMsg": self.undelivered.pop(0)}
        else:
            result = {"success": True, "carrierId": post.id}
            await self._show(post, "card")
        return web.json_response({"success": True, "result": {"deliverResults": [result]}})

    def _change(self, key, change):
        post, values = self._cards[key]
        if not change.get("cardUpdateOptions", {}).get("updateCardDataByKey"):
            values.clear()
        values |= change["cardData"]["cardParamMap"]
        assert all(isinstance(it, str) and len(it) <= 3000 for it in values.values())
        assert not values.get("title") or all(len(it.encode()) <= 1024 for it in values.values())
        _show_markdown(post, values["markdown"])
        post.text = "\n".join(filter(None, [values.get("title"), post.text]))
        buttons = json.loads(values.get("sys_full_json_obj", "{}")).get("msgButtons", [])
        post.buttons = {it["text"]: it["id"] for it in buttons if it.get("request")}
        post.links += [(it["text"], it["url"]) for it in buttons if "url" in it]

    async def _post(self, reader, body):
        assert len(body["msgParam"].encode()) <= 15_000
        post = Post(self.new_id("query_key"), reader)
        match body["msgKey"], json.loads(body["msgParam"]):
            case "sampleText", {"content": text}:
                post.text = text
            case "sampleMarkdown", {"title": title, "text": text} if title:
                _show_markdown(post, text)
            case "sampleImageMsg", {"photoURL": media_id}:
                post.file, post.is_image = ("", self._files[media_id]), True
            case "sampleFile", {"mediaId": media_id, "fileName": name, "fileType": kind}:
                assert kind in _FILE_TYPES["file"] and name.lower().endswith(f".{kind}")
                self.file_names.append(name)
                post.file = _opened(name, self._files[media_id])
            case _:
                return _refused("invalidParameter.msgParam.invalid")
        await self._show(post, "message")
        return web.json_response({"processQueryKey": post.id})

    async def _reply(self, session, body):
        reader, lapses_at = self.webhooks.get(session, ("", 0))
        if time.time() > lapses_at:
            return _old(300001, "session does not exist")
        if self.is_throttled():
            return _old(660026, "sending too many messages per minute")
        assert body["msgtype"] == "markdown" and body["markdown"]["title"]
        post = Post(self.new_id("query_key"), reader)
        _show_markdown(post, body["markdown"]["text"])
        post.mentions += body.get("at", {}).get("atUserIds", [])
        await self._show(post, "reply")
        return _old()

    async def _show(self, post, way):
        self.ways.append(way)
        await self.shown(post)

    async def _upload(self, request):
        form = await request.post()
        if request.query["access_token"] != self.token:
            return _old(40014, "不合法的access_token")
        content = form["media"].file.read()
        if form["media"].filename.rpartition(".")[2] not in _FILE_TYPES[form["type"]]:
            return _old(40005, "不合法的文件类型")
        if not 0 < len(content) <= 20_000_000:
            return _old(40006, "不合法的文件大小")
        return _old(media_id=self.kept(content))

    async def _connect(self, request):
        topics, lapses_at = self._tickets.pop(request.query["ticket"], ([], 0))
        if time.time() > lapses_at:
            return web.Response(status=401)
        self._topics = topics
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            async for got in socket:
                ack = json.loads(got.data)
                if waiting := self._acks.get(ack["headers"].get("messageId")):
                    waiting.set_result(ack)
        finally:
            self.sockets.remove(socket)
        return socket


def _show_markdown(post, markdown):
    page = _MARKDOWN.render(markdown)
    post.mentions = re.findall(r"<a\s+atId", markdown, re.IGNORECASE)  # even in code or behind an escape
    found = re.findall(r"<(?:a|img)\b[^>]*?=['\"]([^'\"]*)[^>]*>([^<]*)", page)
    post.links = [(html.unescape(label), html.unescape(url)) for url, label in found]
    post.text = html.unescape(re.sub("<[^>]*>", "", page)).strip()


def _opened(name, content):
    if not name.endswith(".zip"):
        return name, content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        [inside] = archive.namelist()
        return inside, archive.read(inside)
