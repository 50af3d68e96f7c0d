"""The four platforms' robots, with their published limits, signatures and refusals."""

import base64
import hashlib
import hmac
import json
import time

from aiohttp import web

TOKEN = "t0ken-0123456789abcdef"
PATHS = {
    "dingtalk": f"/robot/send?access_token={TOKEN}",
    "feishu": f"/open-apis/bot/v2/hook/{TOKEN}",
    "wecom": f"/cgi-bin/webhook/send?key={TOKEN}",
    "slack": f"/services/T000/B000/{TOKEN}",
}


def mac(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


class Robots:
    def __init__(self):
        self.url = self.secret = None
        self.posted = []  # texts, and the names and contents of files
        self.bodies, self.times, self.uploads = [], [], []
        self.faults = {}  # by the number of the request, from 0: a function that answers in our place
        self.requests = 0

    def settings(self, platform, **more):
        return {"url": self.url + PATHS[platform], **more}

    async def answer(self, request):
        self.requests += 1
        if fault := self.faults.get(self.requests - 1):
            return fault(request)
        if request.path.endswith("/upload_media"):
            assert dict(request.query) == {"key": TOKEN, "type": "file"}
            media = (await request.post())["media"]
            self.uploads.append((media.filename, media.file.read()))
            return web.json_response({"errcode": 0, "media_id": str(len(self.uploads) - 1)})
        platform = next(name for name, path in PATHS.items() if path.partition("?")[0] == request.path)
        raw = await request.read()
        self.bodies.append(json.loads(raw))
        self.times.append(time.monotonic())
        return getattr(self, platform)(request, self.bodies[-1], len(raw))

    def dingtalk(self, request, body, size):
        stamp = request.query.get("timestamp", "0")
        is_signed = request.query.get("sign") == mac(self.secret or "", f"{stamp}\n{self.secret}")
        if self.secret and not (is_signed and abs(time.time() - int(stamp) / 1000) < 3600):
            return web.json_response({"errcode": 310000, "errmsg": "sign not match"})
        if size > 20_000:
            return web.json_response({"errcode": 460101, "errmsg": "message too long"})
        self.posted.append(body[body["msgtype"]]["content"])
        return web.json_response({"errcode": 0, "errmsg": "ok"})

    def feishu(self, request, body, size):
        stamp = body.get("timestamp", "0")
        is_signed = isinstance(stamp, str) and body.get("sign") == mac(f"{stamp}\n{self.secret}", "")
        if self.secret and not (is_signed and abs(time.time() - int(stamp)) < 3600):
            return web.json_response({"code": 19021, "msg": "sign match fail"})
        if size > 20_000:
            return web.json_response({"code": 9499, "msg": "Bad Request"}, status=400)
        self.posted.append(body["content"][body["msg_type"]])
        return web.json_response({"code": 0, "msg": "success", "data": {}})

    def wecom(self, request, body, size):
        if body["msgtype"] == "file":
            self.posted.append(self.uploads[int(body["file"]["media_id"])])
        elif body["msgtype"] == "image":
            content = base64.b64decode(body["image"]["base64"])
            assert hashlib.md5(content).hexdigest() == body["image"]["md5"] and len(content) <= 2 * 1024**2
            self.posted.append(content)
        elif len(body["text"]["content"].encode()) > 2048:
            return web.json_response({"errcode": 40058, "errmsg": "text.content exceed max length 2048"})
        else:
            self.posted.append(body["text"]["content"])
        return web.json_response({"errcode": 0, "errmsg": "ok"})

    def slack(self, request, body, size):
        if not 0 < len(body["text"]) <= 3000:
            return web.Response(text="invalid_payload", status=400)
        self.posted.append(body["text"])
        return web.Response(text="ok")
