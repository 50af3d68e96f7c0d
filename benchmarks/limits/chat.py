"""Limits of a chat bot, on the stand-in for Feishu."""

from typing import Any

from agentreach.testing import ScriptedModel
from benchmarks.limits.trial import MB, Refused, limit, new_reach
from tests.chat.feishu_stand_in import FeishuStandIn
from tests.chat.office import settings_for
from tests.chat.stand_in import StandIn
from tests.support.tasks import until


async def talk(chat: StandIn, answer: str, text: str, **more: Any) -> StandIn:
    """Returns once the bot has answered in full."""
    async with chat.serving(), new_reach(ScriptedModel(answer), **settings_for(chat)) as reach:
        reach.serve()
        await chat.say("bob", text, **more)
        await until(lambda: any(it.file or not it.buttons for it in chat.posts), seconds=600)
        if not await reach.tasks():
            raise Refused(chat.posts[0].text)
        await chat.say("bob", "/help")  # whose reply stands behind the rest
        await chat.post_to("bob", "You act as")
    return chat


@limit("Chat bot: 50 MB in a file", 49.9 * MB, 500 * MB, "50 MB")
async def file_size(size: int) -> None:
    await talk(FeishuStandIn(), "Read.", "", files=[("a.bin", bytes(size))])


@limit("Chat bot: an answer of 3 messages, or else a file", 10_000, 5_000_000, "attached")
async def answer_size(size: int) -> None:
    chat = await talk(FeishuStandIn(), "Some **text**.\n" * (size // 15), "Tell me.")
    if any(post.file for post in chat.posts):
        raise Refused("The answer is attached.")
