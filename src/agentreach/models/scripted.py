"""A model that plays prepared turns, for testing tools and policies without a provider."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from agentreach.core.codec import to_text
from agentreach.core.earlier import GIVEN
from agentreach.core.messages import RawCall, Reply
from agentreach.models.base import ModelError, ModelRequest

FixedTurn = str | RawCall | Sequence[RawCall] | Reply
ScriptedTurn = FixedTurn | Callable[[ModelRequest], FixedTurn | Awaitable[FixedTurn]]


def call(tool_name: str, /, **arguments: Any) -> RawCall:
    """A tool call for a script. It gets its id when it is played."""
    return RawCall("", tool_name, to_text(arguments))


class ScriptedModel:
    """Gives its turns in order: an answer, a call, a list of calls, a `Reply`, or a function of the request.

    The turn is picked by counting the replies in the conversation,
    so one script serves concurrent tasks, and goes on where it was after a restart.
    The replies in a run's `history` are not counted.
    """

    name = "scripted"
    vision = True

    def __init__(self, *turns: ScriptedTurn) -> None:
        self.turns = turns
        self.requests: list[ModelRequest] = []

    async def reply(self, request: ModelRequest) -> Reply:
        asked = replace(request, messages=list(request.messages), tools=list(request.tools), memo={})
        self.requests.append(asked)
        played = sum(isinstance(it, Reply) and it.model != GIVEN for it in request.messages)
        if played >= len(self.turns):
            raise ModelError(
                f"The scripted model was asked for turn {played + 1}, but its script has "
                f"{len(self.turns)}. Add a turn, or end the script with an answer.",
                "rejected",
            )
        turn = self.turns[played]
        given = turn(asked) if callable(turn) else turn
        reply = as_reply(await given if inspect.isawaitable(given) else given)
        if request.on_text and reply.text:
            request.on_text(reply.text)
        calls = tuple(
            structs.replace(raw, id=raw.id or f"call_{played + 1}_{place}")
            for place, raw in enumerate(reply.calls, 1)
        )
        return structs.replace(reply, calls=calls, model=reply.model or self.name)

    async def close(self) -> None:
        """There is nothing to release."""


def as_reply(turn: object) -> Reply:
    if isinstance(turn, Reply):
        return turn
    if isinstance(turn, str):
        return Reply(turn)
    calls = tuple(turn) if isinstance(turn, Sequence) else (turn,)
    if not all(isinstance(item, RawCall) for item in calls):
        raise ModelError(
            f"A scripted turn is a string, a call(...), a list of calls or a Reply, not {turn!r}.", "rejected"
        )
    return Reply(calls=calls)
