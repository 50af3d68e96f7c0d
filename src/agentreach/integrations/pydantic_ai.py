"""Pydantic AI: `Agent(..., capabilities=[ReachCapability(reach)])`."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentreach import extras

extras.require("pydantic-ai", "The Pydantic AI adapter")

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    Tool,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import SkipToolExecution, ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import (
    ModelResponse,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from agentreach.api.app import Who
from agentreach.api.hosted import HostedCall, mentions_handle
from agentreach.core.errors import ConfigError, ToolError
from agentreach.integrations.guard import Answer, Guard
from agentreach.integrations.handler import AsyncHandler, HandBack, Result, is_timeout
from agentreach.integrations.replies import Reply
from agentreach.reach import Reach

Context = RunContext[Any]
_OURS = "agentreach"  # marks the tools of Reach, and holds a wait in the metadata of a deferred call


class ReachCapability(AbstractCapability[Any]):
    """Passes the agent's tool calls through `reach`, and gives the agent the tools of `reach`.

    Each setting of a tool is given by the tool's name, as in `risk={"list_orders": "L0"}`. `principal` and
    `session` may be functions of the `RunContext`. `tools` names those of `reach` to give. A wait defers the
    call if the agent can take that, or if `pause` is true. Otherwise the model is told that the call waits.
    """

    def __init__(
        self,
        reach: Reach,
        *,
        principal: Who | Callable[[Context], Who] | None = None,
        session: str | Callable[[Context], str] | None = None,
        tools: Sequence[str] | None = None,
        pause: bool | None = None,
        vision: bool = True,
        **settings: Mapping[str, Any],
    ) -> None:
        self._guard = Guard(reach, principal, session, tools, settings, vision)
        self._pause = pause
        self._toolset = FunctionToolset[Any](
            [
                Tool.from_schema(_unguarded, name, it.description, it.parameters, metadata={_OURS: True})
                for name, it in self._guard.listed.items()
            ]
        )

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None  # a spec cannot hold a Reach

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _WithOurs(toolset, self._toolset)

    async def after_model_request(self, ctx: Context, *, response: ModelResponse, **_: Any) -> ModelResponse:
        """Deferred results are matched to their calls by id, so each call of a reply needs one of its own."""
        counts = Counter[str]()
        for call in response.tool_calls:
            counts[call.tool_call_id] += 1
            if not call.tool_call_id or counts[call.tool_call_id] > 1:
                call.tool_call_id += f"_{secrets.token_hex(4)}"
        return response

    async def before_model_request(self, ctx: Context, request_context: Any) -> Any:
        """A call that is denied on this side never comes back to us, so its wait is settled here."""
        latest = request_context.messages[-1]
        for part in latest.parts:
            is_denied = isinstance(part, ToolReturnPart) and part.outcome == "denied"
            if is_denied and (call := self._call(ctx, part.tool_name, part.tool_call_id)):
                await self._guard.opened(partial(self._guard.refuse, call, str(part.content)))
        return request_context

    async def wrap_tool_validate(
        self, ctx: Context, *, call: ToolCallPart, args: Any, handler: Callable[[Any], Any], **_: Any
    ) -> Any:
        """Arguments with a handle are validated once it has been resolved."""
        if not isinstance(call.args, _Resolved) and mentions_handle(call.args):
            return {}
        return await handler(args)

    async def wrap_tool_execute(
        self,
        ctx: Context,
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        written = call.args_as_dict()
        signals: list[Exception] = []

        async def invoke(arguments: dict[str, Any]) -> Result:
            try:
                is_same = arguments == written and not mentions_handle(written)
                return _result(await handler(args if is_same else await _validated(ctx, call, arguments)))
            except SkipToolExecution as skipped:
                return _result(skipped.result)
            except (ApprovalRequired, CallDeferred) as deferral:
                signals.append(deferral)
                raise HandBack from None
            except (ModelRetry, ToolFailed, ToolRetryError, ToolFailedError) as error:
                if is_timeout(error):
                    raise TimeoutError(str(error)) from error
                signals.append(error)
                raise ToolError(str(error)) from None

        with AsyncHandler(call.tool_name, invoke) as ours:
            hosted = self._call(ctx, call.tool_name, call.tool_call_id, call)
            assert hosted is not None
            answer = _answer(ctx, written if written != hosted.arguments else None)
            if is_own := not (tool_def.metadata or {}).get(_OURS):
                about = (tool_def.name, tool_def.description or "", tool_def.parameters_json_schema)
                hosted = replace(hosted, tool=self._guard.own_tool(*about, ours))
            reply = await self._guard.opened(
                partial(self._guard.make, hosted, ours if is_own else None, answer)
            )
        if signals and not reply.succeeded:
            raise signals[-1]
        return self._returned(ctx, reply)

    def _returned(self, ctx: Context, reply: Reply) -> Any:
        # Whoever resumes without settling an unknown outcome wants the agent to go on, and to be told of it.
        if (
            reply.wait
            and self._can_pause(ctx)
            and not (reply.wait.kind == "outcome" and ctx.tool_call_approved)
        ):
            raise ApprovalRequired({"wait": reply.shown_wait})
        if not reply.succeeded:
            raise ToolFailed(reply.text)
        if reply.images:
            return [reply.text, *(BinaryContent(it.data, media_type=it.media_type) for it in reply.images)]
        if reply.result is None:
            return reply.text
        native = reply.result.native
        if reply.is_whole:
            return native
        return replace(native, return_value=reply.text) if isinstance(native, ToolReturn) else reply.text

    def _can_pause(self, ctx: Context) -> bool:
        if self._pause is not None:
            return self._pause
        default = AbstractCapability.handle_deferred_tool_calls
        handlers = (type(it).handle_deferred_tool_calls for it in ctx.capabilities.values())
        outputs = _flattened(ctx.agent.output_type) if ctx.agent else ()
        return any(it is DeferredToolRequests for it in outputs) or any(it is not default for it in handlers)

    def _call(
        self, ctx: Context, name: str, call_id: str, given: ToolCallPart | None = None
    ) -> HostedCall | None:
        """As the model wrote it. A call that code made, and not the model, is `given`."""
        reply = next((it for it in reversed(ctx.messages) if isinstance(it, ModelResponse)), None)
        calls = (it for it in (reply.tool_calls if reply else ()) if it.tool_call_id == call_id)
        if (part := next((it for it in calls if it.tool_name == name), given)) is None:
            return None
        return HostedCall(
            agent=f"{ctx.agent and ctx.agent.name}",
            tool=name,
            arguments=part.args_as_dict(),
            principal=self._guard.principal(ctx, ctx.user_id),
            session=self._guard.session(ctx, ctx.conversation_id),
            turn=f"{reply.run_id} {reply.timestamp.timestamp()}" if reply else f"{ctx.run_id} {ctx.run_step}",
            call_id=call_id,
            said=_users_words(ctx),
        )


@dataclass
class _WithOurs(WrapperToolset[Any]):
    """The agent's own tool wins over one of ours of the same name."""

    ours: FunctionToolset[Any]

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        own = await self.wrapped.get_tools(ctx)
        return own | {name: it for name, it in (await self.ours.get_tools(ctx)).items() if name not in own}


class _Resolved(dict[str, Any]):
    """Arguments in which whatever looks like a handle is data."""


async def _validated(ctx: Context, call: ToolCallPart, arguments: dict[str, Any]) -> dict[str, Any]:
    assert ctx.tool_manager is not None
    try:
        checked = await ctx.tool_manager.validate_tool_call(
            replace(call, args=_Resolved(arguments)),
            approved=ctx.tool_call_approved,
            wrap_validation_errors=False,
        )
    except ValidationError as error:
        raise ToolError(str(error), code="param_error") from None
    if checked.deferral:
        raise checked.deferral
    return checked.validated_args or {}


def _answer(ctx: Context, edited: dict[str, Any] | None) -> Answer | None:
    """A wait that is not an approval is settled by the call's metadata, as in `{"decision": "done"}`."""
    if not ctx.tool_call_approved:
        return None
    given = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}
    return Answer(given.get("decision", "approve"), given.get("value", edited))


def _result(native: Any) -> Result:
    """Images and files go to the model as they are, and the journal notes only that there were some."""
    value = native.return_value if isinstance(native, ToolReturn) else native
    if is_multi_modal_content(value) or (isinstance(value, list) and any(map(is_multi_modal_content, value))):
        items = value if isinstance(value, list) else [value]
        value = [f"({it.kind})" if is_multi_modal_content(it) else it for it in items]
    return Result(native, value)


def _users_words(ctx: Context) -> list[str]:
    """A user part beside a tool's result may be that tool's content, unless it is this run's prompt."""
    words = []
    for message in ctx.messages:
        parts: Sequence[object] = message.parts
        after_a_tool = any(isinstance(it, ToolReturnPart) for it in parts)
        for part in parts:
            if isinstance(part, UserPromptPart) and (not after_a_tool or part.content == ctx.prompt):
                pieces = [part.content] if isinstance(part.content, str) else part.content
                words.append("\n".join(it for it in pieces if isinstance(it, str)))
    return words


def _flattened(outputs: Any) -> Iterator[Any]:
    for output in outputs if isinstance(outputs, Sequence) else getattr(outputs, "__args__", [outputs]):
        yield from _flattened(output) if isinstance(output, list | tuple) else [output]


def _unguarded(**_: Any) -> None:
    raise ConfigError("This tool of Reach was called past ReachCapability.")
