"""A bot as an interface. It has a server and a store of its own, so its cards cost the others nothing."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.interfaces.clients import Interface, Upload
from benchmarks.interfaces.shop import FAILED, OVER, Step, request_for
from benchmarks.service.servers import Server
from tests.chat.feishu_stand_in import FeishuStandIn
from tests.chat.slack_stand_in import SlackStandIn
from tests.chat.stand_in import Post, StandIn

PLATFORMS = {it.name: it for it in (FeishuStandIn, SlackStandIn)}
_STUCK_SECONDS = 300


def bot_config(chat: StandIn) -> str:
    users = {f"users.{chat.id_of(name)}": name for name in ("ann", "bob", "lead")}
    keys = chat.table() | users | {"language": "en"}
    lines = [f"chat.bot.{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join([*lines, 'principals.lead = ["approver"]', ""])


class Chat(Interface):
    """From a person's message or click until the answer shows. Bob's session is the long one."""

    def __init__(self, server: Server, chat: StandIn, history: int) -> None:
        self.cpu_seconds = server.cpu_seconds
        self._chat = chat
        self._history_left = history
        self._sign = "!" if chat.name == "slack" else "/"
        self._seen = 0

    async def prepare(self, method: str, arguments: Sequence[Any]) -> None:
        await self._say("ann", f"{self._sign}new")
        await self._post(lambda it: it.to == "ann")
        if method in ("approve", "cancel"):
            await self._say("ann", request_for([("close", {"item": len(self._chat.posts)})]))
            self._card = await self._post(lambda it: "Approve" in it.buttons)
        while method == "run" and arguments[1] and self._history_left:
            await self.run(*arguments)
            self._history_left -= 1

    async def run(self, request: str, session: str | None) -> Any:
        await self._say("bob" if session else "ann", request)
        return await self._answer()

    async def do(self, steps: list[Step]) -> Any:
        answer = await self.run(request_for(steps), None)
        if answer.startswith(OVER) and steps[-1][0] in ("draw_chart", "export_workbook"):
            await self._post(lambda it: it.file)
        return answer

    async def attach(self, file: Upload, steps: list[Step]) -> Any:
        await self._say("ann", request_for(steps), files=[file])
        return await self._answer()

    async def approve(self, task_id: str, wait_id: str) -> Any:
        await self._chat.press("ann", self._card, "Approve")
        return (await self._answer()).replace(OVER, "success")

    async def cancel(self, task_id: str) -> Any:
        await self._say("ann", f"{self._sign}cancel")
        return (await self._post(lambda it: "cancelled" in it.text.lower())).text.lower()

    async def _say(self, person: str, text: str, **more: Any) -> None:
        self._seen = len(self._chat.posts)
        await self._chat.say(person, text, **more)

    async def _answer(self) -> str:
        while True:
            post = await self._post(lambda it: "Approve" in it.buttons or it.text.startswith((OVER, FAILED)))
            if "Approve" not in post.buttons:
                return post.text
            await self._chat.press(post.to, post, "Approve")

    async def _post(self, fits: Callable[[Post], object]) -> Post:
        """The next one that fits."""
        async with asyncio.timeout(_STUCK_SECONDS):
            while not (post := next(filter(fits, self._chat.posts[self._seen :]), None)):
                await asyncio.sleep(0.001)
        self._seen = self._chat.posts.index(post, self._seen) + 1
        return post
