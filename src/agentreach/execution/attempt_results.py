"""From a handler's value to the event that ends its call."""

import asyncio
import dataclasses
import threading
from typing import Any

from msgspec.structs import replace

from agentreach.core import codec
from agentreach.core.calls import CallState
from agentreach.core.events import CallFinished
from agentreach.core.masking import HIDDEN, Scrubber
from agentreach.core.outcome import Outcome
from agentreach.execution.invocation import AttemptResult, Invocation
from agentreach.i18n import joined, phrase
from agentreach.results import summaries
from agentreach.results.capture import ON_DEFAULTS, Capture, Captured
from agentreach.results.reading import StoredResult
from agentreach.results.spool import Spool
from agentreach.store.store import Store
from agentreach.toolkit.files import File

MAX_REMARK_CHARACTERS = 1500

_SCRUBBED = phrase("credential.in_result", hidden=HIDDEN)


def capture_for(invocation: Invocation) -> Capture:
    services = invocation.services
    spool = Spool(services.store.files, invocation.state.id, invocation.call_id)
    scrubber = services.scrubber.for_holder_of(invocation.context.credential)
    return Capture(
        invocation.tool, scrubber, spool, invocation.context.stopped, invocation.state.window_tokens
    )


async def given_value(
    store: Store, scrubber: Scrubber, task_id: str, call_id: str, outcome: Outcome, value: Any
) -> AttemptResult:
    """An ending whose result comes from a person, a callback or a child, and not from a handler."""
    spool = Spool(store.files, task_id, call_id)
    captured = await Capture(ON_DEFAULTS, scrubber, spool, threading.Event()).take_async(value)
    return AttemptResult(_with_result(outcome, captured), captured)


def _with_result(outcome: Outcome, captured: Captured) -> Outcome:
    message = joined([outcome.message, _SCRUBBED]) if captured.stored.is_scrubbed else outcome.message
    return replace(outcome, message=message, data=captured.data, summary=captured.summary)


def _remarks(invocation: Invocation) -> str:
    if not (remarks := invocation.context.remarks):
        return ""
    scrubber = invocation.services.scrubber.for_holder_of(invocation.context.credential)
    said = joined(remarks)
    storable = said.encode(errors="replace").decode()
    return codec.clip(scrubber.text(said if said == storable else storable), MAX_REMARK_CHARACTERS)


def from_captured(invocation: Invocation, captured: Captured) -> AttemptResult:
    outcome = _with_result(Outcome("success", message=_remarks(invocation)), captured)
    if not captured.mismatch:
        return AttemptResult(outcome, captured)
    message = phrase("call.result_mismatch", tool=invocation.tool.name, mismatch=captured.mismatch)
    if invocation.tool.writes:  # it returned, so it happened; an error would invite a second one
        return AttemptResult(
            replace(outcome, code="invalid_result", message=joined([message, outcome.message])), captured
        )
    return AttemptResult(Outcome("error", "invalid_result", message))


async def with_pictures(invocation: Invocation, captured: Captured) -> Captured:
    """With those of the image that it is, and of the files that its handler showed."""
    from agentreach.results.pictures import PictureMaker

    services = invocation.services
    maker = PictureMaker(services.store.files, invocation.state.id)

    def add_all() -> Captured:
        stored = maker.add_own(captured.stored) if captured.is_shown else captured.stored
        for file, first_page in invocation.context.shown:
            stored = maker.add(stored, File(file.path, services.scrubber.json(file.name)), first_page)
        return dataclasses.replace(captured, stored=stored)

    return await asyncio.to_thread(add_all)


async def summarised(invocation: Invocation, ending: AttemptResult) -> AttemptResult:
    """With the tool's own summary in place of ours."""
    captured = ending.captured
    hook = invocation.tool.summarise
    if captured is None or hook is None:
        return ending
    stored = captured.stored
    path = (
        invocation.services.store.results_folder(invocation.state.id) / stored.file if stored.file else None
    )
    result = StoredResult("", stored, captured.data, captured.body, path)
    try:
        summary: Any = await invocation.hook(hook, {"result": result.as_argument()})
        summary = invocation.services.scrubber.json(codec.as_json(summary))
    except Exception as error:
        message = joined(
            [phrase("call.summarise_failed", error=invocation.explain(error)), ending.outcome.message]
        )
        return AttemptResult(replace(ending.outcome, message=message), captured)
    if not summaries.fits(summary, summaries.TABLE_BYTES if stored.kind == "table" else summaries.MAX_BYTES):
        summary = summaries.of_json(summary, 500 if stored.kind == "table" else 4000)
    return (
        AttemptResult(replace(ending.outcome, summary=summary), captured) if summary is not None else ending
    )


def finished(call: CallState, ending: AttemptResult) -> CallFinished:
    if ending.captured is None:
        return CallFinished(call.id, ending.outcome)
    handle = call.intent.handle if call.intent else None
    return CallFinished(call.id, replace(ending.outcome, handle=handle), ending.captured.stored)


def bodies(call_id: str, ending: AttemptResult) -> dict[str, bytes]:
    """What must be committed along with the call's end."""
    return {call_id: ending.captured.body} if ending.captured and ending.captured.body is not None else {}
