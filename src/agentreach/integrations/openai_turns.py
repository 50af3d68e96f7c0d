"""Which conversation and turn a call of the OpenAI Agents SDK belongs to.

The SDK tells a tool neither, and a saved run keeps only the call's id. So the store notes both by that id.
An id that another call has had is told apart by the user's message that led to it.
"""

import copy
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, AgentHooks, Model, ModelResponse, OpenAIResponsesModel, RunContextWrapper
from agents.tracing import get_current_trace
from openai.types.responses import ResponseCompletedEvent, ResponseFunctionToolCall

from agentreach import api
from agentreach.api.hosted import HostedCall
from agentreach.integrations.guard import Guard
from agentreach.integrations.handler import parsed

Context = RunContextWrapper[Any]


class TurnHooks(AgentHooks[Any]):
    """The agent's own hooks are called as before."""

    def __init__(self, guard: Guard, own: AgentHooks[Any] | None) -> None:
        self._guard = guard
        self._own = own or AgentHooks()
        self._inputs: WeakKeyDictionary[Context, list[Any]] = WeakKeyDictionary()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(TurnHooks):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        """A call that is rejected on this side never comes back to us, so its wait is settled here."""
        self._inputs[context] = input_items
        for item in _latest_calls(input_items):
            is_rejected = context.is_tool_approved(item["name"], item["call_id"]) is False
            if is_rejected and isinstance(arguments := parsed(item["arguments"] or "{}"), dict):
                call = await call_in(
                    self._guard, context, agent.name, item["name"], item["call_id"], arguments
                )
                reason = context.get_rejection_message(item["name"], item["call_id"])
                await self._guard.opened(partial(self._guard.refuse, call, reason))
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        guard = self._guard
        items = self._inputs.pop(context, [])
        earlier = [number for number, item in enumerate(items) if "call_id" in item]
        names = [
            _notes(guard, context, call.call_id, context.turn_input)
            for call in _function_calls(response.output)
        ]
        last = (
            _notes(guard, context, items[earlier[-1]]["call_id"], items[: earlier[-1]]) if earlier else None
        )
        group = getattr(get_current_trace(), "group_id", None)

        async def note_turn() -> None:
            before = await _recall(guard, last) if last else None
            conversation = before[0] if before else group or secrets.token_hex(8)
            turn = secrets.token_hex(8)
            for by_id, by_request in names:
                if not await api.hosted.keep(guard.reach, by_id, (conversation, turn), only_if_new=True):
                    await api.hosted.keep(guard.reach, by_request, (conversation, turn))

        if names:
            await guard.opened(note_turn)
        await self._own.on_llm_end(context, agent, response)


async def call_in(
    guard: Guard, context: Context, agent: str, tool: str, call_id: str, arguments: dict[str, Any]
) -> HostedCall:
    noted = await guard.opened(partial(_recall, guard, _notes(guard, context, call_id, context.turn_input)))
    conversation, turn = noted or (call_id, "")
    return HostedCall(
        agent=agent,
        tool=tool,
        arguments=arguments,
        principal=guard.principal(context),
        session=guard.session(context, conversation),
        turn=turn,
        call_id=call_id,
        said=list(_users_words(context.turn_input)),
    )


def with_unique_call_ids(guard: Guard, model: str | Model | None) -> str | Model | None:
    """Some providers repeat an id, or give none. The SDK would drop such a call, or fail."""
    if not isinstance(model, Model) or isinstance(model, OpenAIResponsesModel):
        return model

    async def rename(calls: list[ResponseFunctionToolCall]) -> None:
        for call in calls:
            # The note of the turn follows, and is synced.
            claim = partial(api.hosted.keep, guard.reach, value=True, only_if_new=True, synced=False)
            if not (call.call_id and await claim(f"call id {call.call_id}")):
                call.call_id += f"_{secrets.token_hex(6)}"

    async def with_renamed(output: Sequence[Any]) -> list[Any]:
        items = [copy.copy(item) for item in output]
        if calls := _function_calls(items):
            await guard.opened(partial(rename, calls))
        return items

    async def get_response(*arguments: Any, **named: Any) -> ModelResponse:
        response = copy.copy(await model.get_response(*arguments, **named))
        response.output = await with_renamed(response.output)
        return response

    async def stream_response(*arguments: Any, **named: Any) -> AsyncIterator[Any]:
        async for event in model.stream_response(*arguments, **named):
            if isinstance(event, ResponseCompletedEvent):
                event.response.output = await with_renamed(event.response.output)
            yield event

    renaming = copy.copy(model)  # of the same class, by which the SDK knows what a model can do
    vars(renaming).update(get_response=get_response, stream_response=stream_response)
    return renaming


def _notes(guard: Guard, context: Context, call_id: str, before: Sequence[Any]) -> tuple[str, str]:
    """The name of a call's note if it is the first with its id, and otherwise."""
    by_id = f"turn of {guard.reach.principal(guard.principal(context)).namespace} {call_id}"
    return by_id, f"{by_id} {list(_users_words(before))[-1:]}"


async def _recall(guard: Guard, names: tuple[str, str]) -> Any:
    by_id, by_request = names
    return await api.hosted.recall(guard.reach, by_request) or await api.hosted.recall(guard.reach, by_id)


def _function_calls(items: Sequence[Any]) -> list[ResponseFunctionToolCall]:
    return [item for item in items if isinstance(item, ResponseFunctionToolCall)]


def _latest_calls(items: list[Any]) -> Iterator[Any]:
    """Those whose outputs the model is about to read for the first time."""
    answered = set()
    for item in reversed(items):
        if item.get("type") != "function_call_output":
            break
        answered.add(item["call_id"])
    return (it for it in items if it.get("type") == "function_call" and it["call_id"] in answered)


def _users_words(items: Sequence[Any]) -> Iterator[str]:
    for item in items:
        if item.get("role") == "user":
            content = item["content"]
            yield content if isinstance(content, str) else "\n".join(it.get("text", "") for it in content)
