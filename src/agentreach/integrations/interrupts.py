"""Our waits as LangGraph's interrupts.

A resumed node runs again from its top and gets all its answers again, matched to its interrupts by order.
The calls of a `ToolNode` run side by side, in no fixed order. So a node asks about one wait at a time, and
the store notes which that was and how many answers came before. An answer never reaches another wait.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakValueDictionary, finalize

from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import ExecutionInfo
from langgraph.types import Interrupt, interrupt

from agentreach import api
from agentreach.api.hosted import HostedCall
from agentreach.core.waits import DECISIONS
from agentreach.integrations.guard import Answer, Guard
from agentreach.integrations.handler import Handler
from agentreach.integrations.replies import Reply


class Interrupts:
    """Those of one run of one node."""

    _running: ClassVar["WeakValueDictionary[int, Interrupts]"] = WeakValueDictionary()

    def __init__(self, info: ExecutionInfo | None) -> None:
        self._info = info
        self._note = f"interrupts of {info.thread_id} {info.task_id}" if info else None
        self._locks: dict[object, asyncio.Lock] = {}
        self._answered: int | None = None
        self._asked: str | None = None
        self._pause: Sequence[Interrupt] = ()

    @classmethod
    def of(cls, runtime: ToolRuntime[Any, Any]) -> "Interrupts":
        shared = cls._running.setdefault(id(runtime.execution_info), cls(runtime.execution_info))
        finalize(runtime, id, shared)  # kept for the calls that start later: the node holds every runtime
        return shared

    @property
    def _lock(self) -> asyncio.Lock:
        """A Reach that is opened for each use may have another event loop for a later call."""
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())

    async def make(self, guard: Guard, call: HostedCall, handler: Handler | None) -> Reply | GraphInterrupt:
        """The call's reply, or the interrupt to raise."""
        if self._note is None:  # outside a graph nothing can pause
            return await guard.make(call, handler)
        async with self._lock:
            if self._answered is None:
                await self._take_answer(guard, call, self._note)
        reply = await guard.make(call, handler)
        # Whoever resumes without settling an unknown outcome wants the agent to go on, and to be told of it.
        if reply.wait is None or (reply.wait.kind == "outcome" and reply.wait.id == self._asked):
            return reply
        async with self._lock:
            return GraphInterrupt(self._pause or await self._ask(guard, self._note, reply))

    async def _take_answer(self, guard: Guard, call: HostedCall, name: str) -> None:
        self._answered, asked = await api.hosted.recall(guard.reach, name) or (0, None)
        with suppress(GraphInterrupt):  # resumed with no answer, as after a decision in the inbox
            for _ in range(self._answered):
                interrupt(None)
            if asked:
                value = interrupt(None)
                await guard.answer(call, asked, _answer(value))
                self._answered += 1
                self._asked = asked
        if asked:
            await api.hosted.keep(guard.reach, name, (self._answered, None))

    async def _ask(self, guard: Guard, name: str, reply: Reply) -> Sequence[Interrupt]:
        assert reply.wait is not None and self._answered is not None
        try:
            while True:  # past answers that were meant for nothing that still waits
                interrupt(_request(reply.shown_wait))
                self._answered += 1
        except GraphInterrupt as pause:
            self._pause = tuple(pause.args[0])
        await api.hosted.keep(guard.reach, name, (self._answered, reply.wait.id))
        return self._pause


def _request(wait: dict[str, Any]) -> dict[str, Any]:
    """In the shape of LangChain's own human-in-the-loop middleware, so that its clients can show it."""
    decisions = ["approve", "edit", "reject"] if wait["kind"] == "approval" else list(DECISIONS[wait["kind"]])
    return {
        "action_requests": [
            {"name": wait["tool"], "args": wait["arguments"] or {}, "description": wait["reason"]}
        ],
        "review_configs": [{"action_name": wait["tool"], "allowed_decisions": decisions}],
        "wait": wait,
    }


def _answer(value: Any) -> Answer:
    """From `{"decisions": [{"type": "approve"}]}`, one such decision, its type alone, or a boolean."""
    if isinstance(value, Mapping) and isinstance(value.get("decisions"), list):
        value = next(iter(value["decisions"]), None)
    if isinstance(value, bool):
        value = "approve" if value else "reject"
    decision = value if isinstance(value, Mapping) else {"type": value}
    match decision.get("type"):
        case "edit":
            return Answer("approve", decision["edited_action"]["args"])
        case "reject" | "deny":
            return Answer("deny", decision.get("message"))
        case "respond":
            return Answer("answer", decision.get("message"))
        case kind:
            return Answer(str(kind), decision.get("value"))
