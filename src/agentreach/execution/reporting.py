"""A handler's progress messages, on their way from any thread to the journal."""

import asyncio
import threading
import time
from contextlib import suppress

from agentreach.core import codec
from agentreach.core.events import CallProgressed
from agentreach.execution.invocation import Invocation

_FREE_MESSAGES = 50  # after these, one a second is journalled


class Reporter:
    """It keeps no invocation: that would be a cycle, and hold a call's data until a full collection."""

    def __init__(self, invocation: Invocation) -> None:
        self._ledger, self._call_id = invocation.ledger, invocation.call_id
        self._scrubber, self._stopped = invocation.services.scrubber, invocation.context.stopped
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._count, self._last_at = 0, 0.0

    def __call__(self, message: str) -> None:
        now = time.monotonic()
        if self._count >= _FREE_MESSAGES and now < self._last_at + 1:
            return
        self._count, self._last_at = self._count + 1, now
        text = codec.clip(self._scrubber.text(str(message)), 500)
        if threading.get_ident() == self._loop_thread:
            self._record(text)
            return
        with suppress(RuntimeError):  # a straggler may outlive the loop
            self._loop.call_soon_threadsafe(self._record, text)

    def _record(self, text: str) -> None:
        if self._ledger.state.calls[self._call_id].running and not self._stopped.is_set():
            self._ledger.record(CallProgressed(self._call_id, text))
