"""People who write to a bot on a stand-in for Feishu, which delivers a message until it is acknowledged."""

import asyncio
import json
from dataclasses import dataclass, field

from benchmarks.cluster.deployment import PromiseBroken
from benchmarks.steps.script import Script
from tests.chat.feishu_stand_in import FeishuStandIn

_ACKNOWLEDGE_SECONDS = 3
_PEOPLE = ["ann", "bob", "mei"]


@dataclass
class Office:
    """Each request is made in a group of its own, which is named after its job."""

    chat: FeishuStandIn
    scripts: list[Script] = field(default_factory=list)
    deliveries: int = 0

    def config(self) -> str:
        keys = self.chat.table() | {f"users.{self.chat.id_of(name)}": name for name in _PEOPLE}
        return "".join(f"chat.bot.{key} = {json.dumps(value)}\n" for key, value in keys.items())

    async def ask(self, script: Script) -> None:
        self.scripts.append(script)
        event = self.chat.message(_PEOPLE[len(self.scripts) % len(_PEOPLE)], script.text, group=script.job)
        tries: list[asyncio.Task[object]] = []
        while not any(it.done() and not it.exception() for it in tries):
            await self.chat.connection()
            self.deliveries += 1
            tries.append(asyncio.create_task(self.chat.deliver(event)))
            tries[-1].add_done_callback(lambda it: it.cancelled() or it.exception())  # many go unanswered
            await asyncio.sleep(_ACKNOWLEDGE_SECONDS)

    def are_answered(self) -> bool:
        return all(self.chat.to(script.job, script.answer) for script in self.scripts)

    def check(self) -> None:
        if repeated := [it.job for it in self.scripts if len(self.chat.to(it.job, it.answer)) > 1]:
            raise PromiseBroken(f"These were answered more than once: {repeated}")
