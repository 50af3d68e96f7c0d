"""LangChain and LangGraph: `create_agent(..., middleware=[ReachMiddleware(reach)])`."""

import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import isfunction, ismethod
from typing import Any

from agentreach import extras

extras.require("langchain", "The LangChain adapter")

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command
from pydantic import ValidationError

from agentreach.api.app import Who
from agentreach.api.hosted import HostedCall
from agentreach.core.errors import ConfigError, ToolError, UnknownOutcome
from agentreach.core.frames import is_frame
from agentreach.integrations.guard import Guard
from agentreach.integrations.handler import AsyncHandler, HandBack, Handler, Result, is_timeout, parsed
from agentreach.integrations.interrupts import Interrupts
from agentreach.integrations.replies import Reply
from agentreach.reach import Reach

Response = ToolMessage | Command[Any]


class ReachMiddleware(AgentMiddleware[Any, Any]):
    """Passes the agent's tool calls through `reach`, and gives the agent the tools of `reach`.

    Each setting of a tool is given by the tool's name, as in `risk={"list_orders": "L0"}`. `principal` and
    `session` may be functions of the call's `ToolRuntime`. `tools` names those of `reach` to give.
    """

    def __init__(
        self,
        reach: Reach,
        *,
        principal: Who | Callable[[Any], Who] | None = None,
        session: str | Callable[[Any], str] | None = None,
        tools: Sequence[str] | None = None,
        vision: bool = True,
        **settings: Mapping[str, Any],
    ) -> None:
        self._guard = Guard(reach, principal, session, tools, settings, vision)
        self.tools = [
            StructuredTool(name=name, description=it.description, args_schema=it.parameters, func=_unguarded)
            for name, it in self._guard.listed.items()
        ]

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if self._guard.bridge.is_open_here:  # the tools' threads would wait for this loop for ever
            raise ConfigError("Reach is open on this event loop, so use `await agent.ainvoke(...)` here.")
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Response]
    ) -> Response:
        if request.tool is None:
            return handler(request)
        run = _Run(request, request.tool)

        def invoke(arguments: dict[str, Any]) -> Result:
            with run:
                return run.result(handler(run.request_with(arguments)))

        return run.response(self._guard.blocking(self._work(run, Handler(request.tool.name, invoke))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Response]]
    ) -> Response:
        if request.tool is None:
            return await handler(request)
        run = _Run(request, request.tool)

        async def invoke(arguments: dict[str, Any]) -> Result:
            with run:
                return run.result(await handler(run.request_with(arguments)))

        with AsyncHandler(request.tool.name, invoke) as ours:
            reply = await self._guard.opened(self._work(run, ours))
        return run.response(reply)

    def _work(self, run: "_Run", handler: Handler) -> Callable[[], Any]:
        runtime = run.request.runtime
        tool = run.tool
        asked = run.request.tool_call
        info = runtime.execution_info
        messages = _messages(run.request.state)
        reply = next((it for it in reversed(messages) if isinstance(it, AIMessage)), None)
        is_ours = getattr(tool, "func", None) is _unguarded
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or type(tool)
        parameters = convert_to_openai_tool(tool)["function"].get("parameters", {})
        conversation = (info and info.thread_id) or (messages and messages[0].id) or secrets.token_hex(8)
        call = HostedCall(
            agent=f"{reply and reply.name} {getattr(function, '__qualname__', '')} {tool.description}",
            tool=tool.name
            if is_ours
            else self._guard.own_tool(tool.name, tool.description, parameters, handler),
            arguments=asked["args"],
            principal=self._guard.principal(runtime),
            session=self._guard.session(runtime, conversation),
            turn=f"{len(messages)} {(reply and reply.id) or (info and info.task_id) or secrets.token_hex(8)}",
            call_id=asked["id"] or "",
            said=[it.text for it in messages if _is_the_users(it)],
        )
        return partial(Interrupts.of(runtime).make, self._guard, call, None if is_ours else handler)


class _Run(BaseCallbackHandler):
    """One call. As a callback it learns of an error that `ToolNode` turns into a message."""

    run_inline = True

    def __init__(self, request: ToolCallRequest, tool: BaseTool) -> None:
        self.request = request
        self.tool = tool
        self._error: BaseException | None = None
        self._signal: GraphBubbleUp | None = None
        self._returned: Any = None

    def request_with(self, arguments: dict[str, Any]) -> ToolCallRequest:
        self._error = None
        callbacks = self.tool.callbacks or []
        if isinstance(callbacks, BaseCallbackManager):
            callbacks = callbacks.copy()
            callbacks.add_handler(self, inherit=False)
        else:
            callbacks = [*callbacks, self]
        asked = self.request.tool_call
        return self.request.override(
            tool=self.tool.model_copy(update={"callbacks": callbacks, **self._watched_functions()}),
            tool_call={**asked, "args": arguments, "id": asked["id"] or ""},
        )

    def _watched_functions(self) -> dict[str, Any]:
        """No callback sees what a tool returned before LangChain has turned it into text."""
        func = getattr(self.tool, "func", None)
        coroutine = getattr(self.tool, "coroutine", None)
        watched: dict[str, Any] = {}
        if isfunction(func) or ismethod(func):
            watched["func"] = wraps(func)(lambda *given, **named: self._note(func(*given, **named)))
        if isfunction(coroutine) or ismethod(coroutine):

            async def awaited(*given: Any, **named: Any) -> Any:
                return self._note(await coroutine(*given, **named))

            watched["coroutine"] = wraps(coroutine)(awaited)
        return watched

    def _note(self, returned: Any) -> Any:
        has_artifact = self.tool.response_format == "content_and_artifact" and isinstance(returned, tuple)
        self._returned = returned[0] if has_artifact and returned else returned
        return returned

    def _value(self, message: ToolMessage) -> Any:
        """Frames, and rows with decimals or dates, were only printed. A middleware's change is respected."""
        is_rows = isinstance(self._returned, list | tuple | dict) or is_frame(self._returned)
        value = parsed(message.text)
        return (
            self._returned if is_rows and isinstance(value, str) and value == str(self._returned) else value
        )

    def on_tool_error(self, error: BaseException, **_: Any) -> None:
        self._error = error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, GraphBubbleUp):  # the tool's own `interrupt`
            self._signal = error
            raise HandBack
        if isinstance(error, ToolException) and not is_timeout(error):
            raise ToolError(str(error))

    def result(self, response: Response) -> Result:
        message = _message_in(response)
        if message and message.status == "error":
            if isinstance(self._error, ValidationError | ToolException | None):
                raise UnknownOutcome(message.text) if is_timeout(self._error) else ToolError(message.text)
            raise self._error
        return Result(response, self._value(message) if message else None)

    def response(self, reply: Reply | GraphInterrupt) -> Response:
        if isinstance(reply, GraphInterrupt):
            raise reply
        if self._signal:
            raise self._signal
        if reply.result is None:
            asked = self.request.tool_call
            status = "success" if reply.succeeded else "error"
            images = [
                {"type": "image", "base64": it.base64, "mime_type": it.media_type} for it in reply.images
            ]
            content: Any = [{"type": "text", "text": reply.text}, *images] if images else reply.text
            return ToolMessage(content, name=asked["name"], tool_call_id=asked["id"] or "", status=status)
        response: Response = reply.result.native
        if not reply.is_whole and (message := _message_in(response)):
            blocks = message.content if isinstance(message.content, list) else []
            media = [it for it in blocks if isinstance(it, dict) and it.get("type") != "text"]
            message.content = [{"type": "text", "text": reply.text}, *media] if media else reply.text
        return response


def _message_in(response: Any) -> ToolMessage | None:
    """A tool may return a `Command`, or several, with its message inside."""
    found = _messages(response.update) if isinstance(response, Command) else response
    if isinstance(found, list):
        return next(filter(None, map(_message_in, reversed(found))), None)
    return found if isinstance(found, ToolMessage) else None


def _messages(state: Any) -> list[BaseMessage]:
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return [it for it in found if isinstance(it, BaseMessage)] if isinstance(found, list) else []


def _is_the_users(message: BaseMessage) -> bool:
    """A summary of the history has the user's role, but a model wrote it."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def _unguarded(**_: Any) -> None:
    raise ConfigError("Give the ToolNode the middleware's `wrap_tool_call` and `awrap_tool_call` too.")
