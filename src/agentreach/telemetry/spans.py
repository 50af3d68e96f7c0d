"""OpenTelemetry spans, by the GenAI conventions.

A span takes its times from the journal. A waiting task holds no open span: each stretch of work
between waits is an `invoke_agent` of its own, in the trace of whoever started the task.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode

from agentreach.core import events as e
from agentreach.core.calls import CallState
from agentreach.core.messages import Reply
from agentreach.core.outcome import Outcome
from agentreach.core.state import TaskState
from agentreach.telemetry.calls import call_ended_by, tool_label

_MAX_TASKS = 20_000  # we never hear the end of one that another process finishes
_FINISH_REASONS = {"done": "stop", "length": "length", "refusal": "content_filter"}
# The conventions' names for providers, where they differ from our prefixes.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}


@dataclass(slots=True)
class _Task:
    caller: Context
    agent: Span | None = None
    attempts: dict[str, Span] = field(default_factory=dict)
    children: dict[str, SpanContext] = field(default_factory=dict)  # the call that each works for


class Spans:
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("agentreach")
        self._tasks: dict[str, _Task] = {}

    def use(self, task_id: str, call_id: str) -> AbstractContextManager[object]:
        task = self._tasks.get(task_id)
        span = task and task.attempts.get(call_id)
        if not span:
            return nullcontext()
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def on_commit(self, state: TaskState, new: Sequence[e.Event]) -> None:
        task = self._tasks.get(state.id) or self._meet(state)
        for event in new:
            self._follow(task, state, event)
        if not state.is_open:
            del self._tasks[state.id]

    def _meet(self, state: TaskState) -> _Task:
        if len(self._tasks) >= _MAX_TASKS:
            del self._tasks[next(iter(self._tasks))]
        parent = self._tasks.get(state.started.parent or "")
        above = (
            parent and parent.children.pop(state.id, None)
        ) or trace.get_current_span().get_span_context()
        self._tasks[state.id] = _Task(_under(above))
        return self._tasks[state.id]

    def _follow(self, task: _Task, state: TaskState, event: e.Event) -> None:
        match event:
            case e.TaskStarted():
                self._begin(task, state, event.at)
            case e.ModelReplied() if state.is_from_model(event):
                self._chat(task, state, event, event.reply.model, _about_reply(event.reply))
            case e.ModelFailed():
                self._chat(task, state, event, event.model, {}, event.code)
            case e.CallStarted():
                self._begin(task, state, event.at)
                call = state.calls[event.call_id]
                task.attempts[call.id] = self._tool(task, state, call, event.tool, event.at)
            case e.AttemptFailed() | e.CallDiverted() | e.CallFinished() if event.call_id in task.attempts:
                _end_attempt(task.attempts.pop(event.call_id), event.outcome, event.at)
            case e.CallFinished() if (refused := call_ended_by(state, event)) and not refused.attempts:
                span = self._tool(task, state, refused, tool_label(refused), event.at)
                _end_attempt(span, event.outcome, event.at)
            case e.WaitOpened(wait=wait) if wait.child and wait.call_id in task.attempts:
                task.children[wait.child] = task.attempts[wait.call_id].get_span_context()
            case e.TaskPaused():
                _rest(task, "waiting", "", event.at)
            case e.TaskEnded():
                self._begin(task, state, event.at)
                _rest(task, event.status, event.code, event.at)

    def _begin(self, task: _Task, state: TaskState, at: float) -> None:
        """A direct call has no agent: its span is right under the caller's."""
        started = state.started
        if task.agent is None and started.plan is None:
            name = started.agent or started.app
            about = {"gen_ai.agent.name": name, "agentreach.origin": started.origin}
            task.agent = self._start(task, state, "invoke_agent", name, at, about)
            if not trace.get_current_span(task.caller).get_span_context().is_valid:
                task.caller = _under(task.agent.get_span_context())  # so that the rest stays in this trace

    def _chat(
        self,
        task: _Task,
        state: TaskState,
        event: e.ModelReplied | e.ModelFailed,
        name: str,
        about: dict[str, Any],
        error: str = "",
    ) -> None:
        began = event.at - event.seconds
        self._begin(task, state, began)
        provider, model = _provider_and_model(name)
        about |= {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
        if task.agent:
            task.agent.set_attribute("gen_ai.provider.name", provider)
        _end(self._start(task, state, "chat", model, began, about, SpanKind.CLIENT), error, event.at)

    def _tool(self, task: _Task, state: TaskState, call: CallState, name: str, at: float) -> Span:
        about = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            "agentreach.risk": call.risk,
        }
        return self._start(task, state, "execute_tool", name, at, about)

    def _start(
        self,
        task: _Task,
        state: TaskState,
        operation: str,
        subject: str,
        at: float,
        about: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        about |= {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": state.started.session,
            "agentreach.task.id": state.id,
        }
        return self._tracer.start_span(
            f"{operation} {subject}".strip(),
            trace.set_span_in_context(task.agent, task.caller) if task.agent else task.caller,
            kind,
            {key: value for key, value in about.items() if value},
            start_time=int(at * 1e9),
        )


def _about_reply(reply: Reply) -> dict[str, Any]:
    return {
        "gen_ai.response.model": _provider_and_model(reply.model)[1],
        "gen_ai.response.finish_reasons": ["tool_calls" if reply.calls else _FINISH_REASONS[reply.stop]],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens,
    }


def _provider_and_model(name: str) -> tuple[str, str]:
    """A user's own model class may have a name without a prefix."""
    prefix, colon, model = name.partition(":")
    return (_PROVIDERS.get(prefix.lower(), prefix.lower()), model) if colon else ("custom", name)


def _under(span: SpanContext) -> Context:
    """Its ids alone, so that a task that waits for days keeps no finished span in memory."""
    return trace.set_span_in_context(NonRecordingSpan(span), Context())


def _rest(task: _Task, status: str, error: str, at: float) -> None:
    while task.attempts:  # such as a question, whose call waits for its answer
        _end(task.attempts.popitem()[1], "", at)
    if task.agent:
        task.agent.set_attribute("agentreach.status", status)
        _end(task.agent, error, at)
        task.agent = None


def _end_attempt(span: Span, outcome: Outcome, at: float) -> None:
    span.set_attribute("agentreach.status", outcome.status)
    _end(span, "" if outcome.succeeded else outcome.code, at)


def _end(span: Span, error: str, at: float) -> None:
    if error:  # the code alone: a message may quote arguments
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(int(at * 1e9))
