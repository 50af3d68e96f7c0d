"""The service under test, with a model that answers at once. Each request says what its task is to do."""

import asyncio
import sys
import time
from datetime import UTC, datetime

from agentreach import Reach, tool
from agentreach.core.messages import RawCall, Reply
from agentreach.models.base import ModelRequest
from agentreach.models.scripted import as_reply, call
from agentreach.server.process import serve

TRIGGERS = {"count": {"event": "count", "task": "count"}, "stamp": {"event": "stamp", "task": "event"}}


@tool(risk="L0")
async def stamp(due: float) -> float:
    """Tell how late it is."""
    return time.time() - due


class InstantModel:
    name = "instant"

    async def reply(self, request: ModelRequest) -> Reply:
        played = sum(isinstance(message, Reply) for message in request.messages)
        return as_reply([*_calls(request.messages[0].text), "Finished."][played])

    async def close(self) -> None:
        """There is nothing to release."""


def _calls(request: str) -> list[RawCall | str]:
    match request.splitlines()[-1].split():
        case ["wait", due]:
            until = datetime.fromtimestamp(float(due), UTC).isoformat()
            return [call("wait", until=until), call("stamp", due=float(due))]
        case ["schedule", due]:
            return [call("stamp", due=float(due))]
        case ["event"]:
            return ["(the runtime's own turn)", call("stamp", due="$r1.data")]
    return ["(the runtime's own turn)"]


async def main(port: int) -> None:
    async with Reach(InstantModel(), [stamp], triggers=TRIGGERS) as reach:
        await serve(reach, port=port, requests_per_minute=10_000_000)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[-1])))
