"""What an exception from a handler means for the call."""

import logging
import re

from agentreach.core.codec import clip
from agentreach.core.errors import ToolError, UnknownOutcome
from agentreach.core.outcome import Outcome
from agentreach.execution.error_kinds import code_for
from agentreach.execution.invocation import AttemptResult, Invocation
from agentreach.i18n import phrase
from agentreach.results.spool import ResultError

log = logging.getLogger("agentreach")

MAX_CODE_CHARACTERS = 200

_PLAIN_CODE = re.compile(r"[a-z_]+")  # in which a weak password, such as "error", is no leak


def from_exception(invocation: Invocation, error: BaseException) -> AttemptResult:
    tool = invocation.tool
    said = invocation.explain(error)
    if isinstance(error, ToolError):
        return AttemptResult(
            Outcome("error", code_of(invocation, error), said, error.retryable),
            None,
            error.retry_after_seconds,
        )
    if log.isEnabledFor(logging.INFO):
        trace = invocation.services.scrubber.trace(error)
        log.info("%s raised in task %s:\n%s", tool.name, invocation.state.id, trace)
    if isinstance(error, ResultError):
        code = "invalid_result"
        said = phrase("call.result_unusable", tool=tool.name, error=said)
    else:
        code = code_for(error)
        if not isinstance(error, UnknownOutcome) and said != type(error).__name__:
            said = f"{type(error).__name__}: {said}"
    if tool.writes:
        return AttemptResult(Outcome("unknown", code, said, tool.idempotent))
    is_transient = code in ("timeout", "connection_error")
    return AttemptResult(Outcome("timeout" if code == "timeout" else "error", code, said, is_transient))


def code_of(invocation: Invocation, error: ToolError) -> str:
    """A handler may pass on whatever an upstream gave as its code."""
    scrubber = invocation.services.scrubber
    code = str(error.code)
    scrubbed = str(scrubber.json(code)) if _PLAIN_CODE.fullmatch(code) else scrubber.text(code)
    return clip(scrubbed, MAX_CODE_CHARACTERS)


def timed_out(invocation: Invocation) -> AttemptResult:
    tool = invocation.tool
    message = phrase("call.timed_out", tool=tool.name, seconds=tool.timeout_seconds)
    return AttemptResult(
        Outcome("unknown" if tool.writes else "timeout", "timeout", message, tool.repeatable)
    )


def interrupted(writes: bool) -> Outcome:
    message = phrase("call.interrupted")
    return Outcome("unknown" if writes else "error", "interrupted", message, True, "runtime")
